//! A file of links that the operator has named, with its settings.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Entry, Problem, build_table,
    dialects::{Bundle, ReadOptions},
    gather::{Cache, gather},
};
use crate::{
    link::Matching,
    table::{FileName, FileTable, Placement},
};

/// Opens a single file, and so decides whether it may be a pipe.
pub type Open = fn(&Path) -> io::Result<File>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkFile {
    pub path: PathBuf,
    pub options: ReadOptions,
    pub matching: Matching,
    pub placement: Placement,
}

/// Symlinks are not resolved, since a deployment may swap them.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

impl LinkFile {
    pub fn read(&self, open: Open, cache: &mut Cache) -> io::Result<Vec<u8>> {
        gather(&self.path, self.options, open, cache)
    }

    /// As [`build_table`], for what [`read`](Self::read) has returned.
    pub fn build(
        &self,
        bytes: &io::Result<Vec<u8>>,
        observe: &mut dyn FnMut(usize, &Entry),
    ) -> (Option<FileTable>, Vec<Problem>) {
        let bytes = match bytes {
            Ok(bytes) => bytes,
            Err(error) => {
                return (None, vec![Problem::of_file(format!("cannot be read: {error}"))]);
            }
        };
        let (mut table, problems) = build_table(bytes, self.options, self.matching, observe);
        if let Some(table) = &mut table {
            (table.name, table.digest) = (FileName::of(&self.path), self.digest(bytes));
            table.place(self.placement.clone());
        }
        (table, problems)
    }

    /// It leaves out where the files are, which may differ between replicas.
    fn digest(&self, bytes: &[u8]) -> [u8; 32] {
        let Self {
            options: ReadOptions { format, default_status, map_key, map_forwards_query, .. },
            matching,
            placement,
            ..
        } = self;
        let mut digest = Sha256::new();
        digest.update(format!(
            "{:?}",
            (format, default_status, map_key, map_forwards_query, matching, placement)
        ));
        let bundle = Bundle::from_bytes(bytes)
            .and_then(|it| Bundle { root: String::new(), ..it }.to_bytes().ok());
        digest.chain_update(bundle.as_deref().unwrap_or(bytes)).finalize().into()
    }
}
