//! TLS 1.3's key schedule for the cipher suite that browsers choose, on the `hmac` crate.
//!
//! A handshake derives about twenty keys. aws-lc sets up, copies and wipes more than a kilobyte of
//! state for each, which costs more than the hashing does.

use std::sync::LazyLock;

use aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256 as ORIGINAL;
use hmac::{KeyInit, Mac};
use rustls::{
    CipherSuiteCommon, SupportedCipherSuite, Tls13CipherSuite,
    crypto::{
        CryptoProvider, aws_lc_rs,
        hmac::{Hmac, Key, Tag},
        tls13::HkdfUsingHmac,
    },
};
use sha2::{Digest, Sha256};

/// aws-lc's algorithms, with this one replacement.
pub fn provider() -> CryptoProvider {
    static FASTER: LazyLock<Tls13CipherSuite> = LazyLock::new(|| {
        let original = ORIGINAL.tls13().expect("its name says so");
        Tls13CipherSuite {
            common: CipherSuiteCommon { ..original.common },
            hkdf_provider: &HkdfUsingHmac(&HmacSha256),
            ..*original
        }
    });
    let mut provider = aws_lc_rs::default_provider();
    for suite in provider.cipher_suites.iter_mut().filter(|suite| **suite == ORIGINAL) {
        *suite = SupportedCipherSuite::Tls13(&FASTER);
    }
    provider
}

struct HmacSha256;

impl Hmac for HmacSha256 {
    fn with_key(&self, key: &[u8]) -> Box<dyn Key> {
        Box::new(Keyed(hmac::Hmac::new_from_slice(key).expect("HMAC takes a key of any length")))
    }

    fn hash_output_len(&self) -> usize {
        Sha256::output_size()
    }
}

struct Keyed(hmac::Hmac<Sha256>);

impl Key for Keyed {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> Tag {
        let mut mac = self.0.clone().chain_update(first);
        for part in middle {
            mac.update(part);
        }
        Tag::new(&mac.chain_update(last).finalize().into_bytes())
    }

    fn tag_len(&self) -> usize {
        Sha256::output_size()
    }
}
