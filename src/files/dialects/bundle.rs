//! Several files that are served as one: a tree of `.htaccess` files, or a configuration with the
//! files that it includes. A bundle is passed around as bytes, like any single file.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

/// No text file starts with this.
const MAGIC: &[u8] = b"\0hopd bundle 1\0";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Bundle {
    /// What the other paths are relative to.
    pub root: String,
    pub parts: Vec<Part>,
    /// All the directories of a tree, with each parent before its children.
    pub directories: Vec<String>,
    /// For the argument of each `include`, the indexes of the parts that it names.
    pub includes: BTreeMap<String, Vec<u32>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    /// Empty for a file that is served on its own.
    pub path: String,
    /// Or else why it cannot be read.
    pub text: Result<String, String>,
}

impl Part {
    /// Servers read these files as bytes, so a comment may be in any encoding.
    pub fn new(path: String, bytes: &[u8]) -> Self {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        Self {
            path,
            text: if text.contains('\0') { Err(super::NOT_UTF8.into()) } else { Ok(text.into()) },
        }
    }

    /// The name for an entry of this part, which tells it from those of the other parts.
    pub(super) fn qualify(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}: {name}", self.path) }
    }
}

impl Bundle {
    pub fn is_in(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// `None` if the bytes are a single file.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok()
    }

    pub(super) fn of_one(bytes: &[u8]) -> Self {
        Self { parts: vec![Part::new(String::new(), bytes)], ..Self::default() }
    }

    pub fn to_bytes(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_extend(self, MAGIC.to_vec())
    }

    /// Where each part is. Empty for a file that is served on its own.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.parts.iter().map_while(|it| self.path_of(it)).collect()
    }

    pub(super) fn path_of(&self, part: &Part) -> Option<PathBuf> {
        (!part.path.is_empty()).then(|| self.locate(&part.path))
    }

    pub fn locate(&self, path: &str) -> PathBuf {
        PathBuf::from(&self.root).join(path)
    }
}
