//! Finds the files of redirects that a `vercel.json` names.

use std::{fs, io, path::Path};

use glob::Pattern;

use super::{Gatherer, cache::Role};
use crate::files::dialects::{Format, bulk_path_in};

impl Gatherer<'_> {
    /// The setting names a file or a directory of them, and starts at the directory of `vercel.json`.
    pub(super) fn read_bulk_redirects(&mut self) -> io::Result<()> {
        let settings = self.bundle.parts.first().and_then(|it| it.text.as_deref().ok());
        let Some(setting) = settings.and_then(bulk_path_in) else { return Ok(()) };
        let path = Path::new(setting.trim_start_matches('/'));
        let (directory, mut names) = (self.locate(path), Vec::new());
        if directory.is_dir() {
            let all = Pattern::new("*").map_err(io::Error::other)?;
            self.note_read(directory.clone(), Role::IncludeDirectory(vec![all]), None);
            for entry in fs::read_dir(directory)? {
                self.count(1)?;
                let entry = entry?;
                let format = Format::of(&entry.path());
                if matches!(format, Some(Format::Csv | Format::Json | Format::Jsonl))
                    && !entry.file_name().as_encoded_bytes().starts_with(b".")
                {
                    names.push(path.join(entry.file_name()));
                }
            }
            names.sort_unstable();
        } else {
            names.push(path.to_owned());
        }
        let first = self.bundle.parts.len() as u32;
        self.bundle.includes.insert(setting.clone(), (first..).take(names.len()).collect());
        names.iter().try_for_each(|it| self.add(it.to_string_lossy().into_owned()))
    }
}
