//! Making and revoking keys.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{
    form::{Errors, Form},
    page::{Outcome, done, page},
    viewer::Viewer,
};
use crate::{
    admin::call::Changed,
    database::postgres::Timeouts,
    link::{Host, Invalid},
    manage::{
        domains,
        keys::{self, NewKey, RevokedKey},
    },
    values,
};

/// The notice after a revocation travels in a cookie, so it names only so many keys.
const NAMES_IN_NOTICE: usize = 20;

pub(super) async fn list(viewer: Viewer) -> Outcome {
    show(&viewer, json!({ "form": { "role": "editor" } })).await
}

async fn show(viewer: &Viewer, mut variables: Value) -> Outcome {
    let mut store = viewer.call()?.store().await?;
    let transaction = store.begin(Timeouts::READ).await?;
    let keys = keys::list(&transaction).await?;
    let mut made = HashMap::<_, usize>::new();
    for maker in keys.iter().filter_map(|it| it.maker_id) {
        *made.entry(maker).or_default() += 1;
    }
    (variables["keys"], variables["made"]) = (json!(keys), json!(made));
    variables["domains"] = json!(domains::list(&transaction).await?);
    page("keys.html", variables)
}

/// The secret is in the answer to the form itself, and is never shown again.
pub(super) async fn add(viewer: Viewer, form: Form) -> Outcome {
    let new = NewKey {
        name: form.get("name").into(),
        role: serde_json::from_value(form.get("role").into())
            .map_err(|why| Invalid(why.to_string()))?,
        domains: Some(form.all("domain").map(Host::parse).collect::<Result<Vec<_>, _>>()?)
            .filter(|it| !it.is_empty()),
        expires_in: form
            .filled("expires_in")
            .map(values::duration)
            .transpose()
            .map_err(|why| Invalid(why.to_string()))?,
    };
    let call = viewer.call()?;
    let variables = match call.write(Changed::Key, async |it| keys::add(it, &new).await).await? {
        Ok(created) => json!({ "created": created, "form": { "role": "editor" } }),
        Err(why) => json!({
            "errors": Errors::at("name", why.to_string()),
            "form": form.values(),
            "ticked": Vec::from_iter(form.all("domain")),
        }),
    };
    show(&viewer, variables).await
}

pub(super) async fn revoke(viewer: Viewer, form: Form) -> Outcome {
    let call = viewer.call()?;
    let (id, keeps_made) = (form.get("id"), form.filled("keep_made").is_some());
    let RevokedKey { key, also_revoked, kept } =
        call.write(Changed::Key, async |it| keys::remove(it, id, keeps_made).await).await??;
    let others = match (also_revoked.len(), kept.len()) {
        (0, 0) => String::new(),
        (0, _) => " The keys that were made with it are kept.".into(),
        (1, _) => " So is one key that was made with it.".into(),
        (count, _) => format!(" So are {count} keys that were made with it."),
    };
    let names = also_revoked
        .iter()
        .take(NAMES_IN_NOTICE)
        .map(|it| format!("Also revoked: {}", it.name).into());
    done("/keys", format!("The key {} is revoked.{others}", key.name), names)
}
