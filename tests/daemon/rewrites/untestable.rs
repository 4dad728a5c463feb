//! A rule that hopd skips must not leave its requests to a redirect that was not meant for them.

use super::{both_answer, both_on_config, both_on_tree};
use crate::support::{Hopd, Peer};

const MOVED: &str = "302 https://n.example/";
/// It holds for every request, though hopd cannot tell.
const CONDITION: &str = "RewriteCond %{REMOTE_PORT} .";

#[test]
fn a_redirect_is_sent_only_if_a_skipped_rule_would_not_change_it() {
    for (rule, theirs) in [
        ("RewriteRule ^.$ absent [L]", "404"),
        ("RewriteRule ^.$ other", "302 https://n.example/other"),
        ("RewriteRule ^ - [L]", "404"),
        ("RewriteRule ^ - [S=1]", "404"),
        ("RewriteRule ^ - [C]\nRewriteRule ^a$ https://c.example/ [R,L]", "302 https://c.example/"),
    ] {
        let file = format!(
            "RewriteEngine on\nRewriteRule ^e$ https://n.example/ [R,L]\n{CONDITION}\n{rule}\n\
             RewriteRule ^a$ https://n.example/ [R,L]\nRewriteRule ^other$ https://n.example/other [R,L]\n\
             Redirect /rr https://n.example/"
        );
        let both = both_on_tree(&[("tree/.htaccess", &file)]);
        both_answer(&both, "/a", &[], [theirs, "404"]);
        both_answer(&both, "/e", &[], [MOVED; 2]);
        both_answer(&both, "/rr", &[], [MOVED; 2]);
        both.1.comes_to_log("a later redirect gives 404");
    }
}

#[test]
fn a_front_controller_leaves_its_requests_to_the_other_links() {
    let file = format!(
        "RewriteEngine on\n{CONDITION}\nRewriteCond %{{REQUEST_URI}} !index\nRewriteRule . /index.php [L]"
    );
    let daemon = Hopd::new()
        .links(".htaccess", file)
        .links("more.csv", "source,target\n/a,https://n.example/")
        .start();
    daemon.answers(&[("/a", MOVED)]);
}

#[test]
fn nginx_sends_no_redirect_past_a_skipped_rewrite_either() {
    let config = "server { listen 127.0.0.1:PORT; if ($remote_port) { rewrite ^/a /b last; }
        location = /b { return 302 https://b.example/; } location / { return 302 https://n.example/; } }";
    let both = (Peer::nginx(config, &[]), Hopd::new().links("nginx.conf", config).start());
    both_answer(&both, "/a", &[], ["302 https://b.example/", "404"]);
    both_answer(&both, "/z", &[], [MOVED; 2]);
}

#[test]
fn rules_that_a_section_may_turn_off_send_no_redirect() {
    for section in [
        "<Directory DIR/www/*/up>\nRewriteEngine off\n</Directory>",
        "<Directory DIR/www/*/up>\nRewriteEngine on\n</Directory>",
        "<Location /u/up>\n<If \"-n %{SERVER_SOFTWARE}\">\nRewriteEngine off\n</If>\n</Location>",
    ] {
        let config = format!(
            "DocumentRoot DIR/www\n<Directory DIR/www>\nRewriteEngine on\nRewriteRule x$ https://n.example/ [R]\n\
             Redirect /u/up/r https://n.example/\n</Directory>\n{section}"
        );
        let both = both_on_config(&config, &[("www/u/up/f", "")]);
        both_answer(&both, "/u/up/x", &[], ["404"; 2]);
        both_answer(&both, "/u/up/r", &[], [MOVED; 2]);
        both_answer(&both, "/u/x", &[], [MOVED; 2]);
    }
}
