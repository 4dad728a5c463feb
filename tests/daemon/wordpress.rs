//! The exports of WordPress's Redirection plugin.

use serde_json::{Value, json};

use crate::support::{Daemon, Hopd};

#[test]
fn wordpress_redirection_is_recognised_by_its_header() {
    let export = r#"source,target,regex,code,type,hits,title,status
"/Old/","/new/",0,301,"url",12,"","active"
"/old","/second",0,301,"url",0,"","active"
"/?p=7","/seven",0,302,"url",0,"Seven","active"
"^/cat/(\d+)/(.*)","/c/$1/$2",1,301,"url",3,"","active"
"/blög/","/news/",1,301,"url",0,"","active"
"/gone","",0,410,"error",0,"","active"
"/off","/on",0,301,"url",0,"","disabled"
"/member","/unknown",0,301,"url",0,"","active"
"/pass","/x",0,0,"pass",0,"","active""#;
    let daemon = Hopd::new().links("redirection.csv", export).start();
    daemon.answers(&[
        ("/old", "301 /new/"),
        ("/?p=7", "302 /seven"),
        ("/cat/5/a?b=1", "301 /c/5/a?b=1"),
        ("/bl%C3%B6g/a?b", "301 /news/a?b"),
        ("/de/bl%c3%b6g/a", "301 /de/news/a"),
        ("/gone", "410"),
        ("/off", "404"),
        ("/member", "404"),
        ("/pass", "404"),
    ]);
    assert_eq!(daemon.log().matches("rule skipped").count(), 1);
    assert_eq!(daemon.log().matches("requests get 404").count(), 2);
}

fn expressions(rules: &[(&str, &str)]) -> Daemon {
    let rows = rules.iter().map(|(source, target)| format!("\"{source}\",\"{target}\",1,301\n"));
    let export = format!("source,target,regex,code\n{}", String::from_iter(rows));
    Hopd::new().links("redirection.csv", export).start()
}

#[test]
fn the_csv_export_loads_after_a_spreadsheet_has_saved_it() {
    let export = "Redirects;;\nCode;Regex;Source;Target;Type\n301,0;1,0;^/a/(.*);/b/$1;URL";
    Hopd::new().links("l.csv", export).start().answers(&[("/a/c", "301 /b/c")]);
}

#[test]
fn a_target_has_phps_groups_and_the_plugins_shortcodes() {
    expressions(&[
        (r"^/page/(\d+)$", "/p/${1}0"),
        (r"^/back/(\w+)/(\w+)$", r"/\2/\1"),
        (r"^/ten/(\w+)$", "/t/$10$7$0"),
        (r"^/case/(\w+)/(\w+)", "/[lower]X$1[/lower]/$1/[upper]$2[/upper]"),
        ("^/tag/(.*)$", "/t/[dashes][lower]$1[/lower][/dashes]/[underscores]a-$1[/underscores]"),
        ("/in/(.)", "/[upper]$1[/upper]"),
    ])
    .answers(&[
        ("/page/4", "301 /p/40"),
        ("/back/a/b", "301 /b/a"),
        ("/ten/a", "301 /t//ten/a"),
        ("/case/Ab/Cd/Ef", "301 /xab/Ab/CD/Ef"),
        ("/tag/A%20b_%C3%A9", "301 /t/a-b-%C3%A9/a_A_b_%C3%A9"),
        ("/x/in/yz", "301 /x/Yz"),
    ]);
}

#[test]
fn an_expression_matches_the_decoded_path() {
    expressions(&[
        ("^/one/([^ ]+)$", "/1/$1"),
        (r"^/two/(\w+)\s(\w+)$", "/2/$1-$2"),
        ("^/caf%C3%A9%20%2B/(.*)", "/3/$1"),
        (r"^/search\?q=a%20(.*)", "/4?q=$1"),
    ])
    .answers(&[
        ("/one/ab", "301 /1/ab"),
        ("/one/a%20b", "404"),
        ("/one/100%25%3F%23%0A?x=%20", "301 /1/100%25%3F%23%0A?x=%20"),
        ("/two/a%20b", "301 /2/a-b"),
        ("/%74wo/a%20b", "301 /2/a-b"),
        ("/caf%c3%a9%20+/x%20y", "301 /3/x%20y"),
        ("/search?q=a%20b%26c", "301 /4?q=b%26c"),
    ]);
}

#[test]
fn the_json_export_keeps_its_order_and_its_options() {
    let redirect = |url: &str, target: &str, changes: Value| {
        let mut redirect = json!({
            "id": 1, "url": url, "match_url": url, "match_data": null, "action_code": 301, "action_type": "url",
            "action_data": {"url": target}, "match_type": "url", "title": "", "hits": 0, "regex": url.starts_with('^'),
            "group_id": 1, "position": 5, "last_access": "-", "enabled": true,
        });
        redirect.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        redirect
    };
    let flags = |flags: Value| json!({"match_data": {"source": flags}});
    let export = json!({"plugin": {"version": "5.4.2"}, "groups": [], "redirects": [
        redirect("/pass", "/1", flags(json!({"flag_query": "pass"}))),
        redirect("/ignore", "/2", flags(json!({"flag_query": "ignore"}))),
        redirect("/off", "/3", json!({"enabled": false})),
        redirect("/gone", "", json!({"action_type": "error", "action_code": 410, "action_data": null})),
        redirect("/member", "", json!({"match_type": "login", "action_data": {"logged_in": "/in"}})),
        redirect("^/r/(.*)", "/late/$1", flags(json!({"flag_case": true}))),
        redirect("^/r/a", "/early", json!({"position": 1, "action_code": 302})),
        redirect("^/m.*", "/rest", json!({"position": 9})),
    ]});
    Hopd::new().links("redirection-site.json", format!("{export:#}")).start().answers(&[
        ("/pass?u=1", "301 /1?u=1"),
        ("/ignore?u=1", "301 /2"),
        ("/off", "404"),
        ("/gone", "410"),
        ("/member", "404"),
        ("/more", "301 /rest"),
        ("/r/a", "302 /early"),
        ("/R/a", "301 /late/a"),
    ]);
}
