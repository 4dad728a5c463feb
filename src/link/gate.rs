//! What can stand between a visitor and a link's target.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use smallvec::SmallVec;
use uuid::Uuid;

use super::{Invalid, Moment, query};

/// Stray bits in a signature's last character are tolerated, as LinkCtrl tolerates them.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));
pub const SIGNATURE_NAMES: [&[u8]; 2] = [b"sig", b"exp"];

/// Which gates a link has. Never the password's hash or the clicks left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gates {
    pub signature: bool,
    pub password: bool,
    pub click_limit: bool,
    pub confirm: bool,
}

impl Gates {
    pub fn any(self) -> bool {
        self != Self::default()
    }

    pub fn has_form(self) -> bool {
        self.password || self.click_limit || self.confirm
    }
}

/// What the backend must do before a visitor passes. It also spends a click, if they are limited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GateCheck {
    pub checks_password: bool,
    pub takes_turn: bool,
    /// For HEAD: say whose turn it is, and change nothing.
    pub only_looks: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Granted { turn: u64 },
    WrongPassword,
    TooManyAttempts { wait_seconds: u32 },
    Spent,
    Undecided,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum LinkBots {
    #[default]
    Inherit,
    Allow,
    Block,
}

impl LinkBots {
    pub const ALL: [Self; 3] = [Self::Inherit, Self::Allow, Self::Block];

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| Invalid::new(text, "is not inherit, allow or block"))
    }

    pub fn name(self) -> &'static str {
        ["inherit", "allow", "block"][self as usize]
    }

    pub fn blocks(self, domain: DomainBots) -> bool {
        matches!(
            (domain, self),
            (DomainBots::Enforce, _) | (_, Self::Block) | (DomainBots::Block, Self::Inherit)
        )
    }
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum DomainBots {
    #[default]
    Allow,
    /// Block them, except on links that allow them
    Block,
    /// Block them on every link
    Enforce,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signature {
    Good,
    Bad,
    Undecided,
}

impl Signature {
    pub fn of(signer: Option<&Signer>, key: &[u8], sent: &[u8], now: Moment) -> Self {
        if signer.is_some_and(|it| it.accepts(key, sent, now)) { Self::Good } else { Self::Bad }
    }
}

/// A domain's key for signed URLs.
#[derive(Clone, PartialEq, Eq)]
pub struct Signer {
    pub domain: Uuid,
    pub secret: Vec<u8>,
}

impl std::fmt::Debug for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Signer").finish_non_exhaustive()
    }
}

impl Signer {
    /// The query that opens the link with this key until `expires`.
    pub fn sign(&self, key: &[u8], expires: Moment) -> Option<String> {
        let exp = expires.seconds().to_string();
        let signature = self.mac(key, exp.as_bytes())?.finalize().into_bytes();
        Some(format!("exp={exp}&sig={}", BASE64.encode(signature)))
    }

    pub fn accepts(&self, key: &[u8], sent: &[u8], now: Moment) -> bool {
        let [signature, exp] = SIGNATURE_NAMES.map(|name| {
            query::decoded(query::first(sent, name).unwrap_or_default())
                .collect::<SmallVec<[u8; 48]>>()
        });
        let expires = std::str::from_utf8(&exp).ok().and_then(|text| text.parse::<i64>().ok());
        let mut bytes = [0; 33];
        let is_authentic =
            BASE64.decode_slice(signature, &mut bytes).ok().zip(self.mac(key, &exp)).is_some_and(
                |(len, mac)| {
                    // In constant time.
                    mac.verify_slice(&bytes[..len]).is_ok()
                },
            );
        is_authentic && expires.is_some_and(|expires| now.seconds() < expires)
    }

    fn mac(&self, key: &[u8], exp: &[u8]) -> Option<Hmac<Sha256>> {
        let mut mac = Hmac::new_from_slice(&self.secret).ok()?;
        let mut text = Uuid::encode_buffer();
        let domain = self.domain.hyphenated().encode_lower(&mut text).as_bytes();
        let alias = key.strip_prefix(b"/").unwrap_or(key);
        [b"lc1\n", domain, b"\n", alias, b"\n", exp].iter().for_each(|part| mac.update(part));
        Some(mac)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_are_linkctrls() {
        let signer = Signer {
            domain: "00000000-0000-4000-8000-0000000000d1".parse().unwrap(),
            secret: (0..32).collect(),
        };
        let expires = Moment(1_893_456_000_000_000);
        let query = "exp=1893456000&sig=yYE2-PYUCGKvOMGHdQIeLKHfsxBpBJeuFgWgJYzSZfg";
        assert_eq!(signer.sign(b"/promo", expires).unwrap(), query);

        let accepts = |key: &str, query: &str| {
            signer.accepts(key.as_bytes(), query.as_bytes(), Moment(expires.0 - 1))
        };
        assert!(
            accepts("/promo", &format!("sig=%zz&a=1&{query}&exp=9"))
                && accepts("/promo", &query.replace("Zfg", "Zfh"))
        );
        assert!(!signer.accepts(b"/promo", query.as_bytes(), expires) && !accepts("/other", query));
        for altered in [
            &format!("{query}="),
            &query.replace("000&", "001&"),
            &query[..query.len() - 3],
            "exp=1893456000&sig=",
            "",
        ] {
            assert!(!accepts("/promo", altered), "{altered}");
        }
    }

    #[test]
    fn a_domain_can_overrule_its_links_only_by_enforcing() {
        let table = [DomainBots::Allow, DomainBots::Block, DomainBots::Enforce]
            .map(|domain| LinkBots::ALL.map(|link| link.blocks(domain)));
        assert_eq!(table, [[false, false, true], [true, false, true], [true, true, true]]);
    }
}
