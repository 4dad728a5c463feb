//! Finds the files that a configuration includes.

use std::{
    ffi::OsStr,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use super::{Gatherer, cache::Role};
use crate::files::dialects::{WILDCARDS, includes_in};

pub(super) fn matches(pattern: &Pattern, name: &OsStr) -> bool {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    pattern.matches_with(&name.to_string_lossy(), options)
}

/// As in nginx, `**` is `*`, and so never matches a slash. A `[` that is not closed is literal.
fn pattern_of(component: &str) -> io::Result<Pattern> {
    let mut chars = Vec::from_iter(component.chars());
    chars.dedup_by(|a, b| [*a, *b] == ['*'; 2]);
    let literal = |_| Pattern::new(&Pattern::escape(component));
    Pattern::new(&String::from_iter(chars)).or_else(literal).map_err(io::Error::other)
}

impl Gatherer<'_> {
    /// As in nginx, a relative path starts at the directory of the first file.
    pub(super) fn read_includes(&mut self) -> io::Result<()> {
        let mut next = 0;
        while let Some(part) = self.bundle.parts.get(next) {
            next += 1;
            for argument in part.text.as_deref().map(includes_in).unwrap_or_default() {
                if !self.bundle.includes.contains_key(&argument) {
                    let paths = self.expand(&argument)?;
                    self.include(argument, paths)?;
                }
            }
        }
        Ok(())
    }

    /// Reads the files that `argument` stands for, unless another has named them already.
    pub(super) fn include(&mut self, argument: String, paths: Vec<String>) -> io::Result<()> {
        let mut included = Vec::new();
        for path in paths {
            self.count(1)?;
            let index = *self.indexes.entry(path.clone()).or_insert(self.bundle.parts.len() as u32);
            if index as usize == self.bundle.parts.len() {
                self.add(path)?;
            }
            included.push(index);
        }
        self.bundle.includes.insert(argument, included);
        Ok(())
    }

    pub(super) fn expand(&mut self, argument: &str) -> io::Result<Vec<String>> {
        let fixed_len = argument.find(WILDCARDS).unwrap_or(argument.len());
        let (start, rest) =
            argument.split_at(argument[..fixed_len].rfind('/').map_or(0, |at| at + 1));
        if fixed_len == argument.len() {
            self.note_search(Path::new(start), pattern_of(rest)?);
            return Ok(vec![argument.to_owned()]);
        }
        let (mut found, mut unreadable) = (vec![PathBuf::from(start)], Vec::new());
        for component in rest.split('/').filter(|it| !it.is_empty()) {
            let pattern = pattern_of(component)?;
            for directory in std::mem::take(&mut found) {
                match self.search(&directory, &pattern, &mut found) {
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        unreadable.push(directory)
                    }
                    other => other?,
                }
            }
        }
        let mut paths = Vec::from_iter(
            found.iter().chain(&unreadable).map(|it| it.to_string_lossy().into_owned()),
        );
        paths.sort_unstable();
        Ok(paths)
    }

    /// Adds the paths in `directory` whose names match.
    fn search(
        &mut self,
        directory: &Path,
        pattern: &Pattern,
        found: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        self.count(1)?;
        let located = self.locate(directory);
        let metadata = fs::metadata(&located);
        if metadata.as_ref().map_or_else(|it| it.kind() == ErrorKind::NotFound, |it| it.is_dir()) {
            self.note_search(directory, pattern.clone());
        }
        if !metadata.is_ok_and(|it| it.is_dir()) {
            return Ok(());
        }
        let name = pattern.as_str();
        if !name.contains(WILDCARDS) {
            found.extend(fs::symlink_metadata(located.join(name)).map(|_| directory.join(name)));
            return Ok(());
        }
        for entry in fs::read_dir(located)? {
            let name = entry?.file_name();
            let is_match = matches(pattern, &name);
            self.count(is_match.into())?;
            found.extend(is_match.then(|| directory.join(name)));
        }
        Ok(())
    }

    fn note_search(&mut self, directory: &Path, pattern: Pattern) {
        let path = self.locate(directory);
        match self.cache.paths.get_mut(&path).map(|it| &mut it.role) {
            Some(Role::IncludeDirectory(patterns)) => patterns.push(pattern),
            _ => self.note_read(path, Role::IncludeDirectory(vec![pattern]), None),
        }
    }
}
