//! Input: a byte that picks the limits, three bytes that give the sizes of successive reads, and
//! the bytes that a client sends.

use std::{
    cell::RefCell,
    iter,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use hopd::{
    files::{
        build_table,
        dialects::{Format, ReadOptions},
    },
    http::{Limits, Timeouts, TrustedProxies},
    link::{Matching, Target},
    protocol::{
        Next,
        http1::{CONTINUE, Framed, Framer},
    },
    resolve::{Resolver, Shared},
    table::HostTable,
    worker::{Responder, Session},
};

use crate::common::{LINKS, NOW, check_stays_local};

const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// Limits so low that short inputs can exceed them.
pub const TIGHT: Limits = Limits { target_bytes: 32, head_bytes: 256, headers: 6, body_bytes: 32 };
const FILES: [(Format, &str); 5] = [
    (Format::Jsonl, LINKS),
    (Format::Csv, include_str!("../../examples/links.csv")),
    (Format::Netlify, include_str!("../../examples/_redirects")),
    (Format::Apache, "RedirectMatch ^/m/(.*)$ /$1\nRedirect /p https://n.example/p"),
    (Format::Nginx, "~^/n/([^/]*)/(?<x>.*) /$x?a=$1&$args;"),
];

thread_local! {
    static RESPONDERS: RefCell<[Responder; 2]> =
        RefCell::new([Limits::default(), TIGHT].map(responder));
}

pub fn run(data: &[u8]) {
    let Some((&[mode, a, b, c], sent)) = data.split_first_chunk() else { return };
    // The framer looks at an unfinished head again only when a line ends.
    let sent = [sent, b"\n"].concat();
    let is_tight = mode & 1 == 1;
    let [whole, split] = RESPONDERS.with_borrow_mut(|responders| {
        let responder = &mut responders[usize::from(is_tight)];
        let lengths = [a, b, c].map(|len| usize::from(len) + 1);
        [&[sent.len()][..], &lengths].map(|lengths| converse(responder, &sent, lengths))
    });
    check_locations(&whole);
    // A request that is both too long and malformed is refused for whichever fault is seen first,
    // which depends on how it is split.
    let [whole, split] = [whole, split].map(|it| if is_tight { without_reason(it) } else { it });
    assert_eq!(whole, split);

    if let Ok(Framed::Whole { request, .. }) =
        Framer::default().next(&sent, &Limits::default(), &mut Vec::new())
    {
        request.form_field("password");
        proxies().client(PEER, request.headers);
    }
}

fn proxies() -> TrustedProxies {
    TrustedProxies(vec![PEER.into()])
}

fn responder(limits: Limits) -> Responder {
    let files = FILES.map(|(format, text)| {
        let (file, problems) = build_table(
            text.as_bytes(),
            ReadOptions::new(format),
            Matching::Forgiving,
            &mut |_, _| {},
        );
        Arc::new(file.unwrap_or_else(|| panic!("{problems:?}")))
    });
    let mut shared =
        Shared::standalone(HostTable { files: Vec::from(files).into(), ..HostTable::default() });
    shared.trusted_proxies = proxies();
    Responder::new(Resolver::new(Arc::new(shared), 0, None, None), limits, Timeouts::default())
}

/// Feeds `sent` to the responder in pieces of the given lengths, and returns the responses. Leaves
/// out `100 Continue`, which rightly depends on whether the body has already arrived.
fn converse(responder: &mut Responder, mut sent: &[u8], lengths: &[usize]) -> String {
    let (mut session, mut inbox, mut answers) = (Session::new(PEER), Vec::new(), String::new());
    let (mut lengths, mut next) = (lengths.iter().cycle(), Next::Read);
    while next == Next::Answer || (next == Next::Read && !sent.is_empty()) {
        if next == Next::Read {
            let len = sent.len().min(*lengths.next().unwrap());
            inbox.extend_from_slice(sent.split_off(..len).unwrap());
        }
        let mut out = Vec::new();
        let batch = responder.respond(&mut session, &inbox, NOW, &mut out);
        inbox.drain(..batch.consumed);
        answers += str::from_utf8(out.strip_suffix(CONTINUE).unwrap_or(&out)).unwrap();
        next = batch.next;
    }
    answers
}

fn check_locations(answers: &str) {
    for after in answers.split("\r\nLocation: ").skip(1) {
        let (location, _) = after.split_once("\r\nCache-Control: ").unwrap();
        assert!(Target::is_encoded(location.as_bytes()), "Location: {location:?}");
        check_stays_local(location.as_bytes());
    }
}

fn without_reason(mut answers: String) -> String {
    let refusals = ["400", "413", "414", "431", "501"];
    if let Some(at) = refusals.iter().find_map(|it| answers.find(&format!("HTTP/1.1 {it} "))) {
        answers.replace_range(at.., "refused");
    }
    answers
}

pub fn seeds() -> Vec<Vec<u8>> {
    let urls = "/promo?u=1 /a/b%2F?y=2 /blog/1/x /item?id=7 /guide/x /m/x%0d%0a /p/x /n/a/b?c \
        /how?q=%C3%A9&utm_source /when /over http://s.example/%C3%A9 /healthz";
    let others = [
        "HEAD /who HTTP/1.0\r\nUser-Agent: Mozilla/5.0 (iPhone) Mobile Safari/604.1\r\nConnection: keep-alive\r\n\r\n",
        "GET /who HTTP/1.0\r\nAccept-Language: pt-BR,en\r\nReferer: https://r.example/\r\n\r\n",
        "GET /a HTTP/1.0\r\nX-Forwarded-For: 192.0.2.1, ::1\r\nX-Forwarded-Proto: https\r\n\r\n",
        "POST /a HTTP/1.1\r\nHost: [::1]:80\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nabOPTIONS * HTTP/1.0\r\n\r\n",
        "POST /a HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-www-form-urlencoded\r\nTransfer-Encoding: chunked\r\n\r\na;x\r\npassword=1\r\n0\r\nT: v\r\n\r\n",
    ];
    let gets = urls.split(' ').map(|url| format!("GET {url} HTTP/1.1\r\nHost: s.example\r\n\r\n"));
    let requests = gets.chain(others.map(String::from));
    requests
        .flat_map(|it| iter::zip([0, 1], iter::repeat(it)))
        .map(|(mode, request)| [&[mode, 0, 6, 30], request.as_bytes()].concat())
        .collect()
}
