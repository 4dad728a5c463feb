//! `3/1/2028` could be in March or in January. Another date in its column, such as `12/31/2027`, says which.

use std::{borrow::Cow, collections::HashMap};

use super::rows::Rows;

const MONTHS: u8 = 12;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    DayFirst,
    MonthFirst,
}

/// The order of each column, which is looked for only once one of its dates needs it.
pub(super) struct DateOrders {
    header_line: usize,
    by_column: HashMap<usize, Option<Order>>,
}

impl DateOrders {
    pub fn below(header: &Rows) -> Self {
        Self { header_line: header.line, by_column: HashMap::new() }
    }

    /// Writes a date with its year first, if only its column tells its order. Other text stays as it is.
    pub fn settle<'a>(&mut self, rows: &Rows, column: usize, cell: &'a str) -> Cow<'a, str> {
        let Some((first, second, rest)) = split(cell).filter(|it| it.0.max(it.1) <= MONTHS) else {
            return cell.into();
        };
        let look = || order_of(Rows::new(rows.text, rows.delimiter), self.header_line, column);
        let (month, day) = match self.by_column.entry(column).or_insert_with(look) {
            Some(Order::DayFirst) => (second, first),
            Some(Order::MonthFirst) => (first, second),
            None => return cell.into(),
        };
        let (year, time) = rest.split_at(4);
        format!("{year}-{month:02}-{day:02}{time}").into()
    }
}

/// `None` if no date of the column shows an order, or if they disagree.
fn order_of(mut rows: Rows, header_line: usize, column: usize) -> Option<Order> {
    let mut found = None;
    while rows.advance() && rows.exceeded_limit().is_none() {
        let order = match rows.cells().nth(column).and_then(split) {
            _ if rows.line <= header_line => continue,
            Some((first, ..)) if first > MONTHS => Order::DayFirst,
            Some((_, second, _)) if second > MONTHS => Order::MonthFirst,
            _ => continue,
        };
        (*found.get_or_insert(order) == order).then_some(())?;
    }
    found
}

/// The two numbers that a date starts with, and the rest, which starts with the year.
fn split(cell: &str) -> Option<(u8, u8, &str)> {
    let mut parts = cell.splitn(3, ['/', '-']);
    let (first, second) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let has_year = |it: &&str| it.bytes().take_while(u8::is_ascii_digit).count() == 4;
    Some((first, second, parts.next().filter(has_year)?))
}
