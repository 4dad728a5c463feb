use hopd::{
    files::{
        Entry,
        dialects::{self, Format, ReadOptions},
    },
    http::Limits,
    link::{
        Method, Moment, Record, Target, Verdict, Visit,
        packing::{seal, take},
    },
    protocol::http1::{Framed, Framer},
};

pub const NOW: Moment = Moment(1_900_000_000_000_000);

/// Links that a file can serve, with answers that do not depend on chance.
pub const LINKS: &str = r#"{"source": "/a", "target": "https://n.example/d?x=1#f", "forward_path": true, "status": 308}
{"source": "/over", "target": "/b", "starts_at": "2019-01-01", "expires_at": "2020-01-01", "expired_target": "/c"}
{"source": "https://s.example/é", "target": "app://open", "bots": "block", "tags": ["t"], "forward_query": false}
{"source": "/who", "fallback": "/f", "rules": [{"when": {"os": ["iOS"], "device": ["mobile"], "browser": ["Safari"]}, "target": "/i"}, {"when": {"language": ["pt-BR"], "referrer": ["r.example"]}, "target": "/l"}]}
{"source": "/how", "target": "/t", "forward_path": true, "rules": [{"when": {"query": {"q": ["é"]}, "utm": {"source": []}}, "target": "/q"}, {"when": {"country": ["GB"], "region": ["ENG"], "city": ["London"]}, "target": "/g"}]}
{"source": "/when", "target": "/t", "rules": [{"when": {"time": {"days": ["mon"], "from": "22:00", "to": "06:00", "tz": "Europe/London"}}, "target": "/n"}]}
"#;

pub const OTHER_LINKS: &str = r#"{"source": "/w", "split": {"kind": "weighted", "arms": [{"target": "/1", "weight": 60}, {"target": "/2"}]}}
{"source": "/s", "split": {"kind": "sequential", "arms": [{"target": "/1"}, {"target": "/2"}]}}
{"source": "/r", "target": "/t", "rules": [{"when": {"returning": true}, "target": "/again"}]}
{"source": "/g", "target": "/t", "max_clicks": 3, "confirm": true, "require_signature": true}
"#;

pub fn records() -> Vec<Record> {
    let (text, mut records) = ([LINKS, OTHER_LINKS].concat(), Vec::new());
    let problems =
        dialects::read(text.as_bytes(), ReadOptions::new(Format::Jsonl), &mut |_, entry| {
            if let Entry::Link(record, _) = entry {
                records.push(record);
            }
            Ok(())
        });
    assert!(problems.is_empty(), "{problems:?}");
    records
}

pub fn first_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// Passes `look_up` a visit to `url`, unless the HTTP parser rejects it. So lookups get only what a
/// visitor could send.
pub fn visit(url: &[u8], look_up: impl FnOnce(Visit)) {
    let bytes = [b"GET ", url, b" HTTP/1.1\r\nHost: s.example\r\n\r\n"].concat();
    if let Ok(Framed::Whole { request, .. }) =
        Framer::default().next(&bytes, &Limits::default(), &mut Vec::new())
    {
        look_up(Visit {
            method: Method::Get,
            authority: request.authority,
            path: request.path,
            query: request.query,
            ..Visit::anonymous("/", NOW)
        });
    }
}

/// Returns whether the verdict is a redirect, and if so asserts that `location` is safe in a
/// header.
pub fn check_redirect(verdict: Verdict, location: &[u8]) -> bool {
    let redirects = matches!(verdict, Verdict::Redirect(..) | Verdict::Admitted(_));
    assert!(!redirects || Target::is_encoded(location), "Location: {}", location.escape_ascii());
    redirects
}

/// Asserts that `location` does not start with `//` or `/\`. A browser would read what follows as a
/// host, and no link or rule may name a host that way.
pub fn check_stays_local(location: &[u8]) {
    assert!(!matches!(location, [b'/', b'/' | b'\\', ..]), "Location: {}", location.escape_ascii());
}

/// Gives each section its right checksum, which a fuzzer cannot guess.
pub fn with_checksums(mut bytes: &[u8], names: &[&[u8; 4]]) -> Vec<u8> {
    let mut repaired = Vec::new();
    while let [first, others @ ..] = bytes {
        let section = bytes.split_first_chunk().and_then(|(name, mut rest)| {
            names.contains(&name).then_some(())?;
            Some((seal(*name, take(&mut rest)?), rest.get(4..)?))
        });
        bytes = match section {
            Some((sealed, rest)) => {
                repaired.extend(sealed);
                rest
            }
            None => {
                repaired.push(*first);
                others
            }
        };
    }
    repaired
}
