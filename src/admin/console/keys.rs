//! Making and revoking keys.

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
        keys::{self, NewKey},
    },
    values,
};

pub(super) async fn list(viewer: Viewer) -> Outcome {
    show(&viewer, json!({ "form": { "role": "editor" } })).await
}

async fn show(viewer: &Viewer, mut variables: Value) -> Outcome {
    let mut store = viewer.call()?.store().await?;
    let transaction = store.begin(Timeouts::READ).await?;
    variables["keys"] = json!(keys::list(&transaction).await?);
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
    let variables = match viewer
        .call()?
        .write(Changed::Key, new, |transaction, new| Box::pin(keys::add(transaction, new)))
        .await?
    {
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
    let key = viewer
        .call()?
        .write(Changed::Key, form.get("id"), |transaction, id| {
            Box::pin(keys::remove(transaction, id))
        })
        .await??;
    done("/keys", format!("The key {} is revoked.", key.name), [])
}
