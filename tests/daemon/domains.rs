//! What adding, changing and erasing one domain does to everything else.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    console::Session,
    database::{
        Cluster,
        api::{TOKEN, call, with_api},
        comes_to_hear, seeded_database,
    },
    support::{BROWSER, Client, Daemon, Hopd, Postgres, Redis, eventually},
};

#[track_caller]
fn run(postgres: &Postgres, words: &str) -> String {
    postgres.hopd(&Vec::from_iter(words.split(' '))).ok().trim().to_owned()
}

/// Returns the status of a call of the API with this key.
fn call_as(replica: &Daemon, key: &str, method: &str, path: &str, body: &str) -> u16 {
    let headers = [&format!("Authorization: Bearer {key}"), "Content-Type: application/json"];
    Client::connect(replica.admin).request(method, &format!("/api/v1{path}"), &headers, body).status
}

#[track_caller]
fn done(replica: &Daemon, method: &str, path: &str, body: Value) -> Value {
    let (status, answer) = call(replica, method, path, body);
    assert!(status < 300, "{method} {path}: {answer}");
    answer
}

#[test]
fn no_state_of_a_domain_silences_the_file_entries_that_name_its_host() {
    let postgres = seeded_database();
    let entries = "any,/hostless\nhttps://old.example/x,/named\nhttps://bare.example/x,/without-www\n\
                   https://*.wild.example/x,/wildcard";
    let nginx =
        "server { server_name *.nginx.example; location = /x { return 302 https://d.example/; } }";
    let hopd = postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN).links("l.csv", entries);
    let hopd = hopd.links("nginx.conf", nginx).file("static/old.example/robots.txt", "all");
    let replica = hopd.args(["--static", "static"]).start();
    comes_to_hear(&replica);
    for (host, answer) in [
        ("old.example", "302 /named"),
        ("www.bare.example", "302 /without-www"),
        ("go.wild.example", "302 /wildcard"),
        ("go.nginx.example", "302 https://d.example/"),
    ] {
        for (method, path, body) in [
            ("POST", "/domains".into(), json!({ "domain": host })),
            ("POST", format!("/domains/{host}/verify?force=true"), Value::Null),
            ("DELETE", format!("/domains/{host}"), Value::Null),
            ("DELETE", format!("/domains/{host}?erase=true"), Value::Null),
        ] {
            done(&replica, method, &path, body);
            let answers =
                ["x", "a", "any"].map(|it| replica.get(&format!("{host}/{it}")).summary());
            assert_eq!(answers, [answer, "404", "404"], "after {method} {path} of {host}");
        }
    }
    replica.answers(&[("www.old.example/x", "302 /named"), ("old.example/robots.txt", "200")]);
    assert_eq!(Client::connect(replica.admin).get("/tls-check?domain=old.example").status, 200);

    // A domain's own link comes before a wildcard.
    done(&replica, "POST", "/domains", json!({ "domain": "go.wild.example" }));
    done(&replica, "POST", "/domains/go.wild.example/verify?force=true", Value::Null);
    done(
        &replica,
        "POST",
        "/links",
        json!({ "source": "https://go.wild.example/x", "target": "/own" }),
    );
    replica.answers(&[("go.wild.example/x", "302 /own")]);
}

#[test]
fn no_state_of_a_domain_silences_the_rules_that_name_its_host_in_a_condition() {
    let apache = r"RewriteEngine on
        RewriteRule ^(any|both)$ /hostless [R,L]
        RewriteCond %{HTTP_HOST} ^a\.example$ [NC]
        RewriteRule ^(x|both)$ /named [R,L]
        RewriteCond %{HTTP_HOST} ^(www\.)?b\.example$
        RewriteRule ^(x|both)$ /inner [L]
        RewriteRule ^inner$ /named [R,L]
        RewriteCond %{HTTP_HOST} ^www\. [OR]
        RewriteCond %{HTTP_HOST} !^new\.example$
        RewriteRule ^ /hostless [R,L]
        Redirect /any /hostless";
    let nginx = r"map $host$uri $target { www.b.example/x /named; ~^www\.b\.example/both /named; }
        server { listen 80 default_server;
          if ($host = a.example) { set $old 1; }
          if ($uri ~ any|both) { return 302 /hostless; }
          if ($target) { return 302 $target; }
          location ~ x|both { if ($old) { return 302 /named; } }
          location / { return 302 /hostless; } }";
    let map = r"a.example/x /named; a.example/both /named;
        ~^www\.b\.example/(x|both) /named; default /hostless;";
    for (name, text, flags) in [
        (".htaccess", apache, &[][..]),
        ("nginx.conf", nginx, &[]),
        ("l.map", map, &["--format", "nginx", "--map-key", "host_uri", "--default-status", "302"]),
    ] {
        let postgres = seeded_database();
        let hopd = postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN).links(name, text);
        let replica = flags.iter().fold(hopd, |hopd, it| hopd.args([*it])).start();
        comes_to_hear(&replica);
        for (domain, host) in [("a.example", "a.example"), ("b.example", "www.b.example")] {
            for (method, path, body) in [
                ("POST", "/domains".into(), json!({ "domain": domain })),
                ("POST", format!("/domains/{domain}/verify?force=true"), Value::Null),
                ("DELETE", format!("/domains/{domain}"), Value::Null),
            ] {
                done(&replica, method, &path, body);
                let answers = ["x", "both", "any", "other"]
                    .map(|it| replica.get(&format!("{host}/{it}")).summary());
                let expected = ["302 /named", "302 /named", "404", "404"];
                assert_eq!(answers, expected, "{name} after {method} {path} of {host}");
            }
        }
    }
}

#[test]
fn taking_the_default_domains_host_needs_a_confirmation_and_can_be_undone() {
    let postgres = seeded_database();
    let replica = with_api(&postgres, &["--public-url", "https://www.go.example"]);
    eventually("the host is stored", || postgres.sql("TABLE hopd_public_hosts").len() == 1);
    let becomes = |answer| replica.comes_to_answer("www.go.example/a", answer);

    for host in ["go.example", "www.go.example"] {
        postgres.hopd(&["domain", "add", host]).fails_saying("will answer 404 there");
        assert_eq!(call(&replica, "POST", "/domains", json!({ "domain": host })).0, 409);
    }
    let import =
        postgres.call(&["import", "d.jsonl"]).file("d.jsonl", r#"{"domain": "go.example"}"#);
    import.run().fails_saying("will answer 404 there");
    let console = Session::sign_in(&replica, TOKEN);
    let refusal = console.post("/domains", &[("name", "go.example"), ("confirm", "other.example")]);
    assert!(refusal.body.contains("Add it anyway"), "{}", refusal.body);
    assert_eq!(postgres.sql("SELECT count(*) FROM domains"), ["1"]);
    run(&postgres, "domain add other.example");

    postgres.call(&["domain", "add", "go.example"]).input("go.example\n").run().ok();
    becomes("404");
    run(&postgres, "link add https://go.example/kept /own");
    run(&postgres, "domain rm go.example");
    run(&postgres, "domain rm go.example --release");
    becomes("302 /1");
    assert!(run(&postgres, "export").contains(r#""released":true"#));

    assert_eq!(call(&replica, "POST", "/domains", json!({ "domain": "go.example" })).0, 409);
    done(&replica, "POST", "/domains?confirm=true", json!({ "domain": "go.example" }));
    done(&replica, "POST", "/domains/go.example/verify?force=true", Value::Null);
    replica.answers(&[("www.go.example/a", "404"), ("go.example/kept", "302 /own")]);
    done(&replica, "DELETE", "/domains/go.example?release=true&erase=true", Value::Null);
    replica.answers(&[("www.go.example/a", "302 /1"), ("go.example/kept", "404")]);

    console.post("/domains", &[("name", "go.example"), ("confirm", "go.example")]);
    replica.answers(&[("www.go.example/a", "404")]);
    console.post(
        "/domain/remove",
        &[("name", "go.example"), ("typed_name", "go.example"), ("release", "on")],
    );
    replica.answers(&[("www.go.example/a", "302 /1")]);
    run(&postgres, "domain add go.example --yes");
    becomes("404");
}

#[test]
fn a_tenant_can_neither_release_a_domain_nor_take_a_released_one_back() {
    let postgres = seeded_database();
    run(&postgres, "domain add own.example");
    let key = run(&postgres, "key add tenant --role admin --domain own.example");
    let replica = with_api(&postgres, &[]);
    for query in ["release=true", "release=true&erase=true"] {
        assert_eq!(
            call_as(&replica, &key, "DELETE", &format!("/domains/own.example?{query}"), ""),
            403
        );
    }
    assert_eq!(call_as(&replica, &key, "DELETE", "/domains/default?release=true", ""), 404);
    replica.answers(&[("own.example/a", "404")]);
    done(&replica, "DELETE", "/domains/own.example?release=true", Value::Null);
    let body = r#"{"domain": "own.example"}"#;
    assert_eq!(call_as(&replica, &key, "POST", "/domains?confirm=true", body), 403);
    replica.answers(&[("own.example/a", "302 /1")]);
}

#[test]
fn every_field_of_a_domain_has_a_limit() {
    let postgres = Postgres::migrated();
    let replica = with_api(&postgres, &[]);
    let target = |bytes: usize| format!("/{}", "x".repeat(bytes - 1));
    for (field, value) in [
        ("domain", json!(format!("{}example", "x.".repeat(124)))),
        ("root_target", json!(target(32 * 1024 + 1))),
        ("not_found_target", json!(target(32 * 1024 + 1))),
        ("headers", json!({ "X-Long": "x".repeat(8 * 1024) })),
    ] {
        let mut body = json!({ "domain": "go.example" });
        body[field] = value;
        assert_eq!(call(&replica, "POST", "/domains", body).0, 422, "{field}");
    }
    done(
        &replica,
        "POST",
        "/domains",
        json!({ "domain": "go.example", "root_target": target(32 * 1024) }),
    );
}

/// A dump that is still being written has another name, and is not among these.
fn dumps(state: &TempDir) -> impl Iterator<Item = Vec<u8>> {
    let files = fs::read_dir(state.path()).unwrap().map(|it| it.unwrap().path());
    let dumps = files.filter(|it| it.extension().is_some_and(|it| it == "dump"));
    dumps.map(|it| fs::read(it).unwrap())
}

fn dump_sizes(state: &TempDir) -> usize {
    dumps(state).map(|it| it.len()).sum()
}

fn is_in_dumps(state: &TempDir, text: &str) -> bool {
    dumps(state).any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

/// Whether a file in the state directory has this text.
fn is_in_files(state: &TempDir, text: &str) -> bool {
    let mut files =
        fs::read_dir(state.path()).unwrap().filter_map(|it| fs::read(it.ok()?.path()).ok());
    files.any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

fn with_state(postgres: &Postgres, state: &TempDir) -> Hopd {
    let hopd = postgres.replica().env("HOPD_STATE_DIR", state.path().to_str().unwrap());
    hopd.env("HOPD_ADMIN_TOKEN", TOKEN).args(["--no-clicks"])
}

/// `tuning/domains` measures the time that these take.
#[test]
fn work_on_one_link_or_domain_does_not_touch_the_other_domains() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    postgres.sql("INSERT INTO domains (hostname, verified_at) SELECT 'c' || n || '.example', now() FROM generate_series(1, 3000) n");
    let replica = with_state(&postgres, &state).start();
    comes_to_hear(&replica);
    eventually("the domains are in the dump", || is_in_dumps(&state, "c3000.example"));
    // From here on, reading all the domains fails.
    postgres.sql(
        "ALTER TABLE domains DROP CONSTRAINT domains_matching_check, ADD CONSTRAINT domains_matching_check CHECK (true); SET hopd.changed_domains = '[]';
         ALTER TABLE domains DISABLE TRIGGER note_changed;
         UPDATE domains SET matching = 'unreadable' WHERE hostname = 'c999.example';
         ALTER TABLE domains ENABLE ALWAYS TRIGGER note_changed",
    );
    let dumped = dump_sizes(&state);

    done(&replica, "POST", "/domains", json!({ "domain": "new.example", "root_target": "/home" }));
    done(&replica, "POST", "/domains/new.example/verify?force=true", Value::Null);
    done(&replica, "POST", "/links", json!({ "source": "https://c1.example/x", "target": "/t" }));
    done(
        &replica,
        "PATCH",
        "/links/x?host=c1.example",
        json!({ "source": "https://new.example/x" }),
    );
    done(&replica, "GET", "/links/x?host=new.example", Value::Null);
    done(&replica, "GET", "/links?host=new.example", Value::Null);
    assert!(done(&replica, "GET", "/domains?limit=5", Value::Null)["next_cursor"].is_string());
    replica.answers(&[("new.example/", "302 /home"), ("new.example/x", "302 /t")]);
    let console = Session::sign_in(&replica, TOKEN);
    for page in
        ["/links", "/link?link=https://new.example/x", "/domain?name=new.example", "/domains"]
    {
        let page = console.get(page);
        assert!(page.status == 200 && !page.body.contains("c3000"), "{}", page.body);
    }
    run(&postgres, "link restore https://new.example/x");
    run(&postgres, "link get https://c1.example/x");
    run(&postgres, "domain set c1.example --not-found-target /lost");
    postgres.sql("UPDATE domains SET hostname = 'renamed.example' WHERE hostname = 'c2.example'");
    replica.comes_to_answer("c2.example/a", "302 /1");
    let answers = [
        ("c1.example/y", "302 /lost"),
        ("renamed.example/a", "404"),
        ("new.example/", "302 /home"),
    ];
    replica.answers(&answers);

    eventually("the edits are in the dump", || is_in_dumps(&state, "renamed.example"));
    assert!(dump_sizes(&state) < dumped + 20_000);
    drop(replica);
    postgres.kill();
    let restarted = with_state(&postgres, &state).start();
    restarted.answers(&[("new.example/", "302 /home"), ("c2.example/a", "302 /1")]);
}

#[test]
fn a_change_of_matching_gives_no_404_for_a_link_that_matches_before_and_after() {
    // The first has every link in its tier, and the second looks each up.
    let cluster = Cluster::on(seeded_database(), Redis::new(), |index, hopd| {
        let hopd = hopd.args(["--no-clicks"]);
        if index == 0 { hopd } else { hopd.without_shared_tier() }
    });
    let postgres = &cluster.postgres;
    for (host, links) in [("few.example", 20), ("many.example", 300)] {
        postgres.sql(&format!(
            "INSERT INTO domains (hostname, verified_at) VALUES ('{host}', now());
             INSERT INTO links (domain_id, alias, primary_url)
             SELECT id, 'Promo' || n || '/', '/t' FROM domains, generate_series(1, {links}) n WHERE hostname = '{host}'"
        ));
        cluster.all_come_to_answer(&format!("{host}/Promo1/"), "404", "302 /t");
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for replica in cluster.replicas.iter().cycle().take(4) {
                let (mut client, is_done) = (replica.connect(), &is_done);
                scope.spawn(move || {
                    for n in (1..=links).cycle().take_while(|_| !is_done.load(Relaxed)) {
                        assert_eq!(client.get(&format!("{host}/Promo{n}/")).summary(), "302 /t");
                    }
                });
            }
            let mut client = postgres.connect();
            let changes =
                ["exact", "case-sensitive", "forgiving"].iter().cycle().take(30).try_for_each(
                    |it| {
                        // Each change but the first races the one before it.
                        client.batch_execute(&format!(
                            "UPDATE domains SET matching = '{it}' WHERE hostname = '{host}'"
                        ))?;
                        let probe = format!("{host}/promo1");
                        if *it != "case-sensitive" {
                            let wanted = if *it == "exact" { "404" } else { "302 /t" };
                            (0..2000).find(|_| {
                                cluster.replicas.iter().all(|it| it.get(&probe).summary() == wanted)
                            });
                        }
                        Ok::<_, postgres::Error>(())
                    },
                );
            is_done.store(true, Relaxed);
            changes.unwrap();
        });
        cluster.all_come_to_answer(&format!("{host}/PROMO1"), "404", "302 /t");
    }
}

#[test]
fn an_erased_domains_links_leave_the_dumps_redis_the_log_and_the_counts() {
    let (postgres, redis) = (seeded_database(), Redis::new());
    run(&postgres, "domain add gone.example --root-target /secret-root --matching exact");
    let first_owner = postgres.sql("SELECT id::text FROM domains WHERE NOT is_default UNION ALL SELECT signing_secret::text FROM domains WHERE NOT is_default");
    let record = run(&postgres, "domain list --json");
    let txt = record.split("hopd-verify=").nth(1).unwrap()[..32].to_owned();
    run(&postgres, "domain verify gone.example --force");
    let states = [(); 4].map(|()| TempDir::new().unwrap());
    let start = |index: usize| {
        let hopd = with_state(&postgres, &states[index]).env("HOPD_REDIS_URL", &redis.url());
        let replica =
            if index.is_multiple_of(2) { hopd } else { hopd.without_shared_tier() }.start();
        comes_to_hear(&replica);
        replica
    };
    let replicas = [0, 1, 2, 3].map(start);
    run(&postgres, "link add https://gone.example/secret-path /secret-target");
    postgres.sql("INSERT INTO links (domain_id, alias, primary_url) SELECT id, 'secret' || n, '/secret' FROM domains, generate_series(1, 200) n WHERE NOT is_default");
    for replica in &replicas {
        replica.comes_to_answer("gone.example/secret200", "302 /secret");
        replica.answers(&[("gone.example/secret-path", "302 /secret-target"), ("/a", "302 /1")]);
        replica.answers(&[("gone.example/secret-typo", "404"), ("/kept-typo", "404")]);
    }
    let rule = r#"[{"when": {"returning": true}, "target": "/again"}]"#;
    postgres.hopd(&["link", "add", "https://gone.example/r", "/first", "--rules", rule]).ok();
    eventually("Redis has a visitor", || {
        replicas[0].visit("gone.example/r", &[BROWSER]).summary() == "302 /again"
    });
    let mut fresh = 1..200;
    eventually("Redis has a link", || {
        replicas[1].get(&format!("gone.example/secret{}", fresh.next().unwrap_or(1)));
        !redis.keys("*secret*").is_empty()
    });
    eventually("the tier's dump has them", || is_in_files(&states[2], "secret200"));
    // The first two run through the erasure, from a dump that has the links, and the others are down.
    replicas.into_iter().for_each(Daemon::stop);
    assert!(states.iter().all(|it| is_in_files(it, "secret-target")));
    let running = [0, 1].map(start);
    running[0].answers(&[("gone.example/secret-typo", "404"), ("/kept-typo", "404")]);
    let status = || {
        let authorization = format!("Authorization: Bearer {TOKEN}");
        Client::connect(running[0].admin).request("GET", "/status", &[&authorization], "").body
    };
    assert!(status().contains("secret-typo"));

    run(&postgres, "domain erase gone.example --yes");
    let log = postgres.sql(
        "SELECT change::text FROM hopd_changes UNION ALL SELECT keys::text FROM hopd_changed_keys",
    );
    assert!(!log.concat().contains("secret"), "{log:?}");
    let returned = [2, 3].map(start);
    eventually("the files are clean", || states.iter().all(|it| !is_in_files(it, "secret")));
    eventually("Redis is clean", || redis.keys("*secret*").is_empty());
    assert_eq!(redis.keys("*:seen:*"), [""; 0]);
    for replica in running.iter().chain(&returned) {
        replica.answers(&[("gone.example/secret-path", "404"), ("/a", "302 /1")]);
    }
    assert!(!status().contains("secret-") && status().contains("kept-typo"), "{}", status());
    assert_eq!(running[0].metric("shared_loads_total"), 0.0);
    running.into_iter().chain(returned).for_each(Daemon::stop);
    assert!(
        states.iter().all(|it| !is_in_files(it, "secret")) && redis.keys("*secret*").is_empty()
    );

    let added = run(&postgres, "domain add gone.example --json");
    assert!(added.contains("hopd-verify=") && added.contains("forgiving"), "{added}");
    assert!(!added.contains(&txt) && !added.contains("secret"), "{added}");
    let row =
        postgres.sql("SELECT id::text || signing_secret::text FROM domains WHERE NOT is_default");
    assert!(first_owner.iter().all(|it| !row[0].contains(it)));
}
