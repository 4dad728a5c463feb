//! The records in the state directory: `acme/AUTHORITY/NAME.json`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use tracing::warn;

use super::record::{Record, Records};
use crate::{link::Moment, system::private_file};

pub struct StateFiles {
    /// The directory of the present authority.
    path: PathBuf,
}

impl StateFiles {
    pub fn open(state_dir: Option<&Path>, authority: &str) -> anyhow::Result<(Self, Records)> {
        let root = state_dir.context("--acme-email needs --state-dir")?.join("acme");
        let path = root.join(file_name(authority.trim_start_matches("https://")));
        let (mut records, now) = (Records::default(), Moment::now());
        for directory in list(&root)?.into_iter().filter(|it| it.is_dir()) {
            for file in list(&directory)? {
                let Some(record) = read(&file)? else { continue };
                if directory == path {
                    records.by_name.insert(record.name.clone(), record);
                } else if record.is_obsolete(now) {
                    _ = fs::remove_file(file);
                } else {
                    records.former.push(record);
                }
            }
        }
        records.former.sort_by_key(|it| it.certificate().map(|it| it.valid_from));
        Ok((Self { path }, records))
    }

    pub(super) fn write(&self, record: &Record) -> anyhow::Result<()> {
        private_file::replace(&self.path_of(&record.name), &serde_json::to_vec_pretty(record)?)
            .with_context(|| format!("cannot write to {}", self.path.display()))
    }

    /// A file that cannot be removed is found to be obsolete again after the next start.
    pub(super) fn remove(&self, name: &str) {
        _ = fs::remove_file(self.path_of(name));
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(file_name(name) + ".json")
    }
}

/// `text` is ASCII. If it is too long for a file's name, it is cut, and a checksum keeps it distinct.
fn file_name(text: &str) -> String {
    const LONGEST: usize = 200;
    let name = text.replace(['/', ':'], "_");
    if name.len() > LONGEST {
        format!("{name:.LONGEST$}-{:08x}", crc32fast::hash(text.as_bytes()))
    } else {
        name
    }
}

fn list(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let paths = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|it| it.map(|entry| Ok(entry?.path())).collect()),
    };
    paths.with_context(|| format!("cannot read {}", directory.display()))
}

/// A file that cannot be read is an error, since going on would order all its names again. One
/// that is damaged will not get better, so it is left to be replaced.
fn read(file: &Path) -> anyhow::Result<Option<Record>> {
    if file.extension().is_none_or(|it| it != "json") {
        return Ok(None);
    }
    let json = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let record = Record::parse(&json);
    if record.is_none() {
        warn!(file = %file.display(), "this file is damaged, and will be replaced");
    }
    Ok(record)
}
