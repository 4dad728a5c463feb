//! serde_json beside simd-json, on each kind of JSON that hopd reads in quantity.
//!
//! simd-json parses in place, so its time includes copying the input into a buffer that is reused.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use hopd::{
    database::{Announcement, LinkRow},
    files::dialects::LinkReader,
    link::fields::Draft,
};
use serde::{
    Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};

const PLAIN_LINK: &str = r#"{"source": "a123456", "target": "https://www.example.com/articles/2026/some-campaign-policy-page/123456"}"#;
const EXPORTED_LINK: &str = r#"{"source":"/a123456","target":"https://www.example.com/articles/2026/some-campaign-policy-page/123456","status":302,"state":"active","forward_query":true,"forward_path":false,"title":"Spring sale","tags":["mail","spring"],"created_at":"2026-03-01T10:00:00.123456Z","link_id":"01a2ce55-8c5e-7b7c-aba5-50fbe0b78bb4"}"#;
const NOTIFICATION: &str = r#"{"change": {"links": [["00000000-0000-4000-8000-0000000000d1", "/a123456"]]}, "position": 1900000000000000}"#;
const ROW: &str = r#"{"id":"01a2ce55-8c5e-7b7c-aba5-50fbe0b78bb4","primary_url":"https://www.example.com/articles/2026/some-campaign-policy-page/123456","redirect_status":302,"status":"active","starts_at":null,"expires_at":null,"expired_url":null,"forward_query":true,"forward_path":false,"rules":null,"split":null,"fallback_url":null,"bot_blocking":"inherit","require_signature":false,"max_clicks":null,"one_time":false,"confirm":false,"has_password":false,"covers_subtree":false}"#;

fn compare<T: DeserializeOwned>(criterion: &mut Criterion, name: &str, text: &str) {
    let mut group = criterion.benchmark_group(name);
    group.bench_function("serde_json", |bencher| {
        bencher.iter(|| serde_json::from_str::<T>(black_box(text)).unwrap());
    });
    let (mut input, mut buffers) = (Vec::new(), simd_json::Buffers::default());
    group.bench_function("simd-json", |bencher| {
        bencher.iter(|| {
            black_box(text).as_bytes().clone_into(&mut input);
            simd_json::serde::from_slice_with_buffers::<T>(&mut input, &mut buffers).unwrap()
        });
    });
}

/// A link as serde_json can read it most cheaply, key by key.
struct BySerde(Draft);

impl<'de> Visitor<'de> for BySerde {
    type Value = Draft;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a link")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Draft, A::Error> {
        while let Some((name, value)) = map.next_entry::<&str, serde_json::Value>()? {
            self.0.set_named(name, &value);
        }
        Ok(self.0)
    }
}

fn compare_links(criterion: &mut Criterion, name: &str, text: &str) {
    let mut group = criterion.benchmark_group(name);
    group.bench_function("serde_json", |bencher| {
        bencher.iter(|| {
            serde_json::Deserializer::from_str(black_box(text))
                .deserialize_map(BySerde(Draft::default()))
                .unwrap()
        });
    });
    let mut reader = LinkReader::default();
    group.bench_function("simd-json", |bencher| {
        bencher.iter(|| reader.parse(black_box(text)).unwrap())
    });
}

fn parsers(criterion: &mut Criterion) {
    compare_links(criterion, "plain link", PLAIN_LINK);
    compare_links(criterion, "exported link", EXPORTED_LINK);
    compare::<Announcement>(criterion, "notification", NOTIFICATION);
    compare::<LinkRow>(criterion, "row", ROW);
}

criterion_group!(benches, parsers);
criterion_main!(benches);
