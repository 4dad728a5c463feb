//! QR codes, read back by zbar.

use std::{path::Path, process::Command};

use tempfile::TempDir;

use super::{run, run_all, two_customers};
use crate::database::api::{TOKEN, with_api};

fn decode(image: &Path) -> String {
    let png = image.with_extension("png");
    if png != image {
        assert!(
            Command::new("rsvg-convert").arg(image).arg("-o").arg(&png).status().unwrap().success()
        );
    }
    let output =
        Command::new("zbarimg").args(["--quiet", "--raw", "--nodbus"]).arg(png).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn another_program_reads_the_short_url_from_either_format() {
    let (postgres, directory) = (two_customers(), TempDir::new().unwrap());
    run_all(&postgres, &["link add https://own.example/thé/a%20b /1", "link add promo /1"]);
    let replica = with_api(&postgres, &["--public-url", "http://s.example:8080/"]);
    for format in ["svg", "png"] {
        let file = directory.path().join(format!("code.{format}"));
        run(
            &postgres,
            &format!("link qr https://own.example/thé/a%20b --output {}", file.display()),
        );
        assert_eq!(decode(&file), "https://own.example/th%C3%A9/a%20b?src=qr");

        let url = format!("http://{}/api/v1/links/promo/qr?format={format}", replica.admin);
        assert!(
            Command::new("curl")
                .args(["-sf", "--oauth2-bearer", TOKEN, &url, "-o"])
                .arg(&file)
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(decode(&file), "http://s.example:8080/promo?src=qr");
    }
    replica.answers(&[
        ("own.example/th%C3%A9/a%20b?src=qr", "302 /1"),
        ("own.example/th%C3%A9/a%20b?a=1&src=QR&b=2", "302 /1?a=1&b=2"),
        ("own.example/th%C3%A9/a%20b?src=mail", "302 /1?src=mail"),
    ]);
    postgres.hopd(&["link", "qr", "promo", "--output", "a.png"]).fails_saying("--public-url");
    assert_eq!(postgres.hopd(&["link", "qr", "promo", "--output", "a.jpg"]).code, 2);
}
