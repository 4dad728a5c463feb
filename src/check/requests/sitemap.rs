//! The URLs of a sitemap.

use std::io::{self, BufRead};

use quick_xml::events::Event;

use super::{Logged, MAX_LINE_BYTES, Unreadable, parse_url};

pub(super) fn read(
    text: impl BufRead,
    each: &mut dyn FnMut(Logged) -> io::Result<()>,
) -> io::Result<Unreadable> {
    let mut reader = quick_xml::Reader::from_reader(text.take(0));
    let (mut unreadable, mut buffer, mut url) = (Unreadable::default(), Vec::new(), None::<String>);
    let mut is_complete = false;
    loop {
        buffer.clear();
        reader.get_mut().set_limit(MAX_LINE_BYTES as u64);
        match (reader.read_event_into(&mut buffer).map_err(io::Error::other)?, &mut url) {
            (Event::Eof, _) if reader.get_ref().limit() == 0 => {
                return Err(io::Error::other("an element is longer than the limit of 4 MiB"));
            }
            (Event::Eof, _) if !is_complete => {
                return Err(io::Error::other("it ends before its </urlset>"));
            }
            (Event::Eof, _) => return Ok(unreadable),
            (Event::End(tag), None) => is_complete = tag.local_name().as_ref() == "urlset",
            (Event::Start(tag), _) if tag.local_name().as_ref() == "sitemapindex" => {
                return Err(io::Error::other(
                    "it is an index of sitemaps: give the sitemaps that it lists",
                ));
            }
            (Event::Start(tag), _) if tag.name().as_ref() == "loc" => url = Some(String::new()),
            (Event::Text(text), Some(url)) => url.push_str(&text),
            (Event::CData(text), Some(url)) => url.push_str(&text),
            (Event::GeneralRef(name), Some(url)) => url.push_str(
                &quick_xml::escape::unescape(&format!("&{};", &*name)).map_err(io::Error::other)?,
            ),
            (Event::End(_), url @ Some(_)) => {
                match url.take().as_deref().map(str::trim).and_then(parse_url) {
                    Some(logged) => each(logged)?,
                    None => unreadable.count += 1,
                }
            }
            _ => {}
        }
    }
}
