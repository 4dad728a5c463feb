//! Signed URLs: `?exp=SECONDS&sig=HMAC`. The format is given in `docs/routing.md`.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use smallvec::SmallVec;
use uuid::Uuid;

use crate::link::{Moment, SIGNATURE_PARAMETERS, SigningKey, StoredKey, query};

/// The format allows the unused bits of a signature's last character to be set.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signature {
    Good,
    Bad,
    /// The signing key could not be read.
    Undecided,
}

impl Signature {
    /// Checks the signature in the query `sent`, for the link with this lookup key.
    pub fn check(signing_key: Option<&SigningKey>, key: &[u8], sent: &[u8], now: Moment) -> Self {
        if signing_key.is_some_and(|it| it.accepts(key, sent, now)) {
            Self::Good
        } else {
            Self::Bad
        }
    }

    /// The same with the secret of the link's tenant, if it has one.
    pub fn check_for_tenant(
        secret: Option<Vec<u8>>,
        link: &StoredKey,
        sent: &[u8],
        now: Moment,
    ) -> Self {
        let (domain, key) = link.parts().unwrap_or_default();
        let signing_key = secret.map(|secret| SigningKey { domain, secret });
        Self::check(signing_key.as_ref(), key.as_bytes(), sent, now)
    }
}

impl SigningKey {
    /// Returns the query string that opens the link with this lookup key until `expires`.
    pub fn sign(&self, key: &[u8], expires: Moment) -> String {
        let exp = expires.seconds().to_string();
        let signature = self.mac(key, exp.as_bytes()).finalize().into_bytes();
        format!("exp={exp}&sig={}", BASE64.encode(signature))
    }

    fn accepts(&self, key: &[u8], sent: &[u8], now: Moment) -> bool {
        let [signature, exp] = SIGNATURE_PARAMETERS.map(|name| {
            query::decoded(query::first(sent, name).unwrap_or_default())
                .collect::<SmallVec<[u8; 48]>>()
        });
        let expires = std::str::from_utf8(&exp).ok().and_then(|text| text.parse::<i64>().ok());
        let mut bytes = [0; 33];
        let Ok(len) = BASE64.decode_slice(signature, &mut bytes) else { return false };
        // `verify_slice` compares in constant time.
        let is_authentic = self.mac(key, &exp).verify_slice(&bytes[..len]).is_ok();
        is_authentic && expires.is_some_and(|expires| now.seconds() < expires)
    }

    fn mac(&self, key: &[u8], exp: &[u8]) -> Hmac<Sha256> {
        let mut mac = Hmac::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        let mut text = Uuid::encode_buffer();
        let domain = self.domain.hyphenated().encode_lower(&mut text).as_bytes();
        let alias = key.strip_prefix(b"/").unwrap_or(key);
        for part in [b"lc1\n", domain, b"\n", alias, b"\n", exp] {
            mac.update(part);
        }
        mac
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_signature_is_reproduced() {
        let signer = SigningKey {
            domain: "00000000-0000-4000-8000-0000000000d1".parse().unwrap(),
            secret: (0..32).collect(),
        };
        let expires = Moment(1_893_456_000_000_000);
        let query = "exp=1893456000&sig=yYE2-PYUCGKvOMGHdQIeLKHfsxBpBJeuFgWgJYzSZfg";
        assert_eq!(signer.sign(b"/promo", expires), query);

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
}
