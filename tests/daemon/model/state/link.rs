//! One link through all its versions.

use super::{Click, Fields, Patch, Place};

pub type LinkId = usize;

/// An erased link has nothing.
#[derive(Default)]
pub struct Link {
    pub versions: Vec<Version>,
    pub counters: Counters,
    pub clicks: Vec<Click>,
}

#[derive(Debug, Clone)]
pub struct Version {
    pub step: usize,
    pub place: Place,
    /// For a deletion, what was deleted.
    pub fields: Fields,
    pub is_deletion: bool,
    pub is_reset: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub consumed: u64,
    pub rotation: u64,
}

impl Counters {
    /// Reads those of a link as hopd takes or shows it.
    pub fn of(link: &Patch) -> Self {
        let count = |name| link.get(name).and_then(|it| it.as_u64()).unwrap_or(0);
        Self { consumed: count("consumed"), rotation: count("rotation") }
    }

    /// No import lowers a counter.
    pub fn raise_to(&mut self, other: Self) {
        self.consumed = self.consumed.max(other.consumed);
        self.rotation = self.rotation.max(other.rotation);
    }
}

impl Link {
    pub fn live(&self) -> Option<&Version> {
        self.versions.last().filter(|it| !it.is_deletion)
    }

    /// An edit that changes nothing makes no version.
    pub fn write(&mut self, step: usize, place: Place, fields: Fields) {
        if self.live().is_none_or(|old| (old.place, &old.fields) != (place, &fields)) {
            self.versions.push(Version {
                step,
                place,
                fields,
                is_deletion: false,
                is_reset: false,
            });
        }
    }

    /// Puts an earlier state back. A link that is spent keeps its limit, and so stays spent.
    pub fn put_back(&mut self, step: usize, place: Place, mut fields: Fields) {
        let consumed = self.counters.consumed;
        if let Some(newest) = self.versions.last()
            && newest.fields.is_spent_by(consumed)
            && !fields.is_spent_by(consumed)
        {
            fields.set("max_clicks", newest.fields.get("max_clicks"));
        }
        self.write(step, place, fields);
    }

    pub fn delete(&mut self, step: usize) {
        let old = self.live().unwrap().clone();
        self.versions.push(Version { step, is_deletion: true, is_reset: false, ..old });
    }

    pub fn reset(&mut self, step: usize) {
        self.counters.consumed = 0;
        self.note_counters(step);
    }

    /// Setting a counter makes a version, which cannot be undone.
    pub fn note_counters(&mut self, step: usize) {
        self.versions.push(Version { step, is_reset: true, ..self.live().unwrap().clone() });
    }
}
