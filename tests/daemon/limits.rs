//! No request or file can take unbounded time or memory. `tuning/patterns` measures the times.

use std::{fmt::Write as _, fs, io::Write};

use crate::support::Hopd;

fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

#[test]
fn unanchored_expressions_are_found_by_their_text_and_keep_their_order() {
    let mut rules = numbered(3000, |n| format!(r"RedirectMatch 301 (.*)/old-{n}\.html$ /new/{n}"));
    rules += &numbered(500, |n| format!(r"RedirectMatch 301 ^/blog/.*/(post|page)-{n}$ /blog/{n}"));
    rules += "Redirect 302 /first/old-7.html /never\nRedirectMatch 301 (?i)\\.PHP$ /php\nRedirectMatch 301 [0-9]{9}$ /digits";
    let hopd = Hopd::new().links(".htaccess", &rules);
    let long = format!("/{}", "a".repeat(16_000));
    let every_literal = (0..1000).fold(String::new(), |mut all, n| {
        _ = write!(all, "/old-{n}.html");
        all
    });
    // Trying them all in turn would pass the work limit, and answer 414.
    hopd.start().answers(&[
        (&long, "404"),
        (&format!("{long}/old-2999.html"), "301 /new/2999"),
        (&every_literal, "301 /new/999"),
        ("/first/old-7.html", "301 /new/7"),
        ("/x/OLD-7.html", "404"),
        ("/blog/a/b/page-499", "301 /blog/499"),
        ("/news/a/page-499", "404"),
        ("/index.php", "301 /php"),
        ("/123456789", "301 /digits"),
    ]);
}

#[test]
fn past_the_work_limit_the_answer_is_414_and_no_later_rule_applies() {
    let rules = "RedirectMatch 301 .{900}[xy]$ /costly\nRedirect 302 / https://d.example/";
    let daemon = Hopd::new().links(".htaccess", rules).start();
    daemon.answers(&[
        (&format!("/{}x", "a".repeat(16_000)), "414"),
        ("/a", "302 https://d.example/a"),
    ]);
}

#[test]
fn a_file_past_a_limit_is_refused_by_name() {
    let check = |name: &str, contents: String, args: &[&str]| {
        Hopd::call(["check", name]).args(args).file(name, contents).run()
    };
    let row = |rest: &str| format!("source,target\na,/1\nb,/2{rest}\n");
    for (output, cause) in [
        (
            check("l.csv", row(&"x".repeat(5 << 20)), &[]),
            "line 3 is longer than the limit of 4 MiB",
        ),
        (check("l.csv", row(&",".repeat(20_000)), &[]), "l.csv:3: error: this row has more than"),
        (
            check("l.csv", row(&format!(",\"{}", "é\n".repeat(2 << 20))), &[]),
            "is a quote left open?",
        ),
        (check("l.csv", row(&",,,,,,,\n".repeat(9 << 20)), &[]), "empty rows"),
        (check("l.csv", "a line of some log\n".repeat(500_000), &[]), "the rest was not read"),
        (check("l.json", format!("[{}{{}}]", "{},".repeat(3 << 20)), &[]), "the rest was not read"),
        (check("l.toml", format!("x = [\n{}0]", "0,\n".repeat(2 << 20)), &[]), "an entry at line"),
        (check("l.csv", row(""), &["--max-file-size", "10"]), "raise --max-file-size"),
        (Hopd::call(["check", "/dev/zero", "--format", "csv"]).run(), "line 1 is longer"),
        (Hopd::call(["check", "l.csv", "--config", "/dev/zero"]).run(), "larger than 16"),
    ] {
        assert!(
            output.code != 0 && (output.stdout.clone() + &output.stderr).contains(cause),
            "{cause}: {output:?}"
        );
    }
}

#[test]
fn a_format_that_needs_no_line_breaks_has_no_limit_on_a_line() {
    let title = "t".repeat(1000);
    let links: Vec<_> = (0..9000)
        .map(|n| format!(r#"{{"source":"a{n}","target":"/b","title":"{title}"}}"#))
        .collect();
    let output =
        Hopd::call(["check", "l.json"]).file("l.json", format!("[{}]", links.join(","))).run();
    assert!(output.ok().contains("entries: 9000, errors: 0"));
}

#[test]
fn a_refused_reload_is_never_held_in_memory() {
    let daemon = Hopd::new().links("l.csv", "a,/1").start();
    let before = daemon.peak_memory();
    let mut next = fs::File::create(daemon.path("next")).unwrap();
    next.write_all(b"a,/2\nb,").unwrap();
    next.set_len(1 << 30).unwrap();
    drop(next);
    fs::rename(daemon.path("next"), daemon.path("l.csv")).unwrap();
    daemon.comes_to_log("line 2 is longer");
    daemon.answers(&[("/a", "302 /1")]);
    assert!(daemon.peak_memory() < before + 32);
}

#[test]
fn rows_after_many_blank_lines_are_read() {
    let links = format!("source,target\na,/1\n{}b,/2\n", "\r\n".repeat(2_200_000));
    Hopd::new().links("l.csv", links).start().answers(&[("/b", "302 /2")]);
}

#[test]
fn rules_that_share_each_of_their_literals_with_many_others_stay_within_the_limit() {
    let rules = numbered(3000, |n| {
        format!("RedirectMatch (.*)/brand{}/(.*)/cat{}/(.*) /{n}", n / 50, n % 50)
    });
    let url = format!("/x/brand59/y/cat49/{}", "z".repeat(4000));
    Hopd::new().links(".htaccess", rules).start().answers(&[(&url, "302 /2999")]);
}
