//! Input: a byte for the format, one for the options, a line with a URL to look up, and a file.

use std::sync::Arc;

use clap::ValueEnum;
use hopd::{
    files::{
        Entry, build_table,
        dialects::{Bundle, Format, MapKey, Part, ReadOptions},
    },
    link::{Matching, Snapshot, Status},
    table::{HostTable, Scratch},
};

use crate::{
    common::{LINKS, OTHER_LINKS, check_redirect, check_stays_local, first_line, visit},
    workbook,
};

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
    // A changed byte would only fail an archive's checksum, so half the inputs are the XML within one.
    let packed = (options.format == Format::Xlsx && has(1)).then(|| {
        let xml = String::from_utf8_lossy(text);
        let (strings, rows) = xml.split_once('\n').unwrap_or(("", &xml));
        workbook::with_strings(&[("Links", rows)], strings)
    });
    let bundled = (options.format == Format::Vercel && has(2)).then(|| {
        let name = ["b.csv", "b.json", "b.jsonl"][usize::from(flags >> 4) % 3];
        let parts = vec![Part::new("vercel.json".into(), b"{}"), Part::new(name.into(), text)];
        Bundle { parts, ..Bundle::default() }.to_bytes().unwrap()
    });
    let bytes = packed.as_deref().or(bundled.as_deref()).unwrap_or(text);
    let matching = if has(3) { Matching::Exact } else { Matching::Forgiving };
    let (file, problems) = build_table(bytes, options, matching, &mut |_, entry| {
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
            ApacheConf,
            "Define D n.example\n<Macro M $h>\nServerAlias *.$h\n</Macro>\nRewriteMap l int:tolower\n<VirtualHost *:80 *:443>\nServerName s.example\nUse M s.example\nDocumentRoot /w\nAlias /b /x\nRewriteEngine on\nRewriteCond expr \"%{HTTP_HOST} in {'a', 'b'} || -R '10.0.0.0/8'\"\nRewriteRule ^/a/(.*) https://${D}/${l:$1|x} [R,L]\n<Directory /w/a>\nRewriteRule ^b /c [PT]\n</Directory>\n<LocationMatch ^/c>\n<If \"%{QUERY_STRING} =~ /q=(.)/ && !-z req('X')\">\nRedirect 301 /d$1\n</If>\n<Else>\nRequire ip 10.0\n</Else>\n</LocationMatch>\nProxyPass /p http://b/\n</VirtualHost>",
        ),
        (
            NginxConf,
            "geo $g { ranges; default 0; 10.0.0.0-10.0.0.9 1; }\nserver { valid_referers none server_names *.a.example/x ~b;\nif ($invalid_referer) { return 403; }\nif ($g) { return 410; }\nerror_page 403 410 =301 https://n.example/; }",
        ),
        (
            NginxConf,
            "http { map $uri $m { hostnames; ~^/(?<n>.) $n; default ''; }\nserver { listen 80; server_name .a.example ~b; add_header X $arg_q always;\nif ($m ~* a) { set $args x; rewrite ^/a/(.*) /b/$1 last; }\nlocation /b { location ~ c$ { try_files $uri @n; } }\nlocation @n { return 301 $scheme://$host/$n$is_args$args; } } }",
        ),
        (
            Vercel,
            r#"[{"source": "/a/:r((?!k/).*){/}?", "destination": "/:n/:r?h=:host", "has": [{"type": "query", "key": "q", "value": "(?<n>.*)"}, {"type": "host", "value": ".*"}], "missing": [{"type": "cookie", "key": "c", "value": {"inc": ["1"], "gt": 0}}]}]"#,
        ),
        (
            Firebase,
            "// c\n{\"redirects\": [/* d */ {\"source\": \"!/x/**\", \"destination\": \"/d\"}, {\"source\": \"/!(a)\", \"destination\": \"/e\"},]}",
        ),
        (
            NetlifyToml,
            "[[redirects]]\nfrom = '/a/*'\nto = '/:splat/:q'\nstatus = 302\nquery = {q = ':q'}\nconditions = {Language = ['de'], Cookie = 'c'}",
        ),
        (
            Csv,
            r"source,target,regex,code
^/a/([^ ]+)%20?(.*)\?q,/[lower]${1}0[/lower][dashes]\2[/dashes],1,301
/a,/[userid],0,301",
        ),
        (
            Json,
            r#"{"plugin": {}, "redirects": [{"url": "/a/(.)", "action_type": "url", "action_code": 301, "action_data": {"url": "/$1"}, "match_type": "url", "match_data": {"source": {"flag_case": true}}, "regex": true, "enabled": true, "position": 1}]}"#,
        ),
        (Csv, "Domain,Short name,Target,Expires\ns.example,a,/b,3/1/2028\n,c,/d,12/31/2027"),
        (
            Xlsx,
            r#"<sst uniqueCount="1"><si><r><t>/a</t></r></si></sst>
            <row r="2"><c r="A2" t="s"><v>0</v></c><c t="inlineStr"><is><t>/b</t></is></c><c s="1"><v>301.5</v></c><c t="b"><v>1</v></c></row>"#,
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
    let seed = |format, flags: u8, file: &[u8]| {
        let index = Format::value_variants().iter().position(|&it| it == format).unwrap();
        [&[index as u8, flags], &b"/a/b/c?q=1\n"[..], file].concat()
    };
    // An import leaves out some of what is served, so each file is read in both ways.
    let texts = files.into_iter().chain(lines);
    let texts =
        texts.flat_map(|(format, text)| [0b11, 0b10].map(|it| seed(format, it, text.as_bytes())));
    let others = [
        seed(Xlsx, 0, &workbook::of(&[("Links", &workbook::rows(&[&["/a", "/b"]]))])),
        seed(Vercel, 0b100, b"source,destination,permanent,query\n/a,/b,t,f"),
        seed(Vercel, 0b1_0100, br#"[{"source": "/a", "destination": "/b", "statusCode": 301}]"#),
    ];
    texts.chain(others).collect()
}
