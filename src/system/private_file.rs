//! Files in the state directory, which only the daemon's user may read.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

/// Creates or replaces the file. A crash leaves either the old contents or the new, never a part.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    create_directory(path.parent().unwrap_or(path))?;
    let unfinished = path.with_extension(format!("{}.unfinished", std::process::id()));
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    file.write_all(bytes)
        .and_then(|()| file.sync_data())
        .and_then(|()| fs::rename(&unfinished, path))
        .inspect_err(|_| _ = fs::remove_file(&unfinished))
}

/// Also creates its parents. It may exist already.
pub fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
