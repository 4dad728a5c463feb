//! The names of link files, by which logs can tell of an answer after the list of files has changed.

use std::{
    path::Path,
    sync::{PoisonError, RwLock},
};

/// Every name that has been served. They are few, and so are kept for the life of the process.
static NAMES: RwLock<Vec<&'static str>> = RwLock::new(Vec::new());

#[derive(Debug, Clone, Copy, Default)]
pub struct FileName {
    pub text: &'static str,
    /// Small enough for a click to carry it.
    pub number: u32,
}

impl FileName {
    pub fn of(path: &Path) -> Self {
        let (text, mut names) =
            (path.to_string_lossy(), NAMES.write().unwrap_or_else(PoisonError::into_inner));
        let at = names.iter().position(|it| *it == text).unwrap_or(names.len());
        if at == names.len() {
            names.push(text.into_owned().leak());
        }
        Self { text: names[at], number: at as u32 }
    }

    pub fn text_of(number: u32) -> Option<&'static str> {
        NAMES.read().unwrap_or_else(PoisonError::into_inner).get(number as usize).copied()
    }
}
