//! Sessions of the console. A session's secret stands for a key, so that no cookie holds the key itself.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use sha2::{Digest, Sha256};
use tokio_postgres::{Client, Error};

use super::{keys::caller_with, sealed::Seal};
use crate::{
    database::{
        Caller,
        native::{migrations, sessions},
    },
    link::Moment,
};

/// Returns the new session's secret, or `None` if `key` is not the secret of a valid key.
pub async fn start(
    client: &Client,
    key: &str,
    expires_at: Moment,
) -> Result<Option<String>, Error> {
    let secret = BASE64.encode(rand::random::<[u8; 32]>());
    let has_started = migrations::is_current(client).await?
        && sessions::insert(client, &Sha256::digest(&secret), &Sha256::digest(key), expires_at)
            .await?;
    Ok(has_started.then_some(secret))
}

/// It is read for every page, so a session ends as soon as its key is revoked.
pub async fn identify(client: &Client, secret: &str) -> Result<Option<Caller>, Error> {
    if !migrations::is_current(client).await? {
        return Ok(None);
    }
    Ok(sessions::key_of(client, &Sha256::digest(secret)).await?.map(caller_with))
}

pub async fn end(client: &Client, secret: &str) -> Result<(), Error> {
    sessions::delete(client, &Sha256::digest(secret)).await
}

/// Keeps one file for the session, for an hour. It can be read only under the same `name`.
pub async fn keep_file(
    client: &Client,
    secret: &str,
    name: &str,
    contents: Vec<u8>,
) -> Result<(), Error> {
    sessions::put_file(
        client,
        &Sha256::digest(secret),
        &seal(secret).close(name.as_bytes(), contents),
    )
    .await
}

pub async fn kept_file(
    client: &Client,
    secret: &str,
    name: &str,
) -> Result<Option<Vec<u8>>, Error> {
    let sealed = sessions::file(client, &Sha256::digest(secret)).await?;
    Ok(sealed.and_then(|it| seal(secret).open(name.as_bytes(), it)))
}

fn seal(secret: &str) -> Seal {
    Seal::new("console file", secret.as_bytes())
}
