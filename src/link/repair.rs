//! Guesses what a path was before a mail client, a chat app or a typing mistake damaged it.
//!
//! Repairs are tried only after a miss. There are at most two, since each may cost a lookup in the
//! database. The first removes as little as possible, so that `/sale!,` tries `/sale!` before
//! `/sale`.

use super::{Matching, text};

/// Punctuation that a sentence, a quotation or Markdown can leave at the end of a link. ASCII
/// brackets are handled separately, in `without_mark`.
const PUNCTUATION: &str = ".,;:!?'\"*>`\\…‘’“”«»‹›„。，、；：！？）」』】";
/// The trailing marks that are least likely to be part of a link's own source.
const SENTENCE_MARKS: &str = ".,;:!)";
/// Tab, line feed and carriage return, as they are spelled in a key.
const CONTROLS: [&str; 3] = ["%09", "%0a", "%0d"];

/// How many characters back to search for the bracket that opens a closing one. This bounds the
/// work on a long path.
const BRACKET_REACH: usize = 128;

/// Keys to try in place of one that missed. The buffers are reused from request to request.
#[derive(Debug, Default)]
pub struct Repairs {
    keys: [String; 2],
    count: usize,
    candidates: [String; 2],
}

impl Repairs {
    /// Works out the repairs of `key`, replacing those of the previous request.
    pub fn set(&mut self, key: &[u8], matching: Matching) -> &Self {
        self.count = 0;
        let Some(key) = std::str::from_utf8(key).ok().filter(|_| matching != Matching::Exact)
        else {
            return self;
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_".contains(&byte);
        // A key has lost one trailing slash already, so any that is left was doubled.
        let has_doubled_slash = key.contains("//") || key.len() > 1 && key.ends_with('/');
        if key.bytes().all(is_plain) && !has_doubled_slash {
            return self;
        }

        let [mut cleaned, mut tidied] = std::mem::take(&mut self.candidates);
        clean(key, &mut cleaned);
        let lightest = with_some_marks(&cleaned)
            .or((cleaned != key).then_some(&cleaned))
            .or(Some(without_marks(key, |_| true)).filter(|it| *it != key))
            .unwrap_or(&key[..parameters(key.as_bytes(), b"&;?").nth(1).unwrap_or(key.len())]);
        tidy(lightest, &mut tidied);
        let shortest = without_slash(without_marks(&tidied, |_| true));
        self.add(key, without_slash(lightest).chars());
        self.add(key, without_slash(&tidied).chars());
        self.add(key, shortest.chars());

        // Keys fold only ASCII case, since stored links may differ in the case of other letters.
        // For those letters, try lower case, a capital first letter, and upper case.
        if matching == Matching::Forgiving && !shortest.is_ascii() {
            let lower = || shortest.chars().flat_map(char::to_lowercase);
            let upper = |c: char| c.to_uppercase().next().filter(|it| !it.is_ascii()).unwrap_or(c);
            self.add(key, lower());
            self.add(key, lower().enumerate().map(|(at, c)| if at == 1 { upper(c) } else { c }));
            self.add(key, lower().map(upper));
        }
        self.candidates = [cleaned, tidied];
        self
    }

    /// Adds a candidate, unless it is the root, the key that missed or a duplicate, or the list is
    /// full.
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

/// Writes `key` without invisible characters, and without spaces at either end.
fn clean(key: &str, out: &mut String) {
    out.clear();
    // The zero-width joiner and non-joiner are kept: they are part of emoji and Persian words.
    let is_kept = |c: &char| !text::is_invisible(*c) || matches!(c, '\u{200c}' | '\u{200d}');
    for c in key.chars().filter(is_kept) {
        if !(text::is_blank(c) && out == "/") {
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

/// Writes `key` without doubled slashes, and without query parameters that ended up in the path, as
/// in `/a&utm_source=x`.
fn tidy(key: &str, out: &mut String) {
    out.clear();
    let path = &key[..parameters(key.as_bytes(), b"&;?").next().unwrap_or(key.len())];
    for c in path.strip_suffix("&amp").unwrap_or(path).chars() {
        if !(c == '/' && out.ends_with('/')) {
            out.push(c);
        }
    }
}

/// Finds each `name=` that follows one of `separators`, and yields the offset of that separator.
fn parameters(path: &[u8], separators: &[u8]) -> impl Iterator<Item = usize> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    memchr::memchr_iter(b'=', path).filter_map(move |equals| {
        let before = path[..equals].iter().rposition(|byte| !is_in_name(byte))?;
        (before + 1 < equals && separators.contains(&path[before])).then_some(before)
    })
}

/// The parameters that a mailer appended to `path` with `&`, wrongly assuming that the URL already
/// had a query, or that follow a `?` which was percent-encoded. Any that remain in the `repaired` key
/// are part of the link's source, and are left out.
pub fn joined_query<'a>(path: &'a [u8], repaired: &[u8]) -> &'a [u8] {
    let kept = parameters(repaired, b"&").count();
    let joined = parameters(path, b"&").nth(kept).map(|at| at + 1);
    let after_mark =
        path.windows(3).position(|it| it.eq_ignore_ascii_case(b"%3f")).map(|at| at + 3);
    let encoded = after_mark.filter(|&at| !repaired.contains(&b'?') && path[at..].contains(&b'='));
    joined.into_iter().chain(encoded).min().map_or(&[], |at| &path[at..])
}

/// Removes only some of a key's trailing punctuation, since the first marks may belong to the link:
/// `/why?).` gives `/why?`, and `/sale!,` gives `/sale!`. `None` if there is no such partial cut.
fn with_some_marks(key: &str) -> Option<&str> {
    let bare = without_marks(key, |_| true).len();
    let first = key[bare..].chars().next()?;
    let after_run = without_mark(key)?[bare..].trim_start_matches(first);
    let ends = [
        without_marks(key, |c| SENTENCE_MARKS.contains(c)).len(),
        without_mark(key)?.len() - after_run.len(),
    ];
    ends.into_iter().find(|&end| bare < end && end < key.len()).map(|end| &key[..end])
}

/// Removes trailing punctuation and spaces for as long as `is_removable` accepts them.
fn without_marks(mut key: &str, is_removable: impl Fn(char) -> bool) -> &str {
    while let Some(shorter) = without_mark(key).filter(|_| key.ends_with(&is_removable)) {
        key = shorter;
    }
    key
}

/// Removes one trailing punctuation mark or space, or returns `None` if there is none. A closing
/// bracket stays if its opening bracket is in the path.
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
            ("/plan/", &["/plan"]),
            ("/q&a", &[]),
            ("/...", &["/.."]),
            ("/plan/).", &["/plan/)", "/plan"]),
            ("/sale! ", &["/sale!", "/sale"]),
            ("/q&a&utm_source=x.", &["/q&a&utm_source=x", "/q&a"]),
            ("/q&a=1&u=x", &["/q&a=1", "/q"]),
            ("/why?).", &["/why?", "/why"]),
            ("/sale!!).", &["/sale!!", "/sale"]),
            ("/a//b.", &["/a//b", "/a/b"]),
            ("/a&amp;utm_source=x", &["/a"]),
            ("//a//b\u{200b}c%0d%0a", &["//a//bc", "/a/bc"]),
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
