use std::{fs, io, path::PathBuf};

use crate::{
    formats::{Options, Problem},
    link::Matching,
    table::FileTable,
};

/// A file to serve, and how to read it.
#[derive(Debug, Clone)]
pub struct LinkFile {
    pub path: PathBuf,
    pub options: Options,
    pub matching: Matching,
}

impl LinkFile {
    pub fn load(&self) -> (Option<FileTable>, Vec<Problem>) {
        self.build(self.read())
    }

    pub(super) fn read(&self) -> io::Result<Vec<u8>> {
        // A pipe or a device could block the reader for ever, and cannot be read twice.
        if !fs::metadata(&self.path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        fs::read(&self.path)
    }

    pub(super) fn build(&self, bytes: io::Result<Vec<u8>>) -> (Option<FileTable>, Vec<Problem>) {
        match bytes {
            Ok(bytes) => FileTable::build(&bytes, self.options, self.matching),
            Err(error) => (None, vec![Problem::of_file(format!("cannot be read: {error}"))]),
        }
    }
}
