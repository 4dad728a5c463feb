//! Little-endian numbers and length-prefixed bytes, read in place.

/// Appends `bytes`, prefixed with their length as a `u32`.
pub fn put(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// Prefixes whatever `write` appends with its length.
pub fn put_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    put(&[], out);
    write(out);
    let len = (out.len() - start - size_of::<u32>()) as u32;
    out[start..][..size_of::<u32>()].copy_from_slice(&len.to_le_bytes());
}

/// Reads what [`put`] wrote, and advances `bytes` past it. `None` if the input is cut short.
pub fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(take_array(bytes)?);
    bytes.split_off(..len as usize)
}

pub fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Iterates over byte strings that were written one after another by [`put`].
pub fn items(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || take(&mut bytes))
}

/// Builds a checksummed section of a file: the name, the body's length, the body, and a CRC-32 of
/// all three.
pub fn seal(name: [u8; 4], body: &[u8]) -> Vec<u8> {
    let mut bytes = name.to_vec();
    put(body, &mut bytes);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Like [`unseal`], but does not verify the checksum. For bytes that have not left the process.
pub fn unseal_unchecked<'a>(name: [u8; 4], bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = bytes.strip_prefix(&name)?;
    let body = take(&mut rest)?;
    *bytes = rest.get(size_of::<u32>()..)?;
    Some(body)
}

/// Returns the next section's body and advances `bytes`, if the section has this name and its
/// checksum is right. Otherwise `bytes` is left unchanged.
pub fn unseal<'a>(name: [u8; 4], bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = bytes.strip_prefix(&name)?;
    let body = take(&mut rest)?;
    let checksum = crc32fast::hash(&bytes[..bytes.len() - rest.len()]);
    *bytes = rest.strip_prefix(&checksum.to_le_bytes())?;
    Some(body)
}
