//! A tally as it is stored: a zero byte, and then [`Packed`] in postcard's encoding.

use serde::{Deserialize, Serialize};

use super::{
    Counts, Dimension, Quarter, Tally,
    tally::{Change, Unnamed, ValueCount},
};

/// The form of hopd 0.2 starts with its number of quarters, which is never zero.
const FIRST_BYTE: u8 = 0;

#[derive(Serialize, Deserialize)]
struct Packed<'a> {
    quarters: Vec<(Quarter, Counts)>,
    unnamed: Vec<(Dimension, Unnamed)>,
    #[serde(borrow)]
    values: Vec<(Dimension, &'a str, ValueCount)>,
}

impl<'a> Packed<'a> {
    fn read(bytes: &'a [u8]) -> postcard::Result<Self> {
        match bytes {
            [FIRST_BYTE, rest @ ..] => postcard::from_bytes(rest),
            _ => Self::read_version_0_2(bytes),
        }
    }

    /// hopd 0.2 kept dropped values under the name `(other)`. Any one value may have had them all.
    fn read_version_0_2(bytes: &'a [u8]) -> postcard::Result<Self> {
        let (quarters, values): (_, Vec<(_, &str, i64, i64)>) = postcard::from_bytes(bytes)?;
        let mut packed = Self { quarters, unnamed: Vec::new(), values: Vec::new() };
        for (dimension, value, clicks, bots) in values {
            if value == "(other)" {
                let margin = clicks.max(bots);
                packed.unnamed.push((dimension, Unnamed { clicks, bots, margin }));
            } else {
                packed.values.push((dimension, value, ValueCount { clicks, bots, discount: 0 }));
            }
        }
        Ok(packed)
    }
}

impl Tally {
    pub(super) fn pack(&self) -> Vec<u8> {
        let packed = Packed {
            quarters: self.quarters.iter().map(|(&quarter, &it)| (quarter, it)).collect(),
            unnamed: self.unnamed.iter().map(|(&dimension, &it)| (dimension, it)).collect(),
            values: self.all_values().collect(),
        };
        postcard::to_extend(&packed, vec![FIRST_BYTE]).expect("a Vec takes any length")
    }

    /// Only the `wanted` dimensions are added.
    pub(super) fn add_packed(
        &mut self,
        bytes: &[u8],
        change: Change,
        wanted: impl Fn(Dimension) -> bool,
    ) {
        let Ok(Packed { quarters, unnamed, values }) = Packed::read(bytes) else {
            return tracing::warn!("a damaged rollup is skipped");
        };
        for (quarter, counts) in quarters {
            self.add_to_quarter(quarter, change.apply(counts));
        }
        for (dimension, unnamed) in unnamed.into_iter().filter(|it| wanted(it.0)) {
            self.add_unnamed(dimension, unnamed, change);
        }
        for (dimension, value, count) in values.into_iter().filter(|it| wanted(it.0)) {
            self.add_to_value(dimension, value, count, change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_forms_do_not_change() {
        let quarters = [1, 2, 8, 6, 4, 2, 0];
        let old = [&quarters[..], &[2, 9, 1, b'A', 2, 0, 9, 7], b"(other)", &[6, 2]].concat();
        let mut tally = Tally::default();
        tally.add_packed(&old, Change::Add, |_| true);
        assert_eq!(
            tally.total(),
            Counts { clicks: 4, bots: 3, refused: 2, visitors: 1, wider_visitors: 0 }
        );
        let new = [&[0][..], &quarters, &[1, 9, 6, 2, 6], &[1, 9, 1, b'A', 2, 0, 0]].concat();
        assert_eq!(tally.pack(), new);
    }
}
