//! The cookie that keeps a visitor on one arm of a sticky split.
//!
//! Its value is the arm's number and nothing else, so it cannot tell visitors apart. Each link has
//! its own name for it. A cookie's `Path` could not do that, since a link has many spellings.

use std::io::Write;

use super::Route;
use crate::link::{Scheme, Visit, cookie};

const MAX_AGE_SECONDS: u32 = 90 * 24 * 3600;

fn name(key: &[u8]) -> [u8; 13] {
    let mut name = [0; 13];
    _ = write!(&mut name[..], "hopd_{:08x}", crc32fast::hash(key));
    name
}

/// The index of the arm that the visitor was given before.
pub(super) fn arm_of(visit: &Visit, key: &[u8]) -> Option<u8> {
    let value = cookie(visit.visitor.header("cookie"), &name(key))?;
    str::from_utf8(value).ok()?.parse::<u8>().ok()?.checked_sub(1)
}

/// Sets the cookie in the visit's answer.
pub fn remember(arm: Route, visit: &Visit, key: &[u8]) {
    let Some(added) = visit.added else { return };
    let (number, mut value) = (u32::from(arm.index) + 1, added.cookie_mut());
    let secure = if visit.scheme == Scheme::Https { "; Secure" } else { "" };
    value.clear();
    value.extend(name(key));
    _ = write!(
        value,
        "={number}; Max-Age={MAX_AGE_SECONDS}; Path=/; HttpOnly; SameSite=Lax{secure}"
    );
}
