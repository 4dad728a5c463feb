//! What a path was before mail, chat or typing damaged it.
//!
//! Repairs are tried only after a miss. There are at most two, since each may cost a lookup in the
//! database. The first removes as little as it can, so that a damaged `/sale!` is found before `/sale`.

use super::{Matching, text};

/// What a sentence, a quotation or Markdown leaves at the end of a link, but for brackets.
const PUNCTUATION: &str = ".,;:!?'\"*>`\\…‘’“”«»‹›„。，、；：！？）」』】";
/// As keys spell tabs and line ends.
const CONTROLS: [&str; 3] = ["%09", "%0a", "%0d"];

/// How far back a closing bracket looks for its opening one, which bounds the work on a long path.
const BRACKET_REACH: usize = 128;

/// Keys to try in place of one that missed. The buffers are reused from request to request.
#[derive(Debug, Default)]
pub struct Repairs {
    keys: [String; 2],
    count: usize,
    candidate: String,
}

impl Repairs {
    pub fn set(&mut self, key: &[u8], matching: Matching) -> &Self {
        self.count = 0;
        let Some(key) = std::str::from_utf8(key).ok().filter(|_| matching != Matching::Exact)
        else {
            return self;
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_".contains(&byte);
        if key.bytes().all(is_plain) && !key.contains("//") {
            return self;
        }

        let mut tidied = std::mem::take(&mut self.candidate);
        tidy(key, &mut tidied);
        let lightest = if tidied == key { without_mark(key).unwrap_or(key) } else { &tidied };
        let shortest = std::iter::successors(Some(lightest), |it| without_mark(it)).last();
        let shortest = without_slash(shortest.unwrap_or(lightest));
        self.add(key, without_slash(lightest).chars());
        self.add(key, shortest.chars());

        // Keys ignore the case of ASCII alone, since stored links may differ in that of other letters.
        if matching == Matching::Forgiving && !shortest.is_ascii() {
            let lower = || shortest.chars().flat_map(char::to_lowercase);
            let upper = |c: char| c.to_uppercase().next().filter(|it| !it.is_ascii()).unwrap_or(c);
            self.add(key, lower());
            self.add(key, lower().enumerate().map(|(at, c)| if at == 1 { upper(c) } else { c }));
            self.add(key, lower().map(upper));
        }
        self.candidate = tidied;
        self
    }

    /// Takes a key unless it is the root, has been tried, or is one too many.
    fn add(&mut self, missed: &str, candidate: impl Iterator<Item = char>) {
        let (taken, free) = self.keys.split_at_mut(self.count);
        if let Some(key) = free.first_mut() {
            key.clear();
            key.extend(candidate);
            self.count += usize::from(key.len() > 1 && key != missed && !taken.contains(key));
        }
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.keys[..self.count].get(index).map(String::as_bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

/// Writes `key` without what no author of a link means: parameters joined to the path, doubled
/// slashes, invisible characters, and spaces at either end.
fn tidy(key: &str, out: &mut String) {
    out.clear();
    let path = &key[..parameters_at(key.as_bytes(), b"&;?").unwrap_or(key.len())];
    let path = path.strip_suffix("&amp").unwrap_or(path);
    // Joiners are part of emoji and of Persian words.
    let is_kept = |c: &char| !text::is_invisible(*c) || matches!(c, '\u{200c}' | '\u{200d}');
    for c in path.chars().filter(is_kept) {
        if !(c == '/' && out.ends_with('/') || text::is_blank(c) && out == "/") {
            out.push(c);
        }
    }
    loop {
        let trimmed = out.trim_end_matches(text::is_blank);
        let len = CONTROLS.iter().find_map(|it| trimmed.strip_suffix(it)).unwrap_or(trimmed).len();
        if len == out.len() {
            return;
        }
        out.truncate(len);
    }
}

/// Where the first `name=` starts that follows one of `separators`, as the offset of that separator.
fn parameters_at(path: &[u8], separators: &[u8]) -> Option<usize> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    memchr::memchr_iter(b'=', path).find_map(|equals| {
        let before = path[..equals].iter().rposition(|byte| !is_in_name(byte))?;
        (before + 1 < equals && separators.contains(&path[before])).then_some(before)
    })
}

/// The parameters that a mailer joined to a path with `&`, supposing that it had a query already.
pub fn joined_query(path: &[u8]) -> &[u8] {
    parameters_at(path, b"&").map_or(&[], |at| &path[at + 1..])
}

/// Without one last mark of punctuation or space. A bracket stays if the path opened it.
fn without_mark(key: &str) -> Option<&str> {
    let last = key.chars().next_back()?;
    let rest = &key[..key.len() - last.len_utf8()];
    let is_mark = match last {
        ')' | ']' | '}' => {
            let opening = if last == ')' { '(' } else { char::from(last as u8 - 2) };
            rest.chars().rev().take(BRACKET_REACH).find(|&c| c == opening || c == last)
                != Some(opening)
        }
        _ => PUNCTUATION.contains(last) || text::is_blank(last),
    };
    is_mark.then_some(rest)
}

fn without_slash(key: &str) -> &str {
    key.strip_suffix('/').unwrap_or(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repairs(key: &str, matching: Matching) -> Vec<String> {
        let mut repairs = Repairs::default();
        repairs.set(key.as_bytes(), matching);
        repairs.keys[..repairs.count].to_vec()
    }

    #[test]
    fn the_lightest_repair_comes_first() {
        for (key, expected) in [
            ("/plan", &[][..]),
            ("/plan.html", &[]),
            ("/q&a", &[]),
            ("/...", &["/.."]),
            ("/plan/).", &["/plan/)", "/plan"]),
            ("/sale! ", &["/sale!", "/sale"]),
            ("/q&a&utm_source=x.", &["/q&a"]),
            ("/a&amp;utm_source=x", &["/a"]),
            ("//a//b\u{200b}c%0d%0a", &["/a/bc"]),
            ("/a_(b)).", &["/a_(b))", "/a_(b)"]),
            ("/Über”", &["/Über", "/über"]),
            ("/москва", &["/Москва", "/МОСКВА"]),
        ] {
            assert_eq!(repairs(key, Matching::Forgiving), expected, "{key}");
        }
        assert_eq!(repairs("/Über.", Matching::CaseSensitive), ["/Über"]);
        assert_eq!(repairs("/a.", Matching::Exact), [""; 0]);
    }
}
