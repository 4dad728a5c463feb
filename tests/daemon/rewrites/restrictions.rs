//! Restrictions of access: those that hopd can test are decided as by the real server, and the others
//! let nobody through.

use crate::support::{Client, Daemon, Hopd, Peer};

const REDIRECT: &str = "301 https://n.example/";

#[track_caller]
fn agree(
    peer: &Peer,
    daemon: &Daemon,
    (method, url, header): (&str, &str, &str),
    text: &str,
) -> u16 {
    let [theirs, ours] = [Client::connect(peer.address), daemon.connect()]
        .map(|mut it| it.request(method, url, &[header], ""));
    assert_eq!(ours.summary(), theirs.summary(), "{method} {url} with {header}\n{text}");
    ours.status
}

#[test]
fn sections_variables_and_methods_are_decided_as_apache_does() {
    let bot = "SetEnvIfNoCase User-Agent badbot bad";
    let texts = [
        "<Files secret.txt>\nRequire all denied\n</Files>".to_owned(),
        "<Files \"*.tx?\">\nOrder allow,deny\nDeny from all\n</Files>".into(),
        "<Files ~ \"^sec\">\nRequire ip 10.0.0.1\n</Files>".into(),
        "Require all denied\n<FilesMatch \"\\.txt$\">\nRequire all granted\n</FilesMatch>".into(),
        "<Files *>\nRequire all denied\n</Files>\n<Files x>\nRequire local\n</Files>".into(),
        "<Limit POST>\nRequire all denied\n</Limit>".into(),
        "<Limit GET>\nRequire all denied\n</Limit>".into(),
        "<LimitExcept GET>\nRequire ip 10.0.0.1\n</LimitExcept>".into(),
        "Order deny,allow\nDeny from all\n<Limit GET>\nAllow from all\n</Limit>".into(),
        "<Files x>\n<Limit POST>\nDeny from 127.0.0.0/255.0.0.0\n</Limit>\n</Files>".into(),
        "Require method GET".into(),
        "SetEnvIf User-Agent BadBot bad=\nDeny from env=bad".into(),
        "SetEnvIf User-Agent BadBot(x?) bad=$1\nDeny from env=bad".into(),
        "SetEnvIf User-Agent . bad\nSetEnvIf User-Agent BadBot !bad\nDeny from env=bad".into(),
        format!("{bot}\nOrder allow,deny\nAllow from all\nDeny from env=bad"),
        format!("Deny from env=!bad\n{bot}"),
        format!("{bot}\n<RequireAll>\nRequire all granted\nRequire not env bad\n</RequireAll>"),
        format!(
            "{bot}\n<RequireAll>\nRequire local\n<RequireNone>\nRequire env bad\nRequire method POST\n</RequireNone>\n</RequireAll>"
        ),
        format!(
            "{bot}\n<RequireAll>\nRequire local\n<RequireAny>\nRequire env bad\nRequire method POST\n</RequireAny>\n</RequireAll>"
        ),
        format!(
            "{bot}\nRequire env bad\n<RequireAll>\nRequire local\nRequire not method GET\n</RequireAll>"
        ),
    ];
    let mut files = Vec::new();
    for (at, text) in texts.iter().enumerate() {
        files.push((
            format!("tree/{at}/.htaccess"),
            format!("{text}\nRedirectMatch 301 . https://n.example/"),
        ));
        files.push((format!("tree/{at}/sub/.htaccess"), "Require all granted".into()));
    }
    let files = Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    let (apache, daemon) = super::both_on_tree(&files);
    for (at, text) in texts.iter().enumerate() {
        let mut statuses = Vec::new();
        for path in
            ["x", "secret.txt", "secret.txt/more", "other/secret.txt", "sub/secret.txt", "sub/x"]
        {
            for (method, agent) in
                [("GET", "User-Agent: a"), ("POST", "User-Agent: a"), ("GET", "User-Agent: BadBot")]
            {
                statuses.push(agree(
                    &apache,
                    &daemon,
                    (method, &format!("/{at}/{path}"), agent),
                    text,
                ));
            }
        }
        assert!(statuses.contains(&301) && statuses.contains(&403), "{text}");
    }
}

#[test]
fn what_apache_restricts_and_hopd_cannot_test_is_closed() {
    let untestable = "RewriteCond %{REMOTE_PORT} ^99";
    let everywhere = [
        "<If \"%{REMOTE_USER} =~ /bot/\">\nRequire all denied\n</If>".to_owned(),
        "<If \"-n %{REMOTE_PORT}\">\nRequire all granted\n</If>\n<Else>\nDeny from all\n</Else>".into(),
        "Require all denied\n<If \"-z %{REMOTE_PORT}\">\nRequire all granted\n</If>".into(),
        "<If \"-n %{REMOTE_PORT}\">\nRedirectMatch 403 .\n</If>".into(),
        "<If \"-n %{REMOTE_PORT}\">\nRewriteRule ^ - [F]\n</If>".into(),
        "<RequireAll>\nRequire all granted\nRequire not host evil.example\n</RequireAll>".into(),
        "<RequireAll>\nRequire all granted\n<RequireNone>\nRequire user eve\n</RequireNone>\n</RequireAll>".into(),
        "Deny from evil.example".into(),
        "SSLRequireSSL\nRequire all granted".into(),
        "SetEnvIfExpr \"-n %{REMOTE_PORT}\" bad\nDeny from env=bad".into(),
        "SetEnvIf GEOIP_COUNTRY_CODE XX bad\nDeny from env=bad".into(),
        r"RedirectMatch 403 [z-a]".into(),
        "RewriteCond %{ENV:GEOIP_COUNTRY_CODE} ^XX$\nRewriteRule ^ - [F]".into(),
        "RewriteCond %{ENV:MM_COUNTRY} !XX\nRewriteRule ^ - [S=1]\nRewriteRule ^ - [F]".into(),
        format!("{untestable}\nRewriteRule .* - [F]"),
        format!("{untestable}\nRewriteRule ^ - [E=BAD:1]\nRewriteCond %{{ENV:BAD}} =1\nRewriteRule ^ - [F]"),
        format!("{untestable}\nRewriteRule ^ - [C]\nRewriteRule ^ - [R=401]"),
        "RewriteCond %{ENV:MM_COUNTRY} (.*)\nRewriteCond %1 =XX\nRewriteRule ^ - [F]".into(),
    ];
    let only_x = [
        "<Files x>\n<If \"-n %{REMOTE_PORT}\">\nRequire all denied\n</If>\n</Files>".to_owned(),
        "<Files x>\nRequire valid-user\n</Files>".into(),
        "<Files x>\nRewriteRule ^ - [F]\n</Files>".into(),
        "<FilesMatch \"^x(?<!y)\">\nRequire all denied\n</FilesMatch>".into(),
        format!("{untestable}\nRewriteRule x - [F]"),
        format!("{untestable}\nRewriteRule ^ - [C]\nRewriteRule x - [F]"),
    ];
    let nowhere = [
        "<If \"-n %{REMOTE_PORT}\">\nRequire local\n</If>".to_owned(),
        "<IfModule !mod_authz_core.c>\nDeny from all\n</IfModule>".into(),
        "Deny from 10.0.0.1 # a comment".into(),
        format!(
            "{untestable}\nRewriteRule ^ - [E=OTHER:1]\nRewriteCond %{{ENV:BAD}} =1\nRewriteRule ^ - [F]"
        ),
    ];
    let cases = [(&everywhere[..], [false; 2]), (&only_x, [false, true]), (&nowhere, [true; 2])];
    for (text, expected) in
        cases.iter().flat_map(|(texts, it)| texts.iter().map(move |text| (text, it)))
    {
        let file = format!("RewriteEngine on\n{text}\nRedirectMatch 301 . https://n.example/");
        let daemon = Hopd::new().links(".htaccess", file).start();
        if text.contains("GEOIP_") {
            daemon.comes_to_log("is set by a module");
        }
        assert_eq!(
            ["/a/x", "/a/y"].map(|it| daemon.get(it).summary() == REDIRECT),
            *expected,
            "{text}"
        );
    }
}

#[test]
fn an_untestable_rewrite_gives_the_refusal_that_it_leads_to() {
    for (target, answer) in [("denied", "403"), ("gone", "410"), ("other", "404")] {
        let file = format!(
            "RewriteEngine on\nRewriteCond expr \"%{{REMOTE_PORT}} == 1\"\nRewriteRule ^ /{target} [L]\n\
             RewriteRule ^denied$ - [F]\nRedirect gone /gone\nRewriteRule ^other$ /b [R]\n\
             RewriteRule ^a$ https://n.example/ [R=301]"
        );
        Hopd::new().links(".htaccess", file).start().answers(&[("/a", answer)]);
    }
}

#[test]
fn a_refusal_is_found_past_a_skip_and_in_a_redirect_directive() {
    let rewrite = "RewriteCond expr \"%{REMOTE_PORT} == 1\"\nRewriteRule ^ /denied [L]";
    let skip =
        "RewriteCond %{ENV:MM_COUNTRY} !=XX\nRewriteRule ^a$ - [S=1]\nRewriteRule ^a$ /denied [L]";
    for (guard, refusal, answer) in [
        (skip, "RewriteRule ^denied$ - [F]", "403"),
        (
            "RewriteCond %{ENV:MM_COUNTRY} =XX\nRewriteRule ^a$ - [S=1]\nRewriteRule ^a$ /b [R,L]",
            "RewriteRule ^a$ - [F]",
            "403",
        ),
        (
            "RewriteCond expr \"%{REMOTE_PORT} == 1\"\nRewriteRule ^ - [S=1]\nRewriteRule ^a$ /b [R,L]",
            "RewriteRule ^a$ - [F]",
            "403",
        ),
        (rewrite, "Redirect 404 /denied", "404"),
        (
            rewrite,
            "Redirect gone /denied\nErrorDocument 410 https://e.example/",
            "302 https://e.example/",
        ),
    ] {
        let file = format!(
            "RewriteEngine on\n{guard}\n{refusal}\nRewriteRule ^a$ https://n.example/ [R=301]"
        );
        Hopd::new().links(".htaccess", file).start().answers(&[("/a", answer)]);
    }
}

#[test]
fn no_section_guards_a_servers_own_redirects() {
    let text = "<Directory />\nRequire all denied\n</Directory>\n\
        <Directory /var/www>\nRequire all granted\n</Directory>\n\
        <Files a>\nRequire all denied\n</Files>\n<Location /a>\nDeny from all\n</Location>\n\
        Redirect 301 /a https://n.example/\n";
    let daemon = Hopd::new().links("site.conf", text).args(["--format", "apache"]).start();
    assert_eq!(agree(&Peer::apache(text, &[]), &daemon, ("GET", "/a", "Accept: */*"), text), 301);
}

#[test]
fn geo_and_limit_except_are_decided_as_nginx_does() {
    let config = r"geo $blocked { default 0; 127.0.0.0/8 1; 127.0.0.2 0; }
        geo $other { default 0; 10.0.0.0/8 1; 127.0.0.0/24 1; delete 127.0.0.0/24; }
        geo $arg_ip $named { default 1; 10.0.0.0/8 0; 10.1.0.0/16 1; 2001:db8::/32 0; }
        server { listen 127.0.0.1:PORT;
          location /blocked { if ($blocked) { return 403; } return 301 https://n.example/; }
          location /other { if ($other) { return 403; } return 301 https://n.example/; }
          location /named { if ($named) { return 403; } return 301 https://n.example/; }
          location /read { limit_except GET { deny all; } return 301 https://n.example/; } }";
    let (nginx, daemon) =
        (Peer::nginx(config, &[]), Hopd::new().links("nginx.conf", config).start());
    for (method, url, status) in [
        ("GET", "/blocked", 403),
        ("GET", "/other", 301),
        ("GET", "/named?ip=10.0.0.1", 301),
        ("GET", "/named?ip=10.1.0.1", 403),
        ("GET", "/named?ip=2001:db8::1", 301),
        ("GET", "/named?ip=x", 403),
        ("HEAD", "/read", 301),
        ("POST", "/read", 403),
    ] {
        assert_eq!(agree(&nginx, &daemon, (method, url, "Accept: */*"), ""), status, "{url}");
    }
    assert_eq!(daemon.get("/other").header("cache-control"), Some("private, no-store"));
}

#[test]
fn what_nginx_restricts_and_hopd_cannot_test_is_closed() {
    let go = "return 301 https://n.example/;";
    let mark = "if ($geoip_country_code = XX) { set $bad 1; }";
    let paths = format!("location = /no {{ return 403; }} location / {{ {go} }}");
    let many =
        String::from_iter((0..50).map(|it| format!("if ($country = {it}) {{ return 403; }}")));
    let closed = [
        format!("if ($geoip_country_code ~ X) {{ return 403; }} {go}"),
        format!("valid_referers none ~[z-a]; if ($invalid_referer) {{ return 444; }} {go}"),
        format!("if ($ssl_client_verify != SUCCESS) {{ return 401 $ssl_client_s_dn; }} {go}"),
        format!("if ($by_range) {{ return 403; }} {go}"),
        format!("if ($indirect = no) {{ return 403; }} {go}"),
        format!("if ($by_agent) {{ return 403; }} {go}"),
        format!("{many} {go}"),
        format!("if ($country != XX) {{ {go} }} return 403;"),
        format!("set $bad 0; {mark} if ($bad) {{ return 403; }} {go}"),
        format!(
            "set $a $geoip_city; set $a ${{a}}; set $b 1$country; if ($b = 1X) {{ return 403; }} {go}"
        ),
        format!(r"location ~ [z-a] {{ deny all; }} location / {{ {go} }}"),
        format!("if ($by_range) {{ rewrite ^ /no last; }} {paths}"),
        format!("location / {{ if ($country = XX) {{ break; }} {go} deny all; }}"),
        format!(
            "if ($country = XX) {{ rewrite ^ /in last; }} location = /in {{ auth_basic x; }} location / {{ {go} }}"
        ),
        format!("if ($geoip_country_code = XX) {{ rewrite ^ /no last; }} {paths}"),
        format!("if ($country != XX) {{ {go} }} rewrite ^ /no last; {paths}"),
        format!("location = /a {{ if ($country) {{ rewrite ^ /no last; }} {go} }} {paths}"),
        format!("if ($by_range ~ ^(?<c>.*)$) {{ set $z 1; }} if ($c = 1) {{ return 403; }} {go}"),
        format!("if ($geoip_city ~ (?<c>.+)) {{ set $z 1; }} if ($c = 1) {{ return 403; }} {go}"),
        format!("if ($country ~ (.*)) {{ set $z 1; }} if ($1 = XX) {{ return 403; }} {go}"),
        "auth_basic x; error_page 404 = @moved;".into(),
        "auth_request /check; location / { auth_basic off; try_files $uri @moved; }".into(),
        "access_by_lua_file check.lua; location / { try_files $uri @moved; }".into(),
    ];
    let open = [
        go.to_owned(),
        format!(
            "if ($country = XX) {{ rewrite ^ /xx last; }} location = /xx {{ return 302 /b; }} {paths}"
        ),
        format!("set $bad 0; if ($bad) {{ return 403; }} {go}"),
        format!(
            "{mark} if ($remote_addr = 127.0.0.1) {{ set $bad 0; }} if ($bad) {{ return 403; }} {go}"
        ),
        format!("location /admin {{ if ($country) {{ return 403; }} }} location / {{ {go} }}"),
        format!("if ($country = XX) {{ return 302 /xx; }} {go}"),
    ];
    let bodies = Vec::from_iter(closed.iter().chain(&open));
    let server = |(at, body)| {
        format!("server {{ server_name {at}.example; {body} location @moved {{ {go} }} }}\n")
    };
    let maps = r"geo $realip_remote_addr $by_range { ranges; default 0; 10.0.0.0-10.0.0.9 1; }
        map $geoip_country_code $country { default ''; XX XX; }
        map $country $indirect { default yes; XX no; }
        map $http_host $by_agent { default 0; ~[z-a] 1; }";
    let config = maps.to_owned() + &String::from_iter(bodies.iter().enumerate().map(server));
    let daemon = Hopd::new().links("nginx.conf", config).start();
    for (at, body) in bodies.iter().enumerate() {
        let summary = daemon.get(&format!("{at}.example/a")).summary();
        let expected: &[_] = if at < closed.len() { &["401", "403", "404"] } else { &[REDIRECT] };
        assert!(expected.contains(&summary.as_str()), "{summary} for {body}");
    }
    daemon.comes_to_log("the restriction applies to every visitor");
}

#[test]
fn a_server_that_demands_a_clients_certificate_is_closed() {
    let config = "server { listen 443 ssl; ssl_verify_client on; return 301 https://n.example/; }";
    let daemon =
        Hopd::new().links("nginx.conf", config).args(["--trusted-proxy", "127.0.0.1"]).start();
    assert_eq!(daemon.visit("/", &["X-Forwarded-Proto: https"]).status, 403);
}
