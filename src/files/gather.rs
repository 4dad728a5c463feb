//! Reads what `--links` names: one file, a tree of `.htaccess` files, or nginx's configuration with
//! the files that it includes.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::Path,
};

use walkdir::WalkDir;

use super::{
    dialects::{Bundle, Format, Part, ReadOptions, includes_in},
    input,
    limits::FileLimits,
};

/// The most files and directories in a tree or a configuration.
const MAX_PATHS: usize = 1_000_000;

/// `open` opens a single file, and so decides whether it may be a pipe.
pub fn gather(
    path: &Path,
    options: ReadOptions,
    open: fn(&Path) -> io::Result<File>,
) -> io::Result<Vec<u8>> {
    let root = |it: &Path| it.to_string_lossy().into_owned();
    let mut gatherer = Gatherer { bundle: Bundle::default(), options, bytes: 0, paths: 0 };
    if options.format == Format::Apache && path.is_dir() {
        gatherer.bundle.root = root(path);
        gatherer.read_tree(path)?;
    } else {
        let bytes = input::read_links(open(path)?, options)?;
        if options.format != Format::NginxConf {
            return Ok(bytes);
        }
        gatherer.bundle.root = path.parent().map(root).unwrap_or_default();
        gatherer
            .bundle
            .parts
            .push(Part::new(root(path.file_name().unwrap_or_default().as_ref()), &bytes));
        gatherer.read_includes()?;
        if gatherer.bundle.includes.is_empty() {
            return Ok(bytes);
        }
    }
    gatherer.bundle.to_bytes().map_err(io::Error::other)
}

struct Gatherer {
    bundle: Bundle,
    options: ReadOptions,
    bytes: u64,
    paths: usize,
}

impl Gatherer {
    /// Hidden directories, such as `.git`, are not part of the site.
    fn read_tree(&mut self, root: &Path) -> io::Result<()> {
        fs::read_dir(root)?;
        let is_served = |it: &walkdir::DirEntry| {
            it.depth() == 0
                || it.file_name() == ".well-known"
                || !it.file_name().as_encoded_bytes().starts_with(b".")
        };
        let walk = WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_served);
        // What cannot be listed is a broken symlink, a loop, or a directory whose own file then fails.
        for entry in walk.flatten() {
            self.count()?;
            let Some(name) = entry
                .path()
                .strip_prefix(root)
                .ok()
                .and_then(Path::to_str)
                .filter(|_| entry.file_type().is_dir())
            else {
                continue;
            };
            self.bundle.directories.push(name.to_owned());
            let file = Path::new(name).join(".htaccess");
            if !fs::symlink_metadata(root.join(&file))
                .is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
            {
                self.add(file.to_string_lossy().into_owned())?;
            }
        }
        Ok(())
    }

    /// As in nginx, a relative path starts at the directory of the first file.
    fn read_includes(&mut self) -> io::Result<()> {
        let (mut indexes, mut next) = (HashMap::<String, u32>::new(), 0);
        while let Some(part) = self.bundle.parts.get(next) {
            next += 1;
            for argument in part.text.as_deref().map(includes_in).unwrap_or_default() {
                if self.bundle.includes.contains_key(&argument) {
                    continue;
                }
                let mut included = Vec::new();
                for path in self.expand(&argument) {
                    self.count()?;
                    let index =
                        *indexes.entry(path.clone()).or_insert(self.bundle.parts.len() as u32);
                    if index as usize == self.bundle.parts.len() {
                        self.add(path)?;
                    }
                    included.push(index);
                }
                self.bundle.directories.extend(
                    Path::new(&argument).parent().and_then(Path::to_str).map(str::to_owned),
                );
                self.bundle.includes.insert(argument, included);
            }
        }
        Ok(())
    }

    fn expand(&self, argument: &str) -> Vec<String> {
        if !argument.contains(['*', '?', '[']) {
            return vec![argument.to_owned()];
        }
        let pattern = Path::new(&glob::Pattern::escape(&self.bundle.root)).join(argument);
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found = glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten();
        let paths = found.map(|it| it.unwrap_or_else(|error| error.path().to_owned()));
        let root = Path::new(&self.bundle.root);
        paths
            .map(|it| {
                it.strip_prefix(root.strip_prefix(".").unwrap_or(root))
                    .unwrap_or(&it)
                    .to_string_lossy()
                    .into_owned()
            })
            .collect()
    }

    fn add(&mut self, path: String) -> io::Result<()> {
        let part = match input::open_regular(&self.bundle.locate(&path))
            .and_then(|file| input::read_links(file, self.options))
        {
            Ok(bytes) => Part::new(path, &bytes),
            Err(error) => Part { path, text: Err(format!("cannot be read: {error}")) },
        };
        self.bytes += part.text.as_ref().map_or(0, String::len) as u64;
        self.bundle.parts.push(part);
        FileLimits::new(self.options).check_size(self.bytes).map_err(input::invalid_data)
    }

    fn count(&mut self) -> io::Result<()> {
        self.paths += 1;
        match self.paths <= MAX_PATHS {
            true => Ok(()),
            false => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it has more than 1,000,000 files and directories",
            )),
        }
    }
}
