//! A file that whole lines are appended to, such as the click log or the access log.

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use tracing::warn;

pub struct LogFile {
    /// What it is called in warnings.
    name: &'static str,
    path: PathBuf,
    file: File,
    is_failing: bool,
}

impl LogFile {
    /// The path `-` means standard output.
    pub fn open(name: &'static str, path: PathBuf) -> anyhow::Result<Self> {
        let file = open(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { name, path, file, is_failing: false })
    }

    pub fn reopen(&mut self) {
        match open(&self.path) {
            Ok(file) => self.file = file,
            Err(error) => {
                warn!(file = %self.path.display(), "cannot reopen the {}: {error}", self.name)
            }
        }
    }

    /// Returns how many of the lines were lost.
    pub fn append(&mut self, parts: &[&[u8]]) -> u64 {
        if parts.iter().all(|it| it.is_empty()) {
            return 0;
        }
        let end = self.file.seek(io::SeekFrom::End(0));
        let written = parts.iter().try_for_each(|it| self.file.write_all(it));
        let was_failing = std::mem::replace(&mut self.is_failing, written.is_err());
        let Err(error) = written else { return 0 };
        if !was_failing {
            warn!(file = %self.path.display(), "cannot write the {}: {error}", self.name);
        }
        // Truncate the partial write, since half a line would corrupt the next line too.
        _ = end.and_then(|end| self.file.set_len(end));
        parts.iter().map(|it| lines_in(it)).sum()
    }
}

pub fn lines_in(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        Ok(rustix::io::dup(io::stdout())?.into())
    } else {
        File::options().append(true).create(true).mode(0o640).open(path)
    }
}
