//! Workbooks, and the ways in which spreadsheets and people write CSV.

use crate::support::{
    Hopd, Output,
    workbook::{self, rows},
};

fn check(name: &str, contents: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    Hopd::call(["check", name]).args(flags).file(name, contents).run()
}

#[track_caller]
fn is_refused(output: Output, message: &str) {
    assert!(output.code == 1 && output.stdout.contains(message), "{message} in {output:?}");
}

#[test]
fn a_workbooks_cells_keep_their_values_and_it_is_reloaded() {
    let header = rows(&[
        &["Spring, 2030"],
        &[],
        &["Source", "Target", "Status", "Expires", "Forward query"],
    ]);
    let typed = r#"<row r="9"><c r="A9"><v>2030</v></c><c r="B9" t="s"><v>0</v></c><c r="C9"><v>301</v></c>
        <c r="D9" s="1"><v>401404.5</v></c><c r="E9" t="b"><v>0</v></c></row>
        <row r="10"><c r="A10" t="str"><f>"ol"&amp;"d"</f><v>old</v></c><c r="B10" t="s"><v>0</v></c>
        <c r="D10" s="1"><v>43831</v></c></row>"#;
    let strings = r#"<sst uniqueCount="1"><si><t>/thé,"x"</t></si></sst>"#;
    let file = workbook::with_strings(&[("Links", &(header + typed))], strings);
    let daemon = Hopd::new().links("Links.XLSX", file).start();
    daemon.answers(&[("/2030?u=1", "301 /th%C3%A9,\"x\""), ("/old", "410")]);

    let without_header = workbook::of(&[("Sheet1", &rows(&[&["new", "/1"]]))]);
    std::fs::write(daemon.path("Links.XLSX"), without_header).unwrap();
    daemon.comes_to_answer("/new", "302 /1");
}

#[test]
fn every_visible_sheet_with_a_header_is_read_and_the_others_are_named() {
    let links = |source| rows(&[&["source", "target"], &[source, "/1"]]);
    let file = workbook::of(&[
        ("About", &rows(&[&["Owner", "j.smith"]])),
        ("Spring", &links("a")),
        ("Empty", ""),
        ("Autumn", &links("b")),
        ("Hidden drafts", &links("c")),
        ("_old", &links("d")),
    ]);
    let daemon = Hopd::new().links("l.xlsx", file).start();
    daemon.answers(&[("/a", "302 /1"), ("/b", "302 /1"), ("/c", "404"), ("/d", "404")]);
    assert_eq!(daemon.log().matches("is not read").count(), 2, "{}", daemon.log());
}

#[test]
fn a_workbooks_error_has_its_sheet_and_its_row() {
    let good = rows(&[&["source", "target"], &["a", "/1"]]);
    let bad = rows(&[
        &["source", "target", "title"],
        &["b", "/1", "two\nlines"],
        &[],
        &[],
        &["c", "#N/A"],
    ]);
    let file = workbook::of(&[("One", &good), ("Two", &bad)]);
    is_refused(check("l.xlsx", file, &[]), "l.xlsx:5: error: sheet \"Two\": target \"#N/A\"");
    is_refused(check("l.xlsx", "source,target\na,/1", &[]), "not an .xlsx workbook");
    let file = workbook::of(&[("One", &good)]);
    is_refused(check("l.xlsx", &file[..file.len() / 2], &[]), "not an .xlsx workbook");
}

#[test]
fn a_small_workbook_cannot_take_much_memory() {
    let links = rows(&[&["source", "target"], &["a", "/1"]]);
    let sheet = |rest: &str| workbook::of(&[("Links", &format!("{links}{rest}"))]);
    let too_large = "it unpacks to more than its limit";
    is_refused(check("l.xlsx", sheet(&" ".repeat(17 << 20)), &[]), too_large);
    is_refused(
        check("l.xlsx", sheet(&" ".repeat(1 << 20)), &["--max-file-size", "1MiB"]),
        too_large,
    );

    let repeated = r#"<row><c t="s"><v>0</v></c></row>"#.repeat(20);
    let long = format!("<sst><si><t>{}</t></si></sst>", "a".repeat(1 << 20));
    is_refused(check("l.xlsx", workbook::with_strings(&[("L", &repeated)], &long), &[]), too_large);

    let claimed =
        workbook::with_strings(&[("L", &links)], r#"<sst uniqueCount="999999999999"></sst>"#);
    check("l.xlsx", claimed, &[]).ok();

    let corner = |cell| sheet(&format!(r#"<row><c r="{cell}"><v>1</v></c></row>"#));
    is_refused(check("l.xlsx", corner("XFD1048576"), &[]), "l.xlsx:1048576: error");
    is_refused(check("l.xlsx", corner("A1"), &[]), "out of place");

    let copied = format!(r#"<font name="{}"/>{}"#, "a".repeat(1 << 20), "<xf/>".repeat(300));
    is_refused(check("l.xlsx", sheet(&copied), &[]), "too many sheets or styles");

    let two = workbook::of(&[("One", &links), ("Two", &links)]);
    is_refused(check("l.xlsx", two, &["--max-entries", "1"]), "more than 1 entries");
}

#[test]
fn the_consoles_labels_are_headers() {
    let file = "Domain,Short name,Target,Starts,Expires,Target once expired,Add the visitor’s query to the target,\
        Also answer the paths below this one\n\
        go.example,a,/1,,,,no,yes\ndefault,b,/2,,2020-01-01,/over\n,c,/3,2999-01-01";
    Hopd::new().links("l.csv", file).start().answers(&[
        ("go.example/a/x?u=1", "302 /1/x"),
        ("/a", "404"),
        ("/b", "302 /over"),
        ("/c", "404"),
    ]);
    let beside_source = "source,target,Short name\na,/1,Spring";
    Hopd::new().links("l.csv", beside_source).start().answers(&[("/a", "302 /1")]);
}

#[test]
fn a_date_column_settles_the_order_of_its_days_and_months() {
    // The link is refused if it starts after it expires.
    let file = |other: &str| {
        format!(
            "source,target,starts_at,expires_at\na,/1,2028-02-01,3/1/2028 6:30 PM\nb,/1,,{other}"
        )
    };
    check("l.csv", file("12/31/2027"), &[]).ok();
    is_refused(check("l.csv", file("31/12/2027"), &[]), "l.csv:2: error: starts_at is not before");
    for unsettled in ["4/5/2027", "12/31/2027\nc,/1,,31/12/2027"] {
        is_refused(check("l.csv", file(unsettled), &[]), "could be 3 January or 1 March");
    }
}

#[test]
fn excels_plain_csv_loads_in_any_western_language() {
    let file =
        b"source;target;title;forward_query\r\nth\xe9;/l\x92an;\x80 5;FALSCH\r\nb;/2;;Vrai\r\n";
    let daemon = Hopd::new().links("l.csv", file).start();
    daemon.answers(&[("/th%C3%A9?u", "302 /l%E2%80%99an"), ("/b?u", "302 /2?u")]);
    daemon.comes_to_log("read as Windows-1252");
}
