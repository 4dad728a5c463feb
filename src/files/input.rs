//! Reading the files that an operator names, within limits.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek},
    path::Path,
};

use bytesize::ByteSize;

use super::{dialects::ReadOptions, limits::FileLimits};
use crate::link::Invalid;

const PIECE_BYTES: u64 = 256 << 10;
const MAX_SMALL_BYTES: u64 = 16 << 20;
const MAX_LARGE_BYTES: u64 = 1 << 30;

/// A file that breaks a limit fails with [`ErrorKind::InvalidData`].
pub fn read_links(mut file: File, options: ReadOptions) -> io::Result<Vec<u8>> {
    let (metadata, mut bytes) = (file.metadata()?, Vec::new());
    // Unlike a pipe it can be read twice, and so be refused before any of it is held.
    if metadata.is_file() {
        FileLimits::new(options).check_size(metadata.len()).map_err(refusal)?;
        let start = file.stream_position()?;
        check(&file, options, |_| {})?;
        file.seek(io::SeekFrom::Start(start))?;
        bytes.try_reserve_exact(metadata.len() as usize)?;
        file.take(options.max_bytes as u64).read_to_end(&mut bytes)?;
    } else {
        check(&file, options, |piece| bytes.extend_from_slice(piece))?;
    }
    Ok(bytes)
}

fn check(file: &File, options: ReadOptions, mut keep: impl FnMut(&[u8])) -> io::Result<()> {
    let (mut limits, mut piece) = (FileLimits::new(options), Vec::new());
    while file.take(PIECE_BYTES).read_to_end(&mut piece)? > 0 {
        limits.check(&piece).map_err(refusal)?;
        keep(&piece);
        piece.clear();
    }
    Ok(())
}

/// Settings, a page or a secret.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(File::open(path)?, MAX_SMALL_BYTES)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(read_small(path)?.as_slice())
}

/// A database of places, or a list of expected answers.
pub fn read_large(file: File) -> io::Result<Vec<u8>> {
    read_at_most(file, MAX_LARGE_BYTES)
}

fn read_at_most(file: File, max: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.metadata()?.len() > max || file.take(max + 1).read_to_end(&mut bytes)? as u64 > max {
        return Err(refusal(Invalid(format!("it is larger than {}", ByteSize(max)))));
    }
    Ok(bytes)
}

fn refusal(Invalid(why): Invalid) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
