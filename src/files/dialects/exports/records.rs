//! Finds the records of an export: the rows of a CSV or TSV file, or the list in a JSON API
//! response.

use serde_json::{Value, value::RawValue};

use super::item::Item;
use crate::{
    files::dialects::{Lines, date_order::DateOrders, rows::Rows, spreadsheet},
    link::fields::Field,
};

/// The records, each with its line number.
pub(super) type Items<'a> = Box<dyn Iterator<Item = (usize, Item)> + 'a>;

pub(super) fn table<'a>(text: &'a str, is_export: impl Fn(&Item) -> bool) -> Option<Items<'a>> {
    let mut rows = Rows::find(text, Rows::HEADER_SEARCH, |rows| {
        rows.exceeded_limit().is_none()
            && is_export(&Item::new(rows.cells().map(|name| (name, Value::Null))))
    })?;
    let (header, mut dates) = (rows.header(), DateOrders::below(&rows));
    let field = |name| Field::named(name).ok().flatten().or(Field::labelled(name));
    let is_time = Vec::from_iter(header.iter().map(|it| field(it).is_some_and(Field::is_time)));
    Some(Box::new(std::iter::from_fn(move || {
        rows.advance().then_some(())?;
        let text = |(column, cell)| match is_time.get(column) {
            Some(true) => Value::from(dates.settle(&rows, column, cell)),
            _ => Value::from(spreadsheet::unguard(cell)),
        };
        let is_broken = rows.exceeded_limit().is_some()
            || rows.has_open_quote()
            || rows.cells().skip(header.len()).any(|cell| !cell.is_empty());
        let fault = is_broken
            .then(|| ("fault", "the cells do not fit the header: check the row's quotes".into()));
        let cells = rows.cells().enumerate().map(text).chain(std::iter::repeat(Value::Null));
        Some((rows.line, Item::new(header.iter().map(String::as_str).zip(cells).chain(fault))))
    })))
}

/// The records of a JSON list, either bare or under the keys that the services' APIs wrap it in.
/// Also returns a warning if the wrapper shows that there are more pages.
pub(super) fn listed<'a>(text: &'a str) -> Option<(Items<'a>, Option<String>)> {
    type Object<'a> = std::collections::BTreeMap<String, &'a RawValue>;
    const TOTALS: [(&str, &str); 4] = [
        ("total", ""),
        ("pagination", "/totalItems"),
        ("pagination", "/total"),
        ("stats", "/total_links"),
    ];
    let (mut list, mut total, mut has_next) = (text.trim(), None, false);
    let records: Vec<&RawValue> = loop {
        if list.starts_with('[') {
            break serde_json::from_str(list).ok()?;
        }
        let object: Object = serde_json::from_str(list).ok()?;
        let stated = |key: &str, pointer| {
            let value: Value = serde_json::from_str(object.get(key)?.get()).ok()?;
            let text = value.pointer(pointer).filter(|it| !it.is_null())?.to_string();
            Some(text.trim_matches('"').to_owned()).filter(|it| !it.is_empty())
        };
        total = total.or_else(|| {
            TOTALS.iter().find_map(|&(key, pointer)| stated(key, pointer)?.parse::<usize>().ok())
        });
        has_next |= ["/next", "/search_after"].iter().any(|it| stated("pagination", it).is_some());
        match ["shortUrls", "data", "links"].iter().find_map(|key| object.get(*key)) {
            Some(inner) => list = inner.get(),
            None => break object.into_values().collect(),
        }
    };
    let count = records.len();
    let warning = match total.filter(|&total| total > count) {
        Some(total) => {
            Some(format!("this page holds {count} of {total} links: import the others too"))
        }
        None => has_next.then(|| {
            format!("this page holds {count} links and is not the last: import the others too")
        }),
    };
    let mut lines = Lines::new(text);
    let mut records: Vec<_> = records.into_iter().map(RawValue::get).collect();
    records.sort_by_key(|record| record.as_ptr());
    let items = records.into_iter().map(move |record| {
        let object: serde_json::Map<_, _> = serde_json::from_str(record).unwrap_or_default();
        (lines.of(record), Item::new(object))
    });
    Some((Box::new(items), warning))
}
