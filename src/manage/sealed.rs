//! Encrypts what is stored for a caller or handed to one, but must not be readable.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use sha2::{Digest, Sha256};

pub struct Seal(RandomizedNonceKey);

impl Seal {
    /// `secret` must already be hard to guess. Each `purpose` gives an unrelated key.
    pub fn new(purpose: &str, secret: &[u8]) -> Self {
        let key = Sha256::new().chain_update(purpose).chain_update(secret).finalize();
        Self(RandomizedNonceKey::new(&AES_256_GCM, &key).expect("the key has the cipher's length"))
    }

    /// The result can be opened only with the same `context`.
    pub fn close(&self, context: &[u8], mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = self
            .0
            .seal_in_place_append_tag(Aad::from(context), &mut bytes)
            .expect("the text is far below the cipher's limit");
        bytes.extend(nonce.as_ref());
        bytes
    }

    pub fn open(&self, context: &[u8], mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (bytes, nonce) = sealed.split_last_chunk_mut::<NONCE_LEN>()?;
        Some(self.0.open_in_place(Nonce::from(&*nonce), Aad::from(context), bytes).ok()?.to_vec())
    }
}
