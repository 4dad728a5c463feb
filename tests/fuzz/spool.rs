//! Input: a segment of the click spool, whose checksums may be wrong.

use hopd::{
    clicks::SegmentContents,
    database::{AttributedClick, Click, decode_rows},
    link::{Moment, packing::seal},
};

use crate::common::{NOW, with_checksums};

const FRAME_BYTES: usize = 12;

pub fn run(data: &[u8]) {
    for bytes in [data, &with_checksums(data, &[b"CLK1", b"CLK2", b"ROWS"])] {
        let contents = SegmentContents::of(bytes);
        if contents.install.is_some() {
            let whole: usize = contents.batches.iter().map(|it| it.len() + FRAME_BYTES).sum();
            assert_eq!(16 + FRAME_BYTES + whole + contents.damaged_bytes, bytes.len());
        }
        decode_rows(&contents.batches).into_iter().for_each(check);
        for (click, utm) in decode_rows(&contents.batches) {
            check(Click { utm, ..click });
        }
        for row in decode_rows::<AttributedClick>(&contents.batches) {
            check(row.click);
        }
    }
}

fn check(click: Click) {
    // Storing a row derives these values from it, which must not panic.
    let at = Moment(click.at);
    std::hint::black_box((at.day(), at.new_id(), at.timestamp(), click.is_bot()));
    let row = encode(&click);
    assert_eq!(encode(&postcard::from_bytes(&row).unwrap()), row);
}

fn encode(click: &Click) -> Vec<u8> {
    postcard::to_stdvec(click).unwrap()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let row = encode(&Click {
        link_id: Default::default(),
        source: "/promo",
        at: NOW.0,
        latency_us: 7,
        status: 302,
        visitor_hash: [1; 16],
        country: Some("GB"),
        device: "mobile",
        browser: "Safari",
        os: "iOS",
        language: "pt",
        referrer_host: "r.example",
        served_by: None,
        utm: [None; 3],
    });
    vec![[seal(*b"CLK1", &[0; 16]), seal(*b"ROWS", &row), seal(*b"ROWS", &row.repeat(2))].concat()]
}
