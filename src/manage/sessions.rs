//! Sessions of the console. A session's secret stands for a key, so that no cookie holds the key itself.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use sha2::{Digest, Sha256};
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::sealed::Seal;
pub use crate::database::native::sessions::SessionId;
use crate::{
    database::{
        Transaction,
        native::{keys::KeyRow, sessions},
    },
    link::Moment,
};

pub fn id_of(secret: &str) -> SessionId {
    Sha256::digest(secret).into()
}

/// Returns the new session's secret, or `None` if the key has just been revoked.
pub async fn start(
    client: &Client,
    key: Uuid,
    expires_at: Moment,
) -> Result<Option<String>, Error> {
    let secret = BASE64.encode(rand::random::<[u8; 32]>());
    Ok(sessions::insert(client, &id_of(&secret), key, expires_at).await?.then_some(secret))
}

/// The session's key. It is read for every page, so a session ends as soon as its key is revoked.
pub async fn identify(
    transaction: &Transaction<'_>,
    secret: &str,
) -> Result<Option<KeyRow>, Error> {
    if transaction.schema.read_only_reason().is_some() {
        return Ok(None);
    }
    sessions::key_of(transaction, &id_of(secret)).await
}

/// Keeps one file for the session, for an hour. It can be read only under the same `name`.
pub async fn keep_file(
    client: &Client,
    secret: &str,
    name: &str,
    contents: Vec<u8>,
    domains: &[String],
) -> Result<(), Error> {
    let sealed = seal(secret).close(name.as_bytes(), contents);
    sessions::put_file(client, &id_of(secret), &sealed, domains).await
}

pub async fn kept_file(
    client: &Client,
    secret: &str,
    name: &str,
) -> Result<Option<Vec<u8>>, Error> {
    let sealed = sessions::file(client, &id_of(secret)).await?;
    Ok(sealed.and_then(|it| seal(secret).open(name.as_bytes(), it)))
}

fn seal(secret: &str) -> Seal {
    Seal::new("console file", secret.as_bytes())
}
