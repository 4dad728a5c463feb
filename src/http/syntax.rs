//! Pieces of syntax that every version of HTTP shares (RFC 9110, section 5).

use super::RequestError;

/// Which bytes may be in a token, leaving out the capital letters.
static LOWER_CASE_TOKEN: [bool; 256] = {
    let allowed = b"abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~";
    let (mut table, mut at) = ([false; 256], 0);
    while at < allowed.len() {
        table[allowed[at] as usize] = true;
        at += 1;
    }
    table
};

/// Whether `text` can be a method or a header's name.
pub fn is_token(text: &[u8]) -> bool {
    is_lower_case_token(&text.to_ascii_lowercase())
}

#[inline(always)]
pub fn is_lower_case_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|&byte| LOWER_CASE_TOKEN[usize::from(byte)])
}

/// Whether `value` has a byte that no header's value may have.
#[inline(always)]
pub fn has_control_byte(value: &[u8]) -> bool {
    // A fold has no early exit, which lets the compiler test many bytes at once.
    value.iter().fold(false, |found, &byte| found | (byte.is_ascii_control() & (byte != b'\t')))
}

/// Parses digits, with no sign or white space. On overflow the result saturates, and so exceeds any
/// limit.
pub fn number(digits: &[u8], radix: u32) -> Result<usize, RequestError> {
    let value = digits.iter().try_fold(0usize, |value, &byte| {
        let digit = char::from(byte).to_digit(radix)?;
        Some(value.saturating_mul(radix as usize).saturating_add(digit as usize))
    });
    value.filter(|_| !digits.is_empty()).ok_or(RequestError::Malformed)
}
