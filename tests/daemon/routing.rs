//! Rules, splits and bot policy, from files.

use std::collections::HashMap;

use hopd::visitor::Agents;
use serde_json::{Value, json};

use crate::support::{BROWSER, Daemon, Hopd, eventually, shared_data};

const IPHONE: &str = "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148 Safari/604.1";

const MAC: &str = "User-Agent: Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko)";

fn serve(hopd: Hopd, links: Value) -> Daemon {
    hopd.links("l.json", links.to_string()).start()
}

fn link_when(source: &str, when: Value) -> Value {
    json!({"source": source, "target": "/no", "forward_query": false, "rules": [{"when": when, "target": "/yes"}]})
}

#[test]
pub fn each_condition_holds_for_the_right_visitors() {
    let cases = [
        (json!({"os": ["android", "ios"]}), "", IPHONE, true),
        (json!({"os": "iOS"}), "", BROWSER, false),
        (json!({"device": ["mobile"], "browser": ["Safari"]}), "", IPHONE, true),
        (json!({"device": ["mobile"], "browser": ["Chrome"]}), "", IPHONE, false),
        (json!({"device": ["bot"]}), "", "X: no user agent", true),
        (json!({"language": ["de"]}), "", "Accept-Language: DE-ch, en;q=0.9", true),
        (json!({"language": ["de"]}), "", "Accept-Language: de;q=0.1, en", false),
        (json!({"language": ["en"]}), "", "Accept-Language: en;q=0,de", false),
        (json!({"language": ["de"]}), "", "Accept-Language: en;q=0,de", true),
        (json!({"language": ["zh-TW"]}), "", "Accept-Language: zh-Hant-TW", true),
        (json!({"language": ["zh-Hant"]}), "", "Accept-Language: zh-TW", true),
        (json!({"language": ["zh-TW"]}), "", "Accept-Language: zh-Hans-CN", false),
        (
            json!({"os": "iOS", "device": "tablet"}),
            "",
            &format!("{MAC} CriOS/130.0 Safari/604.1"),
            true,
        ),
        (json!({"os": "iOS"}), "", &format!("{MAC} Mobile/15E148"), true),
        (json!({"os": "macOS"}), "", &format!("{MAC} Version/17.5 Safari/605.1.15"), true),
        (json!({"os": "ChromeOS"}), "", "User-Agent: MicrosoftPreview/2.0", false),
        (
            json!({"os": "ChromeOS"}),
            "",
            "User-Agent: Mozilla/5.0 (X11; CrOS x86_64 1.0) Chrome/126.0",
            true,
        ),
        (
            json!({"device": "desktop"}),
            "",
            "User-Agent: Mozilla/5.0 (Windows NT 10.0; Trident/7.0; Tablet PC 2.0)",
            true,
        ),
        (json!({"language": ["en"]}), "", "Accept-Language: de, en", false),
        (json!({"language": ["pt-BR"]}), "", "Accept-Language: pt-br", true),
        (json!({"language": ["pt-BR"]}), "", "Accept-Language: pt", false),
        (json!({"language": ["fi"]}), "", "Accept-Language: fil", false),
        (json!({"referrer": ["news.example"]}), "", "Referer: https://u@NEWS.example:443/a", true),
        (json!({"referrer": ["news.example"]}), "", "Referer: https://www.news.example/", false),
        (json!({"query": {"ref": []}}), "?a&ref", BROWSER, true),
        (json!({"query": {"ref": []}}), "?Ref=1&ref=%zz", BROWSER, false),
        (json!({"query": {"a b": ["É x"], "c": null}}), "?a+b=1&a%20b=%C3%A9+X&c=", BROWSER, true),
        (json!({"utm": {"source": ["news"]}}), "?utm_source=NEWS", BROWSER, true),
        (json!({"utm": {"source": ["news"]}}), "?source=news", BROWSER, false),
        (json!({"time": {"from": "00:00", "to": "24:00", "tz": "Asia/Tokyo"}}), "", BROWSER, true),
        (json!({"country": ["GB"]}), "", BROWSER, false),
        (json!({"country": []}), "", BROWSER, true),
    ];
    let links =
        cases.iter().enumerate().map(|(n, (when, ..))| link_when(&format!("c{n}"), when.clone()));
    let daemon = serve(Hopd::new(), links.collect());
    for (n, (when, query, header, holds)) in cases.iter().enumerate() {
        let expected = if *holds { "302 /yes" } else { "302 /no" };
        assert_eq!(
            daemon.visit(&format!("/c{n}{query}"), &[header]).summary(),
            expected,
            "{when} {query} {header}"
        );
    }
    daemon.comes_to_log("--geoip");
}

#[test]
pub fn a_sticky_split_keeps_a_visitor_on_one_arm_of_one_link() {
    let split = |sticky| {
        let arms = json!([{"target": "/1"}, {"target": "/2"}, {"target": "/3", "weight": 0}]);
        json!({"sticky": sticky, "arms": arms})
    };
    let links = [("s", true), ("other", true), ("loose", false)]
        .map(|(source, sticky)| json!({"source": source, "split": split(sticky)}));
    let daemon = Hopd::new().links("l.json", json!(links).to_string()).start();
    let arms_with = |path: &str, cookie: &str| {
        let (mut client, header) = (daemon.connect(), format!("Cookie: a=1; {cookie}"));
        let answers = (0..40).map(|_| client.request("GET", path, &[&header], "").summary());
        Vec::from_iter(std::collections::BTreeSet::from_iter(answers))
    };
    let first = daemon.get("/s");
    let (cookie, attributes) = first.header("set-cookie").unwrap().split_once("; ").unwrap();
    assert_eq!(attributes, "Max-Age=7776000; Path=/; HttpOnly; SameSite=Lax");
    let (name, arm) = cookie.split_once('=').unwrap();
    assert_eq!(first.summary(), format!("302 /{arm}"));
    assert_eq!(arms_with("/S/", cookie), [first.summary()]);
    assert_eq!(arms_with("/other", cookie), ["302 /1", "302 /2"]);
    for unusable in ["3", "0", "999", "x"] {
        assert_eq!(arms_with("/s", &format!("{name}={unusable}")), ["302 /1", "302 /2"]);
    }
    assert_eq!(daemon.get("/loose").header("set-cookie"), None);
}

#[test]
pub fn rules_come_first_then_the_split_then_the_fallback() {
    let arms = |a, b| json!({"arms": [{"target": "/a", "weight": a}, {"target": "/never", "weight": 0}, {"target": "/b", "weight": b}]});
    let rules = json!([{"when": {"os": ["iOS"]}, "target": "/first"}, {"when": {"device": ["mobile"]}, "target": "/second"}]);
    let daemon = serve(
        Hopd::new(),
        json!([
            {"source": "s", "status": 301, "forward_path": true, "rules": rules, "split": arms(75, 25), "fallback": "/never"},
            {"source": "f", "target": "/never", "split": arms(0, 0), "fallback": "/fallback"},
        ]),
    );
    let by_rule = daemon.visit("/s/x?y", &[IPHONE]);
    assert_eq!(
        (by_rule.summary().as_str(), by_rule.header("cache-control")),
        ("301 /first/x?y", Some("private, no-store"))
    );
    daemon.answers(&[("/f", "302 /fallback")]);
    let (mut client, mut counts) = (daemon.connect(), HashMap::<_, u32>::new());
    (0..4000).for_each(|_| *counts.entry(client.get("/s").summary()).or_default() += 1);
    assert!(counts.len() == 2 && (2800..3200).contains(&counts["301 /a"]), "{counts:?}");
}

#[test]
pub fn mistakes_and_what_needs_a_database_are_refused_by_line() {
    let lines = [
        (link_when("a", json!({"os": ["iPhone"]})), "\"iPhone\" is not one of Windows, iOS"),
        (link_when("b", json!({"contry": ["GB"]})), "\"contry\" is not a condition"),
        (link_when("c", json!({"time": {"tz": "Mars/Base"}})), "is not a time zone"),
        (link_when("d", json!({"country": [44]})), "country must be a list of text"),
        (link_when("e", json!({"returning": true})), "the returning condition needs a database"),
        (json!({"source": "f", "target": "/1", "one_time": true}), "a gate needs a database"),
        (
            json!({"source": "g", "split": {"kind": "sequential", "arms": [{"target": "/1"}]}}),
            "a sequential split needs a database",
        ),
        (
            json!({"source": "h", "target": "/1", "rules": [{"when": {}, "target": "javascript:x"}]}),
            "never allowed",
        ),
        (
            json!({"source": "i", "target": "/1", "rules": vec![json!({"when": {}, "target": "/1"}); 101]}),
            "at most 100",
        ),
        (
            json!({"source": "j", "target": "/1", "password_hash": "hunter2"}),
            "not an Argon2id hash",
        ),
    ];
    let file: String = lines.iter().map(|(link, _)| format!("{link}\n")).collect();
    let log = Hopd::new().links("l.jsonl", file).run().stderr;
    for (line, (_, cause)) in (1..).zip(lines) {
        assert!(
            log.lines().any(|it| it.contains(&format!("l.jsonl:{line}: ")) && it.contains(cause)),
            "{cause} in {log}"
        );
    }
    assert!(!log.contains("hunter2"));
}

#[test]
pub fn bots_are_refused_by_the_link_or_by_the_domain() {
    let links =
        "source,target,bots,status\ninherit,/1,,301\nallow,/1,allow,301\nblock,/1,block,301";
    for (policy, expected) in
        [("allow", [301, 301, 403, 301]), ("block", [403, 301, 403, 403]), ("enforce", [403; 4])]
    {
        let daemon = Hopd::new()
            .links("l.csv", links)
            .links("_redirects", "/rule /1")
            .args(["--bots", policy])
            .start();
        let paths = ["/inherit", "/allow", "/block", "/rule"];
        assert_eq!(
            paths.map(|path| daemon.visit(path, &["User-Agent: Googlebot/2.1"]).status),
            expected
        );
        let may_be_cached =
            |path| daemon.visit(path, &[BROWSER]).header("cache-control") == Some("max-age=3600");
        assert_eq!(paths.map(may_be_cached), expected.map(|status| status == 301));
    }
}

#[test]
pub fn netlifys_conditions_use_the_same_tests() {
    let daemon = Hopd::new()
        .links(
            "_redirects",
            "/ /fr/ 301 Language=fr,nl-be\n/ /gb/ 301 Country=gb\n/ /en/\n/other /1",
        )
        .start();
    let answers = ["fr-CA", "nl-BE", "nl"]
        .map(|language| daemon.visit("/", &[&format!("Accept-Language: {language}")]));
    assert_eq!(answers.each_ref().map(|it| it.summary()), ["301 /fr/", "301 /fr/", "301 /en/"]);
    assert!(answers.iter().all(|it| it.header("cache-control") == Some("private, no-store")));
    assert_eq!(daemon.get("/other").header("cache-control"), Some("max-age=3600"));
}

/// Encodes `value` in MaxMind's database format. Handles only short strings, maps and arrays.
fn encoded(value: &Value) -> Vec<u8> {
    match value {
        Value::String(text) => [&[0x40 | text.len() as u8], text.as_bytes()].concat(),
        Value::Array(items) => {
            [items.len() as u8, 4].into_iter().chain(items.iter().flat_map(encoded)).collect()
        }
        Value::Object(fields) => {
            let pairs = fields
                .iter()
                .flat_map(|(key, value)| [encoded(&json!(key)), encoded(value)].concat());
            [0xe0 | fields.len() as u8].into_iter().chain(pairs).collect()
        }
        _ => unreachable!(),
    }
}

fn everywhere_is(country: &str, region: &str, city: &str) -> Vec<u8> {
    everywhere_has(json!({
        "country": {"iso_code": country}, "subdivisions": [{"iso_code": region}], "city": {"names": {"en": city}}
    }))
}

/// A MaxMind database that maps every IPv4 address to `record`.
fn everywhere_has(record: Value) -> Vec<u8> {
    let text = |text: &str| encoded(&json!(text));
    let map = |pairs: &[(&str, Vec<u8>)]| {
        pairs.iter().fold(vec![0xe0 | pairs.len() as u8], |all, (key, value)| {
            [all, text(key), value.clone()].concat()
        })
    };
    let (number, record) = (|value: u8| vec![0xa1, value], encoded(&record));
    let metadata = map(&[
        ("binary_format_major_version", number(2)),
        ("binary_format_minor_version", number(0)),
        ("build_epoch", vec![1, 2, 1]),
        ("database_type", text("City")),
        ("description", map(&[])),
        ("ip_version", number(4)),
        ("languages", vec![0, 4]),
        ("node_count", vec![0xc1, 1]),
        ("record_size", number(24)),
    ]);
    [&[0, 0, 17, 0, 0, 17][..], &[0; 16], &record, b"\xab\xcd\xefMaxMind.com", &metadata].concat()
}

#[test]
pub fn locations_come_from_a_file_that_can_be_replaced() {
    let hopd = Hopd::new()
        .file("geo.mmdb", everywhere_is("SE", "E", "Linköping"))
        .args(["--geoip", "geo.mmdb"]);
    let links = json!([link_when(
        "all",
        json!({"country": ["se"], "region": ["e"], "city": ["LINKÖPING"]})
    )]);
    let daemon = serve(hopd.links("_redirects", "/n /yes Country=se"), links);
    daemon.answers(&[("/all", "302 /yes"), ("/n", "301 /yes")]);
    std::fs::write(daemon.path("geo.mmdb"), "damaged").unwrap();
    eventually("it is refused", || daemon.metric("files_failing") == 1.0);
    daemon.answers(&[("/all", "302 /yes")]);
    std::fs::write(daemon.path("geo.mmdb"), everywhere_is("SE", "E", "Motala")).unwrap();
    daemon.comes_to_answer("/all", "302 /no");
}

#[test]
#[ignore = "needs ../shared"]
pub fn every_record_of_maxminds_test_database_gives_its_country() {
    let database = shared_data("geoip/GeoIP2-City-Test.mmdb");
    let records: Vec<HashMap<String, Value>> =
        serde_json::from_slice(&std::fs::read(database.with_extension("json")).unwrap()).unwrap();
    let networks: Vec<_> = records
        .iter()
        .flatten()
        .map(|(network, it)| (network, it["country"]["iso_code"].as_str()))
        .collect();
    let countries: std::collections::BTreeSet<_> =
        networks.iter().filter_map(|(_, country)| *country).collect();
    let rules: Vec<_> = countries
        .iter()
        .map(|code| json!({"when": {"country": [code]}, "target": format!("/{code}")}))
        .collect();
    let hopd = Hopd::new().args(["--trusted-proxy", "127.0.0.1", "--geoip"]).args([&database]);
    let daemon = serve(hopd, json!([{"source": "where", "target": "/none", "rules": rules}]));
    assert_eq!(networks.len(), 251);
    for (network, country) in networks {
        let address = network.split('/').next().unwrap();
        let address = address.strip_prefix("::").filter(|it| it.contains('.')).unwrap_or(address);
        let answer = daemon.visit("/where", &[&format!("X-Forwarded-For: {address}")]);
        assert_eq!(answer.summary(), format!("302 /{}", country.unwrap_or("none")), "{network}");
    }
}

#[test]
#[ignore = "needs ../shared"]
pub fn most_crawlers_are_bots_and_hardly_any_browser_is() {
    let directory = shared_data("user-agents");
    let read = |name| std::fs::read_to_string(directory.join(name)).unwrap();
    let listed = |name| {
        read(name)
            .lines()
            .filter_map(|line| {
                Some(line.strip_prefix("  - ")?.trim_matches(['"', '\'']).to_owned())
            })
            .collect::<Vec<_>>()
    };
    let patterns: Vec<Value> = serde_json::from_str(&read("crawler-user-agents.json")).unwrap();
    let samples = patterns
        .iter()
        .flat_map(|it| it["instances"].as_array().unwrap())
        .map(|it| it.as_str().unwrap().to_owned());
    let mut agents = Agents::default();
    let [browsers, crawlers, more_crawlers] =
        [listed("isbot-browsers.yml"), listed("isbot-crawlers.yml"), samples.collect()].map(
            |all| {
                (
                    all.iter().filter(|text| agents.classify(text.as_bytes()).is_bot()).count(),
                    all.len(),
                )
            },
        );
    println!("bots among browsers {browsers:?}, and among crawlers {crawlers:?} {more_crawlers:?}");
    assert!(browsers.0 * 100 <= browsers.1);
    assert!((crawlers.0 + more_crawlers.0) * 100 >= (crawlers.1 + more_crawlers.1) * 95);
}

#[test]
pub fn other_publishers_records_are_read_and_a_rule_that_they_cannot_answer_is_reported() {
    let links = json!([
        link_when("country", json!({"country": ["SE"]})),
        link_when("region", json!({"region": ["E"]})),
        link_when("city", json!({"city": ["Motala"]})),
    ]);
    for (record, answers) in [
        (json!({"country": "Sweden", "country_code": "SE"}), [true, false, false]),
        (
            json!({"country_code": "SE", "state1": "Ostergotland", "city": "Motala"}),
            [true, false, true],
        ),
        (
            json!({"country": {"iso_code": "SE"}, "subdivisions": [{"names": {"en": "O"}}], "city": {"names": {"en": "Motala (Old)"}}}),
            [true, false, true],
        ),
        (json!({"country": "SE", "region_code": "E"}), [true, true, false]),
    ] {
        let with_files = |hopd: Hopd| {
            hopd.file("geo", everywhere_has(record.clone()))
                .args(["--geoip", "geo"])
                .links("l.json", links.to_string())
        };
        let daemon = with_files(Hopd::new()).start();
        let (log, report) = (daemon.log(), with_files(Hopd::call(["check"])).run().ok());
        for (kind, holds) in ["country", "region", "city"].into_iter().zip(answers) {
            assert_eq!(
                daemon.get(&format!("/{kind}")).summary() == "302 /yes",
                holds,
                "{kind} {record}"
            );
            let warning = format!("{kind} rules never hold");
            assert_eq!(
                [log.contains(&warning), report.contains(&warning)],
                [!holds; 2],
                "{kind} {record}"
            );
        }
    }
}

#[test]
pub fn a_browser_or_a_phone_with_a_name_like_a_bots_is_let_in() {
    let daemon = Hopd::new().links("l.csv", "a,/1").args(["--bots", "block"]).start();
    for (model, ending, status) in [
        ("Pixel 8", "SogouMSE,SogouMobileBrowser/5.30.8", 302),
        ("M bot 60 Build/NRD90M; wv", "", 302),
        ("Spider 8", "", 302),
        ("Pixel 8", "Sogou web spider/4.0", 403),
        ("Nexus 5X Build/MMB29P", "(compatible; Googlebot/2.1)", 403),
        ("Pixel 2 Build/OPD3; Storebot-Google/1.0", "", 403),
    ] {
        let agent = format!(
            "User-Agent: Mozilla/5.0 (Linux; Android 14; {model}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Mobile Safari/537.36 {ending}"
        );
        assert_eq!(daemon.visit("/a", &[&agent]).status, status, "{agent}");
    }
}

#[test]
fn a_links_rules_are_held_to_the_work_limit() {
    let values = |form: &str| Vec::from_iter((0..100).map(|it| form.replace('N', &it.to_string())));
    let link = |source: &str, when: serde_json::Value| {
        let rules = vec![serde_json::json!({"when": when, "target": "/ruled"}); 100];
        serde_json::json!({"source": source, "target": "/own", "forward_query": false, "rules": rules})
    };
    let links = serde_json::json!([
        link("accept", serde_json::json!({"accept": values("a/N")[..10]})),
        link("query", serde_json::json!({"query": {"q": values("N")}})),
    ]);
    let daemon = Hopd::new().links("links.json", links.to_string()).start();
    let accepting = |types: &str| daemon.visit("/accept", &[&format!("Accept: {types}")]).summary();
    assert_eq!(
        accepting("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
        "302 /own"
    );
    assert_eq!(accepting(&"a/1;q=0.1,text/html,".repeat(2000)), "414");
    let (long, repeated) =
        (format!("/query?id={}&q=x", "x".repeat(8000)), format!("/query?{}", "q=x&".repeat(4000)));
    daemon.answers(&[("/query?q=7", "302 /ruled"), (&long, "302 /own"), (&repeated, "414")]);
}
