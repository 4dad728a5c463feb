//! A link as the API takes it and shows it.

use std::{collections::HashMap, sync::LazyLock};

use serde_json::Value;

use super::{ApiResult, write::Write};
use crate::{
    admin::pool::Turns,
    database::Caller,
    link::{
        Invalid, PasswordHash,
        fields::{Field, Interface, Patch, Remark},
    },
    manage::{
        self,
        links::{Fields, LinkView, list::COUNT_NAMES},
    },
};

const WARNINGS: &str = "warnings";
/// Each takes a tenth of a second or more to hash.
const MAX_PASSWORDS: usize = 100;
/// Passwords are hashed one at a time, since each takes 64 MiB.
static HASHING: LazyLock<Turns> = LazyLock::new(|| Turns::new(1, 1));

pub(super) fn shown(LinkView { row, warnings, .. }: LinkView) -> Fields {
    let mut link = row.to_public_object();
    link.extend((!warnings.is_empty()).then(|| (WARNINGS.into(), in_words(&warnings))));
    link
}

pub(super) fn in_words(warnings: &[Remark]) -> Value {
    warnings.iter().map(|it| it.words(Interface::Api)).collect()
}

/// A body that only sets counters to zero asks to reset them. Any other may be a link that was read
/// before the latest visits, and is being sent back.
pub(super) async fn of_body(write: &Write) -> ApiResult<Patch> {
    let (fields, mut passwords) = (write.fields("LinkFields")?, Passwords::default());
    passwords.note(&fields)?;
    passwords.hash(&write.call.caller).await?;
    let body = passwords.prepared(fields);
    let mut patch = Patch::from_object(&body).map_err(manage::Error::from)?;
    if body.iter().all(|(name, value)| value == 0 && Field::counters().any(|it| it.name() == name))
    {
        patch.resets = patch.named;
    }
    Ok(patch)
}

/// The distinct passwords in a call's links, each with its hash.
#[derive(Default)]
pub(super) struct Passwords(HashMap<String, Value>);

impl Passwords {
    pub fn note(&mut self, link: &Fields) -> Result<(), Invalid> {
        if let Some(Value::String(password)) = link.get("password") {
            self.0.insert(password.clone(), Value::Null);
        }
        if self.0.len() > MAX_PASSWORDS {
            let why = format!(
                "a call takes {MAX_PASSWORDS} different passwords at most; send password_hash"
            );
            return Err(Invalid(why));
        }
        Ok(())
    }

    pub async fn hash(&mut self, caller: &Caller) -> ApiResult<()> {
        for (password, hash) in &mut self.0 {
            *hash = hash_of(caller, password.clone()).await?;
        }
        Ok(())
    }

    /// Removes what only answers have, and replaces `password` with its hash, which must have been made.
    pub fn prepared(&self, mut fields: Fields) -> Fields {
        // A client may send an answer's body back unchanged.
        fields.retain(|name, _| name != WARNINGS && !COUNT_NAMES.contains(&name.as_str()));
        let hash = match fields.remove("password") {
            None => return fields,
            // Typed clients send null for fields that they leave unset, so a null `password` must not
            // clear a `password_hash` in the same body.
            Some(Value::Null) if fields.contains_key("password_hash") => return fields,
            Some(Value::String(password)) => self.0[&password].clone(),
            Some(_) => Value::Null,
        };
        fields.insert("password_hash".into(), hash);
        fields
    }
}

/// The value of `password_hash` for this password.
pub async fn hash_of(caller: &Caller, password: String) -> ApiResult<Value> {
    let turn = HASHING.take(caller).await;
    let hashing = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        PasswordHash::of(&password)
    });
    Ok(serde_json::json!(hashing.await.map_err(anyhow::Error::from)??))
}
