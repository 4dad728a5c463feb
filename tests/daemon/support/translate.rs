//! Turns the text of HTTP/1.1 requests into what HTTP/2 and HTTP/3 carry.

pub struct Translated<'a> {
    pub fields: Vec<(Vec<u8>, &'a [u8])>,
    /// In the chunks that it was written in.
    pub body: Vec<&'a [u8]>,
}

pub fn translate<'a>(mut text: &'a [u8], scheme: &'a str) -> Vec<Translated<'a>> {
    std::iter::from_fn(|| (!text.is_empty()).then(|| take_request(&mut text, scheme))).collect()
}

fn take_request<'a>(text: &mut &'a [u8], scheme: &'a str) -> Translated<'a> {
    let request_line = str::from_utf8(take_line(text)).unwrap();
    let [method, target, _] = Vec::from_iter(request_line.split(' '))[..] else {
        panic!("{request_line}")
    };
    let lines = std::iter::repeat_with(|| take_line(text)).take_while(|it| !it.is_empty());
    let mut headers: Vec<_> = lines
        .map(|line| line.split_at(line.iter().position(|&byte| byte == b':').unwrap()))
        .map(|(name, rest)| (name.to_ascii_lowercase(), rest[1..].trim_ascii()))
        .collect();
    let mut remove =
        |name: &str| headers.extract_if(.., |it| it.0 == name.as_bytes()).next().map(|it| it.1);
    let (host, is_chunked) = (remove("host").unwrap(), remove("transfer-encoding").is_some());
    let (authority, path) = match target.strip_prefix("http://") {
        Some(url) => url.as_bytes().split_at(url.find('/').unwrap()),
        None => (host, target.as_bytes()),
    };
    let length = headers.iter().find(|it| it.0 == b"content-length").map(|it| number(it.1, 10));
    let pseudo = [
        (":method", method.as_bytes()),
        (":scheme", scheme.as_bytes()),
        (":authority", authority),
        (":path", path),
    ];
    let fields =
        pseudo.map(|(name, value)| (name.into(), value)).into_iter().chain(headers).collect();
    Translated { fields, body: take_body(text, length, is_chunked) }
}

fn take_line<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let end = text.windows(2).position(|it| it == b"\r\n").expect("a whole request");
    &text.split_off(..end + 2).unwrap()[..end]
}

fn take_body<'a>(text: &mut &'a [u8], length: Option<usize>, is_chunked: bool) -> Vec<&'a [u8]> {
    if !is_chunked {
        return text.split_off(..length.unwrap_or(0)).unwrap().chunks(usize::MAX).collect();
    }
    let chunks = std::iter::repeat_with(|| {
        let size = number(take_line(text).split(|&byte| byte == b';').next().unwrap(), 16);
        &text.split_off(..size + 2).unwrap()[..size]
    });
    chunks.take_while(|chunk| !chunk.is_empty()).collect()
}

fn number(digits: &[u8], radix: u32) -> usize {
    usize::from_str_radix(str::from_utf8(digits).unwrap(), radix).unwrap()
}
