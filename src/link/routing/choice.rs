//! Which of a link's targets served a visitor, and how a click records that.

use std::fmt;

/// Which of a link's targets served.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Own,
    Rule(Route),
    Arm(Route),
    Fallback,
    Expired,
}

/// A rule, or an arm of a split.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// Counts from zero, in the order written.
    pub index: u8,
    pub mark: Mark,
}

impl Route {
    /// For a schema that has ids of its own for rules and arms.
    pub fn at(index: usize) -> Self {
        Self { index: index as u8, mark: Mark::default() }
    }
}

/// A checksum of a rule's conditions, or of an arm's target. Unlike its number, that stays
/// the same when others are added, moved or removed. Marks are stored, so their making cannot change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark(pub [u8; 4]);

impl Mark {
    /// `twins` is how many earlier rules or arms have the same identity.
    pub(super) fn of(twins: u8, identity: &[u8]) -> Self {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&[twins]);
        checksum.update(identity);
        Self(checksum.finalize().to_be_bytes())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:08x}", u32::from_be_bytes(self.0))
    }
}

impl Choice {
    /// Its kind and its index, without the mark.
    pub fn to_bytes(self) -> [u8; 2] {
        match self {
            Self::Own => [0, 0],
            Self::Rule(route) => [1, route.index],
            Self::Arm(route) => [2, route.index],
            Self::Fallback => [3, 0],
            Self::Expired => [4, 0],
        }
    }

    pub fn from_bytes(bytes: [u8; 2], mark: Mark) -> Self {
        match bytes {
            [1, index] => Self::Rule(Route { index, mark }),
            [2, index] => Self::Arm(Route { index, mark }),
            [3, _] => Self::Fallback,
            [4, _] => Self::Expired,
            _ => Self::Own,
        }
    }

    pub fn mark(self) -> Option<Mark> {
        match self {
            Self::Rule(route) | Self::Arm(route) => Some(route.mark),
            _ => None,
        }
    }

    /// The name used in clicks and by `hopd explain`, counting from one. The link's own target has
    /// no name.
    pub fn name(self) -> Option<String> {
        match self {
            Self::Own => None,
            Self::Rule(route) => Some(format!("rule {}", u32::from(route.index) + 1)),
            Self::Arm(route) => Some(format!("arm {}", u32::from(route.index) + 1)),
            Self::Fallback => Some("fallback".into()),
            Self::Expired => Some("expired".into()),
        }
    }

    /// The name with any mark, as the spool and the rollups hold it: `rule 2#1a2b3c4d`.
    pub fn recorded(self) -> Option<String> {
        let name = self.name()?;
        Some(match self.mark() {
            Some(mark) => format!("{name}#{mark}"),
            None => name,
        })
    }

    /// Splits what was [recorded](Self::recorded) into its name and its mark. hopd 0.2 recorded no marks.
    pub fn name_and_mark(recorded: &str) -> (&str, Option<&str>) {
        recorded.split_once('#').map_or((recorded, None), |(name, mark)| (name, Some(mark)))
    }

    /// Reads what was [recorded](Self::recorded) for a rule or an arm. If that has no mark, neither
    /// has the second value.
    pub fn of_route(recorded: &str) -> Option<(Self, Option<Mark>)> {
        let (name, mark) = Self::name_and_mark(recorded);
        let mark = mark.and_then(|it| u32::from_str_radix(it, 16).ok());
        let mark = mark.map(|it| Mark(it.to_be_bytes()));
        let (kind, number) = name.split_once(' ')?;
        let index = number.parse::<u8>().ok()?.checked_sub(1)?;
        let route = Route { index, mark: mark.unwrap_or_default() };
        match kind {
            "rule" => Some((Self::Rule(route), mark)),
            "arm" => Some((Self::Arm(route), mark)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_form_does_not_change() {
        let mark = Mark::of(b'1', b"23456789");
        let choice = Choice::Rule(Route { index: 1, mark });
        assert_eq!(choice.recorded().unwrap(), "rule 2#cbf43926");
        assert_eq!(Choice::of_route("rule 2#cbf43926"), Some((choice, Some(mark))));
        assert_eq!(Choice::of_route("arm 3"), Some((Choice::Arm(Route::at(2)), None)));
        assert_eq!(Choice::of_route("fallback"), None);
    }
}
