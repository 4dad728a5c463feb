//! Argon2id password hashes. Hashing and verifying are slow by design, so neither may run on a
//! worker or on the backend thread.

use argon2::{
    ARGON2ID_IDENT, Algorithm, Argon2, Params, Version,
    password_hash::{PasswordHasher, PasswordVerifier, phc},
};

use super::Invalid;

pub const MAX_PASSWORD_BYTES: usize = 4096;
/// A hash carries its own cost parameters, so these limits bound the memory and time that verifying
/// a stored hash can take.
const MAX_MEMORY_KIB: u32 = 256 << 10;
const MAX_PASSES: u32 = 16;
/// The memory of the hashes that hopd makes, and the most that an ordinary one has.
const ORDINARY_MEMORY_KIB: u32 = 64 << 10;
/// How many passes over that much memory an ordinary hash may cost.
const ORDINARY_PASSES: u32 = 4;

/// A hash in the PHC string format. It never appears in error messages or debug output.
#[derive(Clone, PartialEq, Eq, serde::Serialize)]
pub struct PasswordHash(String);

impl PasswordHash {
    /// A placeholder for a hash that exists but was not read from the database. No password matches
    /// it.
    pub fn withheld() -> Self {
        Self(String::new())
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let hash = phc::PasswordHash::new(text)
            .ok()
            .filter(|it| it.algorithm == ARGON2ID_IDENT && it.hash.is_some());
        match hash.and_then(|hash| Params::try_from(&hash).ok()) {
            Some(params) if params.m_cost() <= MAX_MEMORY_KIB && params.t_cost() <= MAX_PASSES => {
                Ok(Self(text.to_owned()))
            }
            Some(_) => Err(Invalid("asks for more than 256 MiB or 16 passes".into())),
            None => Err(Invalid(
                "is not an Argon2id hash; setting a password on the link makes one".into(),
            )),
        }
    }

    pub fn of(password: &str) -> Result<Self, Invalid> {
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            return Err(Invalid(format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes")));
        }
        let failed =
            |error: &dyn std::fmt::Display| Invalid(format!("cannot hash the password: {error}"));
        let params =
            Params::new(ORDINARY_MEMORY_KIB, 3, 2, None).map_err(|error| failed(&error))?;
        let hash = Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password(password.as_bytes());
        Ok(Self(hash.map_err(|error| failed(&error))?.to_string()))
    }

    /// Whether verifying takes much more memory or time than with a hash that hopd made.
    pub fn is_costly(&self) -> bool {
        let params = phc::PasswordHash::new(&self.0).ok().and_then(|it| Params::try_from(&it).ok());
        params.is_some_and(|it| {
            it.m_cost() > ORDINARY_MEMORY_KIB
                || it.m_cost() * it.t_cost() > ORDINARY_MEMORY_KIB * ORDINARY_PASSES
        })
    }

    pub fn verifies(&self, password: &[u8]) -> bool {
        phc::PasswordHash::new(&self.0)
            .is_ok_and(|hash| Argon2::default().verify_password(password, &hash).is_ok())
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_implementations_hash_verifies() {
        let text = "$argon2id$v=19$m=65536,t=3,p=2$AAECAwQFBgcICQoLDA0ODw$qEYsfAvt6iCKTszYJBI7lbY/fCc1YfQgxh3e4dxvCi8";
        let hash = PasswordHash::parse(text).unwrap();
        assert!(hash.verifies(b"open-sesame-123") && !hash.verifies(b"open-sesame-124"));
        assert!(PasswordHash::parse(&text.replace("65536", "9999999")).is_err());
    }
}
