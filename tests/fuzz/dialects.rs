//! Input: a byte for the format, one for the options, a line with a URL to look up, and a file.

use std::sync::Arc;

use clap::ValueEnum;
use hopd::{
    files::{
        Entry, build_table,
        dialects::{Format, MapKey, ReadOptions},
    },
    link::{Matching, Snapshot, Status},
    table::{HostTable, Scratch},
};

use crate::common::{LINKS, OTHER_LINKS, check_redirect, check_stays_local, first_line, visit};

pub fn run(data: &[u8]) {
    let Some((&[format, flags], rest)) = data.split_first_chunk() else { return };
    let (url, text) = first_line(rest);
    let has = |bit: u8| flags >> bit & 1 == 1;
    let options = ReadOptions {
        is_import: has(0),
        default_status: has(1).then_some(Status::FOUND),
        map_forwards_query: has(2),
        map_key: pick::<MapKey>(flags >> 4),
        ..ReadOptions::new(pick(format))
    };
    let matching = if has(3) { Matching::Exact } else { Matching::Forgiving };
    let (file, problems) = build_table(text, options, matching, &mut |_, entry| {
        if let Entry::Link(record, _) = entry {
            let (snapshot, mut packed) = (record.snapshot(), Vec::new());
            snapshot.pack(&mut packed);
            assert_eq!(Snapshot::unpack(&packed), Some(snapshot));
        }
    });
    assert_eq!(file.is_none(), problems.iter().any(|it| it.is_error()), "{problems:?}");
    let Some(file) = file else { return };

    let table = HostTable { files: vec![Arc::new(file)].into(), matching, ..HostTable::default() };
    let mut scratch = Scratch::default();
    // The file's own paths are the likeliest to match.
    let words = text.split(|byte| b" \t\r\n,;\"".contains(byte));
    for url in words.filter(|word| word.starts_with(b"/")).take(4).chain([url]) {
        visit(url, |visit| {
            let found = table.find(&visit, &mut scratch, &mut ()).unwrap();
            if check_redirect(found.verdict, &scratch.location) {
                check_stays_local(&scratch.location);
            }
        });
    }
}

fn pick<T: ValueEnum + Copy>(byte: u8) -> T {
    T::value_variants()[usize::from(byte) % T::value_variants().len()]
}

pub fn seeds() -> Vec<Vec<u8>> {
    use Format::*;
    let files = [
        (Csv, include_str!("../../examples/links.csv")),
        (Netlify, include_str!("../../examples/_redirects")),
        (Tsv, "Title\n\nsource\ttarget\tforward path\n/a\t\"/b\"\tyes"),
        (Json, r#"{"links": [{"source": "/a", "target": "/b", "status": 301}]}"#),
        (
            Toml,
            "[[link]]\nsource = '/a'\ntarget = '/b'\nexpires_at = 2040-01-01T00:00:00Z\nrules = [{when = {os = ['iOS']}, target = '/c'}]",
        ),
        (
            Netlify,
            "http://s.example/a/* q=:q /:splat?x=:q#f 302! Language=de Country=gb\n/a/*/c /d 410\n/a/* /:splat",
        ),
        (CloudflarePages, "/a/:x/* https://n.example/:x/:splat 301\n/a* /:splat"),
        (CloudflareBulk, "s.example/a,https://n.example/b,301,true,true,true,true"),
        (
            Nginx,
            "default '';\n/x \"/y\"; # z\n~*^/a/(?<n>[^/]+)/(.*)$ /$n/${2}$is_args$args;\n~b $request_uri/$uri;",
        ),
        (
            Apache,
            "RedirectMatch 301 ^/a/(b|c)/(.*)$ /$2?$1\n<If x>\n</If>\nRedirect gone /x\nRedirectTemp \"/a\" \\\n https://n.example/",
        ),
        (
            Csv,
            "source,target,headers\n/a/*,/b/*,X-A: b\n/a/*/c/*,/$2/$1,\n/a/b/c?q=1&r,/d,\n*.s.example/*,/e,",
        ),
        (
            Csv,
            "source,target,regex,code,type,hits,title,status\n^/a/(.*),/b/$1,1,301,url,0,,active",
        ),
        (
            Vercel,
            r#"{"cleanUrls": true, "redirects": [{"source": "/a/:x(b|c)/:y*", "destination": "/:y*?x=:x", "has": [{"type": "host", "value": "s.example"}]}]}"#,
        ),
        (
            Firebase,
            r#"{"hosting": {"redirects": [{"source": "/a/{b,c}/**", "destination": "/d", "type": 301}, {"regex": "/e/(?P<n>.*)", "destination": "/:n", "type": 302}]}}"#,
        ),
        (
            Apache,
            "RewriteEngine on\nSetEnvIf Request_URI ^/(a) V=$1\nHeader always set X %{V}e env=V\nRewriteCond %{QUERY_STRING} q=(.) [OR]\nRewriteCond %{ENV:V} !=a [NC]\nRewriteRule ^a/(?!x)(.*) b/$1?%1 [QSA,C,B]\nRewriteRule ^b - [S=1,E=W:1]\nRewriteRule !c - [N]\nRewriteRule ^b/(.*) https://$1.n.example%{REQUEST_URI} [R=301,NE,L]\nErrorDocument 404 https://n.example/",
        ),
        (
            NginxConf,
            "http { map $uri $m { hostnames; ~^/(?<n>.) $n; default ''; }\nserver { listen 80; server_name .a.example ~b; add_header X $arg_q always;\nif ($m ~* a) { set $args x; rewrite ^/a/(.*) /b/$1 last; }\nlocation /b { location ~ c$ { try_files $uri @n; } }\nlocation @n { return 301 $scheme://$host/$n$is_args$args; } } }",
        ),
        (Pairs, "# c\n/a /b\n/c d\thttps://n.example/"),
        (
            Csv,
            "createdAt,domain,shortCode,shortUrl,longUrl,tags\n2025-03-04,s.example,a,s.example/a,/b,a|b",
        ),
        (
            Json,
            r#"{"shortUrls": {"data": [{"shortCode": "a", "longUrl": "/b", "visitsSummary": {"total": 5}, "meta": {"maxVisits": 5}}], "pagination": {"totalItems": 2}}}"#,
        ),
        (Csv, "keyword;url;title;timestamp\na;/b;'=T;2025-03-04 09:30:00"),
        (Json, r#"{"links": {"link_1": {"shorturl": "https://s.example/a", "url": "/b"}}}"#),
        (
            Json,
            r#"{"total": 3, "data": [{"address": "a", "target": "/b", "password": true, "banned": false, "expire_in": "2020-01-01"}]}"#,
        ),
        (Csv, "Link,Custom Link,Destination URL,Status\ns.example/a,s.example/c,/b,Active"),
        (
            Json,
            r#"{"links": [{"link": "s.example/a", "custom_bitlinks": ["s.example/c"], "long_url": "/b"}]}"#,
        ),
        (
            Json,
            r#"[{"shortLink": "s.example/a", "url": "/b", "archived": true, "tags": [{"name": "t"}]}]"#,
        ),
    ];
    let lines = LINKS.lines().chain(OTHER_LINKS.lines()).map(|line| (Jsonl, line));
    let seed = |(format, text): (Format, &str)| {
        let index = Format::value_variants().iter().position(|&it| it == format).unwrap();
        [&[index as u8, 0b11], &b"/a/b/c?q=1\n"[..], text.as_bytes()].concat()
    };
    files.into_iter().chain(lines).map(seed).collect()
}
