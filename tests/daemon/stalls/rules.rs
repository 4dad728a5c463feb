//! Thousands of tests of one header, cookie, parameter or variable. Trying them in turn would pass the
//! work limit, and answer 414.

use crate::support::{BROWSER, Daemon, Hopd};

fn lines(count: usize, line: &str) -> String {
    (0..count).map(|it| line.replace('#', &it.to_string()) + "\n").collect()
}

fn nginx(maps: &str, line: &str) -> Daemon {
    let config = format!("{maps} server {{ {} return 302 /rest; }}", lines(10_000, line));
    Hopd::new().links("nginx.conf", config).args(["--trusted-proxy", "127.0.0.1"]).start()
}

#[test]
fn a_large_cookie_is_read_once() {
    let (long, many) = ("1".repeat(60_000), lines(6000, "c#=1;").replace('\n', ""));
    for line in ["if ($cookie_id = #) { return 302 /#; }", "if ($cookie_id_#) { return 302 /#; }"] {
        let daemon = nginx("", line);
        for (cookie, answer) in [
            (format!("a={long}; ID=9999; id=1; id_9999=1"), "302 /9999"),
            (format!("{many} id=9998; id_9998=1"), "302 /9998"),
            (format!("id={long}"), "302 /rest"),
        ] {
            let response = daemon.visit("/", &[&format!("Cookie: {cookie}")]);
            assert_eq!(response.summary(), answer, "{line}");
            assert_eq!(response.header("vary"), Some("Cookie"));
        }
    }
}

#[test]
fn nginx_finds_its_rule_by_any_variable() {
    let padding = format!("X-Padding: {}", "x".repeat(30_000));
    let query = format!("/p?{}id=", "utm=abcdefgh&".repeat(100));
    for (test, url, header) in [
        ("$arg_id = #", format!("{query}9999"), "A: 1"),
        ("$arg_id# = 1", format!("{query}&id9999=1"), "A: 1"),
        ("$host$uri = s.example/p#", "/p9999".into(), "A: 1"),
        ("$http_user_agent ~* bot-#-", "/".into(), "User-Agent: a BOT-9999- b"),
        ("$http_x_# = 1", "/".into(), "X-9999: 1"),
        ("$remote_addr = 2001:db8::#", "/".into(), "X-Forwarded-For: 2001:db8::9999"),
        ("$mapped = #", "/".into(), "X-Id: 9999"),
    ] {
        let maps = "map $http_x_id $mapped { default $http_x_id; }";
        let daemon = nginx(maps, &format!("if ({test}) {{ return 302 /#; }}"));
        assert_eq!(daemon.visit(&url, &[&padding, header]).summary(), "302 /9999", "{test}");
        let ordinary = daemon.visit(&format!("{query}none"), &[&padding, BROWSER]);
        assert_eq!(ordinary.summary(), "302 /rest", "{test}");
    }
}

#[test]
fn an_index_follows_what_the_rules_change() {
    let config = format!(
        "if ($uri = /early) {{ return 302 /early-answer; }} set $n $arg_n;
         {} if ($n = 99) {{ set $n 5; set $args id=7; }} {} {} return 302 /rest;",
        lines(50, "if ($n = #) { return 302 /first/#; }"),
        lines(50, "if ($n = #) { set $n 1#; }"),
        lines(50, "if ($arg_id = #) { return 302 /$n/#; } if ($http_x = #) { return 410; }"),
    );
    let daemon = Hopd::new().links("nginx.conf", config).start();
    daemon.answers(&[("/?n=3", "302 /first/3"), ("/?n=99&id=8", "302 /115/7"), ("/", "302 /rest")]);
    assert_eq!(["/early", "/"].map(|it| daemon.get(it).header("vary").is_some()), [false, true]);
}

#[test]
fn apache_finds_a_bot_in_a_long_list() {
    let (deny, forbid) =
        ("Order allow,deny\nAllow from all\nDeny from env=bad", "RewriteRule .* - [F]");
    let condition = "RewriteCond %{HTTP_USER_AGENT} badbot#x";
    let agent = format!("{BROWSER} {}", "App/1.0 ".repeat(100));
    for (line, end) in [
        ("SetEnvIfNoCase User-Agent \"badbot#x\" bad".to_owned(), deny.to_owned()),
        ("BrowserMatchNoCase badbot#x bad".into(), format!("RewriteCond %{{ENV:bad}} 1\n{forbid}")),
        (format!("{condition} [NC]\n{forbid}"), String::new()),
        (format!("{condition} [NC,OR]"), format!("RewriteCond %{{HTTP_REFERER}} spam\n{forbid}")),
        (
            "RewriteCond %{HTTP_USER_AGENT} !badbot#x [NC]".into(),
            format!("RewriteRule ^ - [L]\n{forbid}"),
        ),
    ] {
        let file = format!("RewriteEngine on\n{}{end}\nRedirect /a /b", lines(4000, &line));
        let daemon = Hopd::new().links(".htaccess", file).start();
        let response = daemon.visit("/a", &[&agent]);
        assert_eq!(response.summary(), "302 /b", "{line}");
        assert!(response.header("vary").is_some_and(|it| it.contains("User-Agent")), "{line}");
        assert_eq!(daemon.visit("/a", &[&format!("{agent} BadBot3999x")]).status, 403, "{line}");
    }
}

#[test]
fn a_long_list_within_an_if_is_indexed_too() {
    let config = format!("if ($arg_on) {{ {} }}", lines(10_000, "rewrite /old-#$ /# redirect;"));
    let url = format!("/{}/old-9999?on=1", "a".repeat(1000));
    Hopd::new().links("nginx.conf", config).start().answers(&[(&url, "302 /9999?on=1")]);
}

#[test]
fn apache_finds_the_section_for_a_file() {
    for section in ["Files bad#.php", "Files bad#.*", r"FilesMatch ^bad#\.php$"] {
        let name = section.split(' ').next().unwrap();
        let text = lines(3000, &format!("<{section}>\nRequire all denied\n</{name}>"));
        let daemon = Hopd::new().links(".htaccess", text + "RedirectMatch . /rest").start();
        let long = format!("/{}/page.php", "x".repeat(200));
        daemon.answers(&[(&long, "302 /rest"), ("/bad0.php", "403"), ("/a/bad2999.php", "403")]);
    }
}

#[test]
fn untestable_rewrites_cost_no_second_run_where_nobody_is_refused() {
    let rewrites = lines(1000, "if ($geoip_country_code = C#) { rewrite ^ /c#$uri; }");
    let config = format!(
        "server {{ {rewrites} return 302 /rest; }} server {{ server_name o.example; return 403; }}"
    );
    Hopd::new().links("nginx.conf", config).start().answers(&[("/a", "302 /rest")]);
    let rewrites = lines(1000, "RewriteCond %{ENV:MM_COUNTRY} =C#\nRewriteRule ^a$ /c# [L]");
    let file = format!("RewriteEngine on\n{rewrites}Redirect /a /rest");
    Hopd::new().links(".htaccess", file).start().answers(&[("/a", "302 /rest")]);
}

#[test]
fn many_skipped_rewrites_are_tried_only_until_one_would_change_a_redirect() {
    let rewrites = lines(1000, "if ($geoip_country_code = C#) { rewrite ^ /c#$uri last; }");
    let config = format!("server {{ {rewrites} location = /a {{ return 302 /rest; }} }}");
    let daemon = Hopd::new()
        .links("nginx.conf", config)
        .links("more.csv", "source,target\n/b,/more")
        .start();
    daemon.answers(&[("/a", "404"), ("/b", "302 /more")]);
}

#[test]
fn hundreds_of_skipped_rules_leave_a_redirect_that_they_do_not_change() {
    const PATH: &str = "/a/path/of/an/ordinary/page.html";
    for rule in ["RewriteRule ^ - [L]", "RewriteRule ^(.*)$ /site#/index.php [L]"] {
        let skipped = lines(300, &format!("RewriteCond %{{SERVER_ADDR}} =10.0.0.#\n{rule}"));
        let file =
            format!("RewriteEngine on\n{skipped}RewriteRule ^secret - [F]\nRedirect {PATH} /rest");
        let daemon = Hopd::new().links(".htaccess", file).start();
        daemon.answers(&[(PATH, "302 /rest"), ("/other", "404"), ("/secret", "403")]);
    }
    let skipped = lines(300, "if ($geoip_country_code = C#) { rewrite ^(.*)$ /c#$1 last; }");
    let config = format!(
        "server {{ {skipped} location / {{ return 302 /rest; }} location /c299/secret {{ deny all; }} }}"
    );
    let daemon = Hopd::new().links("nginx.conf", config).start();
    daemon.answers(&[(PATH, "302 /rest"), ("/secret", "403")]);
}
