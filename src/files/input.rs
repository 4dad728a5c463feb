//! Reading the files that an operator names, within limits.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek},
    path::Path,
};

use bytesize::ByteSize;

use super::{dialects::ReadOptions, limits::FileLimits};
use crate::link::Invalid;

const CHUNK_BYTES: u64 = 256 << 10;
const MAX_SMALL_BYTES: u64 = 16 << 20;
const MAX_LARGE_BYTES: u64 = 1 << 30;

/// A pipe or a device could block its reader for ever, and cannot be read twice.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if std::fs::metadata(path)?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// Reads a link file. One that exceeds a limit fails with [`ErrorKind::InvalidData`].
pub fn read_links(mut file: File, options: ReadOptions) -> io::Result<Vec<u8>> {
    let (metadata, mut bytes) = (file.metadata()?, Vec::new());
    // Unlike a pipe, a regular file can be read twice. A first pass checks the limits, so that a
    // bad file is refused without being held in memory.
    if metadata.is_file() {
        FileLimits::new(options).check_size(metadata.len()).map_err(invalid_data)?;
        let start = file.stream_position()?;
        check(&file, options, |_| {})?;
        file.seek(io::SeekFrom::Start(start))?;
        bytes.try_reserve_exact(metadata.len() as usize)?;
        file.take(options.max_bytes as u64).read_to_end(&mut bytes)?;
    } else {
        check(&file, options, |chunk| bytes.extend_from_slice(chunk))?;
    }
    Ok(bytes)
}

fn check(file: &File, options: ReadOptions, mut keep: impl FnMut(&[u8])) -> io::Result<()> {
    let (mut limits, mut chunk) = (FileLimits::new(options), Vec::new());
    while file.take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        limits.check(&chunk).map_err(invalid_data)?;
        keep(&chunk);
        chunk.clear();
    }
    Ok(())
}

/// Applies the limits of [`read_links`] to a file that is already in memory.
pub fn check_links(bytes: &[u8], options: ReadOptions) -> Result<(), Invalid> {
    let mut limits = FileLimits::new(options);
    bytes.chunks(CHUNK_BYTES as usize).try_for_each(|chunk| limits.check(chunk))
}

/// Reads a small file, such as a config file, a page or a secret.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(File::open(path)?, MAX_SMALL_BYTES)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(read_small(path)?.as_slice())
}

/// Reads a file that may be large, such as a GeoIP database or a list of expected answers.
pub fn read_large(file: File) -> io::Result<Vec<u8>> {
    read_at_most(file, MAX_LARGE_BYTES)
}

fn read_at_most(file: File, max: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.metadata()?.len() > max || file.take(max + 1).read_to_end(&mut bytes)? as u64 > max {
        return Err(invalid_data(Invalid(format!("it is larger than {}", ByteSize(max)))));
    }
    Ok(bytes)
}

pub(super) fn invalid_data(Invalid(why): Invalid) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
