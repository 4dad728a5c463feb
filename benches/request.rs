//! The request path without its sockets: parsing, lookup, and both with the answer.

use std::{hint::black_box, net::Ipv4Addr, sync::Arc};

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use hopd::{
    formats::{Format, Options},
    http::{Framed, Framer, Limits},
    link::{Matching, Moment, Scheme, Visit},
    table::{FileTable, Found, HostTable, Scratch},
    worker::{Responder, Session, Shared},
};

const NOW: Moment = Moment(1_900_000_000_000_000);
const TARGET: &str = "https://www.example.com/articles/2026/some-campaign-landing-page";

fn request(path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: s.example\r\n\
         User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
         Chrome/126.0.0.0 Safari/537.36\r\n\
         Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n\
         Accept-Language: en-US,en;q=0.9\r\nAccept-Encoding: gzip, deflate, br\r\n\
         Referer: https://news.example.org/\r\nUpgrade-Insecure-Requests: 1\r\n\
         Sec-Fetch-Mode: navigate\r\nConnection: keep-alive\r\n\r\n"
    )
}

fn table(format: Format, count: usize, line: impl Fn(usize) -> String) -> HostTable {
    let text: String = (0..count).map(|n| line(n) + "\n").collect();
    let (file, _) = FileTable::build(text.as_bytes(), Options::new(format), Matching::Forgiving);
    HostTable { files: vec![Arc::new(file.unwrap())], ..HostTable::default() }
}

fn links(count: usize) -> HostTable {
    table(Format::Csv, count, |n| format!("a{n},{TARGET}/{n}"))
}

/// A thousand of `count` entries, spread over the whole file.
fn sample(count: usize, text: impl Fn(usize) -> String) -> Vec<String> {
    (0..1000).map(|n| text(n * 7919 % count)).collect()
}

fn parse(criterion: &mut Criterion) {
    let (bytes, limits) = (request("/a1"), Limits::default());
    criterion.bench_function("parse", |bencher| {
        bencher.iter(|| {
            let framed = Framer::default().next(black_box(bytes.as_bytes()), &limits);
            assert!(matches!(framed, Ok(Framed::Whole { .. })));
        });
    });
}

fn lookup(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lookup");
    for count in [1_000, 100_000] {
        let patterns =
            table(Format::Netlify, count, |n| format!("/s{n}/:id/* {TARGET}/:id/:splat"));
        let queries = table(Format::Netlify, count, |n| format!("/index.php p={n} {TARGET}/{n}"));
        for (name, table, urls) in [
            ("links", links(count), sample(count, |n| format!("/a{n}"))),
            ("patterns", patterns, sample(count, |n| format!("/s{n}/7/x/y"))),
            ("queries", queries, sample(count, |n| format!("/index.php?p={n}"))),
        ] {
            let visits: Vec<_> = urls.iter().map(|url| visit(url)).collect();
            let (mut visits, mut scratch) = (visits.iter().cycle(), Scratch::default());
            group.bench_function(BenchmarkId::new(name, count), |bencher| {
                bencher.iter(|| {
                    let found = table.find(visits.next().unwrap(), &mut scratch, &mut ());
                    assert!(matches!(found, Ok((Found::InFile(_), _))));
                });
            });
        }
    }
}

fn visit(url: &str) -> Visit<'_> {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    Visit {
        scheme: Scheme::Http,
        authority: b"s.example",
        path: path.as_bytes(),
        query: query.as_bytes(),
        now: NOW,
    }
}

fn whole_request(criterion: &mut Criterion) {
    let mut responder = Responder::new(Arc::new(Shared::alone(links(100_000))), 0, None);
    let requests = sample(100_000, |n| request(&format!("/a{n}")));
    let mut requests = requests.iter().cycle();
    let (mut session, mut out) = (Session::new(Ipv4Addr::LOCALHOST.into()), Vec::new());
    criterion.bench_function("request", |bencher| {
        bencher.iter(|| {
            out.clear();
            responder.respond(&mut session, requests.next().unwrap().as_bytes(), NOW, &mut out);
            assert!(out.starts_with(b"HTTP/1.1 302"));
        });
    });
}

criterion_group!(benches, parse, lookup, whole_request);
criterion_main!(benches);
