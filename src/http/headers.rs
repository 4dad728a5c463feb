/// The header fields of a message, as `name: value` lines that each end in CRLF.
///
/// This form is compact, is what the cache stores, and needs no allocation to search. Whoever makes
/// one must have checked that no name or value contains a line break.
#[derive(Debug, Clone, Copy, Default)]
pub struct Headers<'a>(pub &'a [u8]);

impl<'a> Headers<'a> {
    /// Each field's name and value.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let (lines, mut start) = (self.0, 0);
        memchr::memchr_iter(b'\n', lines).filter_map(move |end| {
            let line = &lines[std::mem::replace(&mut start, end + 1)..end];
            let (name, rest) = line.split_at(memchr::memchr(b':', line)?);
            Some((name, rest[1..].trim_ascii()))
        })
    }

    /// The value of each field with this name.
    pub fn get_all(self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.0.split(|&byte| byte == b'\n').filter_map(move |line| {
            let (front, rest) = line.split_at_checked(name.len())?;
            let value = rest.strip_prefix(b":")?;
            front.eq_ignore_ascii_case(name.as_bytes()).then(|| value.trim_ascii())
        })
    }

    /// The value of the first field with this name.
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.get_all(name).next()
    }
}
