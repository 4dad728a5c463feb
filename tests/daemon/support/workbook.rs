//! Writes small `.xlsx` workbooks.

use std::io::{Cursor, Write};

use zip::{ZipWriter, write::SimpleFileOptions};

const RELATION: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

/// The XML of rows of text.
pub fn rows(rows: &[&[&str]]) -> String {
    let cell = |text: &&str| format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#);
    let row = |cells: &&[&str]| format!("<row>{}</row>", String::from_iter(cells.iter().map(cell)));
    rows.iter().map(row).collect()
}

/// Each sheet has a name and the XML of its rows. One whose name starts with `Hidden` is hidden.
pub fn of(sheets: &[(&str, &str)]) -> Vec<u8> {
    with_strings(sheets, "<sst></sst>")
}

/// `strings` is the XML of the text that cells share. A cell with `s="1"` is a date.
pub fn with_strings(sheets: &[(&str, &str)], strings: &str) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: &str| {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let relation = |id: usize, kind: &str, target: &str| {
        format!(r#"<Relationship Id="r{id}" Type="{RELATION}/{kind}" Target="{target}"/>"#)
    };
    let (mut listed, mut relations) = (String::new(), String::new());
    for (id, (name, rows)) in sheets.iter().enumerate() {
        let state = if name.starts_with("Hidden") { "hidden" } else { "visible" };
        listed += &format!(r#"<sheet name="{name}" sheetId="{id}" state="{state}" r:id="r{id}"/>"#);
        relations += &relation(id, "worksheet", &format!("worksheets/{id}.xml"));
        let xml = format!("<worksheet><sheetData>{rows}</sheetData></worksheet>");
        add(&format!("xl/worksheets/{id}.xml"), &xml);
    }
    let root = relation(0, "officeDocument", "xl/workbook.xml");
    add("_rels/.rels", &format!("<Relationships>{root}</Relationships>"));
    add("xl/_rels/workbook.xml.rels", &format!("<Relationships>{relations}</Relationships>"));
    let sheets = format!(r#"<workbook xmlns:r="{RELATION}"><sheets>{listed}</sheets></workbook>"#);
    add("xl/workbook.xml", &sheets);
    let formats = r#"<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>"#;
    add("xl/styles.xml", &format!("<styleSheet>{formats}</styleSheet>"));
    add("xl/sharedStrings.xml", strings);
    archive.finish().unwrap().into_inner()
}
