use crate::support::{Hopd, Output};

#[test]
fn flags_beat_variables_which_beat_the_config_file() {
    let config = "links = ['l.csv']\ndefault_status = 301\nroot-target = '/config'\n\
        not_found_target = '/config'\nmax_body = 8\ntrusted_proxy = ['10.0.0.0/8', '::1']";
    let daemon = Hopd::new()
        .file("etc/hopd.toml", config)
        .file("etc/l.csv", "a,/1")
        .env("HOPD_CONFIG", "etc/hopd.toml")
        .env("HOPD_ROOT_TARGET", "/variable")
        .env("HOPD_NOT_FOUND_TARGET", "/variable")
        .args(["--not-found-target", "/flag"])
        .start();
    daemon.answers(&[("/a", "301 /1"), ("/", "302 /variable"), ("/x", "302 /flag")]);
    assert_eq!(daemon.connect().request("POST", "/a", &[], "123456789").status, 413);
}

#[test]
fn every_fault_in_a_config_file_is_named_with_its_line() {
    let config = "\u{feff}lisen = '127.0.0.1:1'\r\nidle_timeout = 75\r\nmatching = 'loose'";
    let Output { code, stderr, .. } =
        Hopd::new().file("c.toml", config).args(["--config", "c.toml"]).run();
    assert_eq!(code, 2);
    for message in [
        "c.toml:1: \"lisen\" is not a setting",
        "c.toml:2: invalid value '75' for idle_timeout",
        "c.toml:3:",
    ] {
        assert!(stderr.contains(message), "{message} in {stderr}");
    }
}

#[test]
fn a_wrong_call_exits_with_2_and_a_failure_with_1() {
    let exit = |args: &[&str]| Hopd::new().file("l.csv", "a,/1").args(args).run().code;
    assert_eq!(exit(&[]), 2);
    assert_eq!(exit(&["--links", "l.txt"]), 2);
    assert_eq!(exit(&["--links", "l.csv", "--root-target", "javascript:x"]), 2);
    assert_eq!(exit(&["--links", "absent.csv"]), 1);
    assert_eq!(exit(&["--links", "l.csv", "--cores", "1023"]), 1);
    assert!(Hopd::call(["--version"]).run().stdout.starts_with("hopd "));
}
