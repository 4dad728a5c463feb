//! Benchmarks of the request path without sockets: parsing, lookup, and a whole request with its
//! response.

use std::{hint::black_box, net::Ipv4Addr, sync::Arc, time::Instant};

use criterion::{
    BenchmarkGroup, BenchmarkId, Criterion, criterion_group, criterion_main, measurement::WallTime,
};
use hopd::{
    files::{
        build_table,
        dialects::{Format, ReadOptions},
    },
    http::{Limits, Timeouts},
    link::{Matching, Moment, Visit},
    protocol::http1::{Framed, Framer},
    resolve::{Resolver, Shared},
    table::{Decision, HostTable, MatchSource, Scratch},
    worker::{Responder, Session},
};

const NOW: Moment = Moment(1_900_000_000_000_000);
const ROUND: u64 = 4000;
const TARGET: &str = "https://www.example.com/articles/2026/some-campaign-policy-page";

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
    let (file, _) =
        build_table(text.as_bytes(), ReadOptions::new(format), Matching::Forgiving, &mut |_, _| {});
    HostTable { files: vec![Arc::new(file.unwrap())].into(), ..HostTable::default() }
}

fn links(count: usize) -> HostTable {
    table(Format::Csv, count, |n| format!("a{n},{TARGET}/{n}"))
}

/// Calls `text` for 1,000 entry numbers, which are spread over a file of `count` entries.
fn sample(count: usize, text: impl Fn(usize) -> String) -> Vec<String> {
    (0..1000).map(|n| text(n * 7919 % count)).collect()
}

fn parse(criterion: &mut Criterion) {
    let (bytes, limits, mut chunks) = (request("/a1"), Limits::default(), Vec::new());
    criterion.bench_function("parse", |bencher| {
        bencher.iter(|| {
            let framed = Framer::default().next(black_box(bytes.as_bytes()), &limits, &mut chunks);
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
        let expressions = table(Format::Apache, count, |n| {
            format!("RedirectMatch ^/s{n}/([^/]+)/(.*)$ {TARGET}/$1/$2")
        });
        for (name, table, urls) in [
            ("links", links(count), sample(count, |n| format!("/a{n}"))),
            ("patterns", patterns, sample(count, |n| format!("/s{n}/7/x/y"))),
            ("expressions", expressions, sample(count, |n| format!("/s{n}/7/x/y"))),
            ("queries", queries, sample(count, |n| format!("/index.php?p={n}"))),
        ] {
            bench_lookup(&mut group, BenchmarkId::new(name, count), &table, &urls);
        }
    }
}

/// Compares the sources of hopd's own files. Each request is for another entry.
fn sources(criterion: &mut Criterion) {
    const COUNT: usize = 16_000;
    let mut group = criterion.benchmark_group("sources");
    for (name, source, url) in [
        ("plain", "/index.php/id/N", "/index.php/id/N"),
        ("queries", "/index.php?id=N", "/index.php?id=N"),
        ("queries among others", "/index.php?id=N", "/index.php?utm_source=mail&id=N"),
        ("wildcards", "/sN/*", "/sN/x/y"),
    ] {
        let numbered = |text: &str, n: usize| text.replace('N', &n.to_string());
        let table = table(Format::Csv, COUNT, |n| format!("{},{TARGET}/{n}", numbered(source, n)));
        bench_lookup(
            &mut group,
            BenchmarkId::new(name, COUNT),
            &table,
            &sample(COUNT, |n| numbered(url, n)),
        );
    }
}

fn bench_lookup(
    group: &mut BenchmarkGroup<WallTime>,
    id: BenchmarkId,
    table: &HostTable,
    urls: &[String],
) {
    let visits: Vec<_> = urls.iter().map(|url| Visit::anonymous(url, NOW)).collect();
    let (mut visits, mut scratch) = (visits.iter().cycle(), Scratch::default());
    group.bench_function(id, |bencher| {
        bencher.iter(|| {
            let found = table.find(visits.next().unwrap(), &mut scratch, &mut ());
            assert!(matches!(found, Ok(Decision { matched: MatchSource::File(..), .. })));
        });
    });
}

/// Five rules, none of which matches the benchmark's request, so all five are evaluated.
const RULES: &str = r#"[
    {"when": {"os": ["iOS", "Android"]}, "target": "/app"},
    {"when": {"language": ["de", "pt-BR"]}, "target": "/local"},
    {"when": {"referrer": ["partner.example"]}, "target": "/partner"},
    {"when": {"utm": {"source": ["mail"]}}, "target": "/mail"},
    {"when": {"time": {"from": "03:00", "to": "04:00", "tz": "Europe/London"}}, "target": "/night"}]"#;

fn whole_request(criterion: &mut Criterion) {
    let rules = RULES.replace('\n', "");
    let with_rules = table(Format::Jsonl, 100_000, |n| {
        format!(r#"{{"source": "a{n}", "target": "{TARGET}/{n}", "rules": {rules}}}"#)
    });
    let requests = sample(100_000, |n| request(&format!("/a{n}")));
    let mut group = criterion.benchmark_group("request");
    for (name, table) in
        [("plain", links(100_000)), ("five rules", with_rules), ("recorded", links(100_000))]
    {
        let (recorder, mut clicks) = hopd::clicks::queue();
        let mut responder = Responder::new(
            Resolver::new(
                Arc::new(Shared::standalone(table)),
                0,
                None,
                (name == "recorded").then_some(recorder),
            ),
            Limits::default(),
            Timeouts::default(),
        );
        let mut requests = requests.iter().cycle();
        let (mut session, mut out) = (Session::new(Ipv4Addr::LOCALHOST.into()), Vec::new());
        group.bench_function(name, |bencher| {
            // The click queue is drained between rounds and outside the measured time, because the
            // daemon does that on another thread.
            bencher.iter_custom(|iterations| {
                let round = |start: u64| {
                    let started = Instant::now();
                    for request in requests.by_ref().take((iterations - start).min(ROUND) as usize)
                    {
                        out.clear();
                        responder.respond(&mut session, request.as_bytes(), NOW, &mut out);
                        assert!(out.starts_with(b"HTTP/1.1 302 Found\r\nLocation: https:"));
                    }
                    let took = started.elapsed();
                    clicks.drain().for_each(drop);
                    took
                };
                (0..iterations).step_by(ROUND as usize).map(round).sum()
            });
        });
    }
}

criterion_group!(benches, parse, lookup, sources, whole_request);
criterion_main!(benches);
