//! Large trees, loops of symlinks, and includes that many servers name.

use std::{fs, os::unix::fs::symlink};

use crate::support::{Client, Daemon, Hopd, Peer};

/// How many times the reloader has called `read`. Each file that it reads takes several calls.
fn reads(daemon: &Daemon) -> usize {
    let counters = fs::read_to_string(daemon.thread("reloader").join("io")).unwrap();
    counters.lines().find_map(|it| it.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

#[test]
fn two_stars_in_an_include_are_one() {
    let site = |name: &str| format!("server {{ server_name {name}.example; return 302 /{name}; }}");
    let hopd = Hopd::new().links("nginx.conf", "server { return 404; } include sites/**/a**.conf;");
    let hopd = hopd.file("sites/x/a.conf", site("a")).file("sites/x/y/a.conf", site("deep"));
    for name in ["one", "two", "three"] {
        symlink(".", hopd.path("sites").join(name)).unwrap();
    }
    let daemon = hopd.start();
    daemon.answers(&[("a.example/", "302 /a"), ("deep.example/", "404")]);
    fs::write(daemon.path("sites/x/ab.conf"), site("new")).unwrap();
    daemon.comes_to_answer("new.example/", "302 /new");
    daemon.stop();
}

#[test]
fn a_walk_through_loops_of_symlinks_does_not_hold_up_a_stop() {
    // The whole walk would list 100,000 directories of 2,000 files, which outlasts the wait for a stop.
    let hopd = Hopd::new().links("nginx.conf", "return 302 /a;");
    (0..2000).for_each(|it| fs::write(hopd.path(&format!("other-{it}")), "").unwrap());
    (0..9).for_each(|it| symlink(".", hopd.path(&format!("loop-{it}"))).unwrap());
    let daemon = hopd.start();
    let before = reads(&daemon);
    fs::write(daemon.path("nginx.conf"), format!("include {}a.conf;", "loop*/".repeat(12)))
        .unwrap();
    crate::support::eventually("the walk begins", || reads(&daemon) > before + 5);
    daemon.stop();
}

#[test]
fn a_tree_whose_directories_all_link_to_each_other_is_refused() {
    let mut hopd = Hopd::call(["check", "tree"]).file("tree/.htaccess", "Redirect /a /b");
    for from in 0..15 {
        hopd = hopd.file(&format!("tree/{from}/file"), "");
        for to in 0..15 {
            symlink(format!("../{to}"), hopd.path(&format!("tree/{from}/{to}"))).unwrap();
        }
    }
    let report = hopd.run();
    assert!(report.code == 1 && report.stdout.contains("lead to each other"), "{report:?}");
}

#[test]
fn a_change_in_a_tree_reads_only_what_changed() {
    let add = |hopd: Hopd, n| {
        hopd.file(&format!("tree/{n}/sub/.htaccess"), format!("RedirectMatch x$ /{n}"))
    };
    let daemon = (0..300).fold(Hopd::new().args(["--links", "tree"]), add).start();
    let edit = |path: &str, target: &str| {
        fs::create_dir_all(daemon.path(&format!("tree/{path}"))).unwrap();
        fs::write(
            daemon.path(&format!("tree/{path}/.htaccess")),
            format!("RedirectMatch x$ {target}"),
        )
        .unwrap();
        daemon.comes_to_answer(&format!("/{path}/x"), &format!("302 {target}"));
    };
    // After a start, all is read once more, in case it changed before it was watched.
    edit("0/sub", "/settled");
    let before = reads(&daemon);
    for n in 0..2 {
        fs::write(daemon.path(&format!("tree/{n}/upload.jpg")), "").unwrap();
        edit(&format!("{n}/sub"), "/edited");
        edit(&format!("{n}/new/deep"), "/added");
    }
    fs::rename(daemon.path("tree/7"), daemon.path("elsewhere")).unwrap();
    fs::rename(daemon.path("tree/8"), daemon.path("tree/7")).unwrap();
    daemon.comes_to_answer("/7/sub/x", "302 /8");
    edit("7/sub", "/moved");
    symlink("../elsewhere", daemon.path("tree/linked")).unwrap();
    daemon.comes_to_answer("/linked/sub/x", "302 /7");
    edit("linked/sub", "/through");
    fs::remove_file(daemon.path("tree/linked")).unwrap();
    daemon.comes_to_answer("/linked/sub/x", "404");
    daemon.answers(&[("/8/sub/x", "404"), ("/299/sub/x", "302 /299")]);
    assert!(reads(&daemon) - before < 900, "{before} {}", reads(&daemon));
}

#[test]
fn an_include_is_followed_when_a_directory_above_it_is_swapped() {
    let hopd = Hopd::new().links("nginx.conf", "include current/etc/a.conf;");
    let daemon = hopd
        .file("current/etc/a.conf", "return 302 /1;")
        .file("next/etc/a.conf", "return 302 /2;")
        .start();
    fs::rename(daemon.path("current"), daemon.path("old")).unwrap();
    fs::rename(daemon.path("next"), daemon.path("current")).unwrap();
    daemon.comes_to_answer("/", "302 /2");
}

fn repeated(count: usize, line: &str) -> String {
    (0..count).map(|it| line.replace('#', &it.to_string()) + "\n").collect()
}

#[test]
fn an_include_of_many_servers_is_compiled_once() {
    let server =
        "server { server_name #.example; add_header X-Site #; include rewrites; include denied; }
        server { server_name www.#.example; include locations; }";
    let hopd = Hopd::new().links("nginx.conf", repeated(1000, server));
    let daemon = hopd
        .file("rewrites", repeated(1000, "rewrite ^/old-#$ /$server_name/# permanent;"))
        .file("denied", repeated(1000, "deny 2001:db8::#;") + "deny 127.0.0.1;")
        .file("locations", repeated(1000, "location = /old-# { return 302 /#; }"))
        .start();
    daemon.answers(&[("998.example/", "403"), ("www.997.example/old-5", "302 /5")]);
    let response = daemon.get("999.example/old-7");
    assert_eq!(
        (&*response.summary(), response.header("x-site")),
        ("301 /999.example/7", Some("999"))
    );
    assert!(daemon.peak_memory() < 150, "{}", daemon.peak_memory());
}

#[test]
fn a_shared_include_answers_as_in_nginx() {
    let padding = repeated(100, "rewrite ^/unused-#$ / redirect;");
    let inner = format!(
        "{padding} rewrite ^/inner$ /stopped break; location ~ in {{ return 302 /inner; }}"
    );
    let shared = format!(
        "{padding} include inner; set $seen ${{seen}}s; rewrite ^/moved$ /a/b last; deny 10.0.0.1;
         if ($arg_page) {{ return 200 page; }} add_header X-Shared 1;
         location /a/b {{ return 302 /shared/$seen; }} location ~ re {{ return 302 /shared-re; }}
         location /named {{ try_files $uri @named; }} location @named {{ return 302 /by-name; }}"
    );
    let config = "root /absent;
        server { listen 127.0.0.1:PORT; server_name one.example; set $seen 1; add_header X-Own 1;
          location ~ re1 { return 302 /first; } include shared; set $seen ${seen}e;
          location /a { return 302 /own; } location /a/b/c { return 302 /longer; } location ~ r { return 302 /last; } }
        server { listen 127.0.0.1:PORT; server_name two.example; set $seen 2; add_header X-Own 2; include shared; deny all; }
        server { listen 127.0.0.1:PORT; server_name three.example; include inner; return 302 /end; }";
    let nginx = Peer::nginx(config, &[("shared", &shared), ("inner", &inner)]);
    let daemon =
        Hopd::new().links("nginx.conf", config).file("shared", shared).file("inner", inner).start();
    for host in ["one", "two", "three"] {
        for path in [
            "/a/b", "/a/b/c", "/moved", "/re1", "/re2", "/r", "/in", "/inner", "/named", "/?page=1",
        ] {
            let url = format!("{host}.example{path}");
            let [theirs, ours] =
                [Client::connect(nginx.address).get(&url), daemon.get(&url)].map(|it| {
                    (
                        it.summary(),
                        ["x-own", "x-shared"].map(|name| it.header(name).map(String::from)),
                    )
                });
            assert_eq!(ours, theirs, "{url}");
        }
    }
}

#[test]
fn a_symlinks_missing_target_is_served_once_it_is_there() {
    let hopd = Hopd::new().args(["--links", "tree"]).file("tree/.htaccess", "Redirect /a /b");
    let hopd = hopd.file("away/site/.htaccess", "RedirectMatch x$ /back");
    symlink("../releases/site", hopd.path("tree/linked")).unwrap();
    let daemon = hopd.start();
    for _ in 0..2 {
        daemon.comes_to_answer("/linked/x", "404");
        fs::rename(daemon.path("away"), daemon.path("releases")).unwrap();
        daemon.comes_to_answer("/linked/x", "302 /back");
        fs::rename(daemon.path("releases"), daemon.path("away")).unwrap();
    }
}
