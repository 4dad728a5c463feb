//! A link as the API takes it and shows it.

use std::{collections::HashMap, sync::LazyLock};

use axum::http::StatusCode;
use serde_json::Value;

use super::{ApiError, ApiResult, write::Write};
use crate::{
    database::Caller,
    gates::Turns,
    link::{Invalid, PasswordHash},
    manage::links::{Fields, LinkView, list::COUNT_NAMES},
};

const WARNINGS: &str = "warnings";
/// Each takes a tenth of a second or more to hash.
const MAX_PASSWORDS: usize = 100;
/// How many of one domain's calls may wait to hash a password. A further one gets 503.
const MAX_WAITING: usize = 256;
/// Passwords are hashed one at a time, since each takes 64 MiB. Callers take turns by their first
/// domain, since a tenant can make any number of keys.
static HASHING: LazyLock<Turns<Option<String>>> = LazyLock::new(|| Turns::new(MAX_WAITING));

pub(super) fn shown(LinkView { row, warnings }: LinkView) -> Fields {
    let mut link = row.to_public_object();
    link.extend((!warnings.is_empty()).then(|| (WARNINGS.into(), warnings.into())));
    link
}

pub(super) async fn of_body(write: &mut Write) -> ApiResult<Fields> {
    let mut fields = write.fields("LinkFields")?;
    prepare(&write.call.caller, std::slice::from_mut(&mut fields)).await?;
    Ok(fields)
}

/// Removes what only answers have, and replaces each `password` with its hash.
pub async fn prepare(caller: &Caller, links: &mut [Fields]) -> ApiResult<()> {
    let passwords = links.iter().filter_map(|it| it.get("password")?.as_str());
    let mut hashes: HashMap<_, _> = passwords.map(|it| (it.to_owned(), Value::Null)).collect();
    if hashes.len() > MAX_PASSWORDS {
        return Err(Invalid(format!(
            "a call takes {MAX_PASSWORDS} different passwords at most; send password_hash"
        ))
        .into());
    }
    for (password, hash) in &mut hashes {
        *hash = String::from(hash_of(caller, password.clone()).await?).into();
    }
    for fields in links {
        // A client may send an answer's body back unchanged.
        fields.retain(|name, _| name != WARNINGS && !COUNT_NAMES.contains(&name.as_str()));
        let hash = match fields.remove("password") {
            None => continue,
            // Typed clients send null for fields that they leave unset, so a null `password` must not
            // clear a `password_hash` in the same body.
            Some(Value::Null) if fields.contains_key("password_hash") => continue,
            Some(Value::String(password)) => hashes[&password].clone(),
            Some(_) => Value::Null,
        };
        fields.insert("password_hash".into(), hash);
    }
    Ok(())
}

async fn hash_of(caller: &Caller, password: String) -> ApiResult<PasswordHash> {
    let first_domain = caller.domains.iter().flatten().min().cloned();
    let turn = HASHING.take(first_domain).await.ok_or_else(|| {
        let why = format!("{MAX_WAITING} of your calls are already waiting to hash a password");
        ApiError(StatusCode::SERVICE_UNAVAILABLE, why)
    })?;
    let hashing = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        PasswordHash::of(&password)
    });
    Ok(hashing.await.map_err(anyhow::Error::from)??)
}
