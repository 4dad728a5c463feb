//! Who is looking at a page, and what they may do.

use std::sync::Arc;

use axum::{
    Extension,
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::{
    Console,
    page::{Failure, Outcome},
};
use crate::{
    admin::{
        Admin, Replica,
        api::{self, ApiError},
        call::Call,
    },
    database::Caller,
    manage::links::qr,
};

#[derive(Clone)]
pub struct Viewer {
    pub console: Arc<Console>,
    pub caller: Arc<Caller>,
    /// The value of the session's cookie.
    pub session: String,
    pub zone: TimeZone,
}

#[derive(Clone, Copy)]
pub(super) enum Permission {
    ReadLinks,
    EditLinks,
    EditDomains,
    ManageKeys,
    /// The pages about the replica itself, which name hosts and paths of every domain.
    Operate,
}

impl Permission {
    /// The calls of the API whose work the pages with this permission do.
    fn calls(self) -> &'static [&'static str] {
        match self {
            Self::ReadLinks => &[
                "get /links",
                "get /links/{source}",
                "get /links/{source}/history",
                "get /links/{source}/qr",
                "get /stats",
                "get /domains",
                "get /certificates",
            ],
            Self::EditLinks => &[
                "post /links",
                "patch /links/{source}",
                "delete /links/{source}",
                "post /links/{source}/restore",
                "post /bulk/links",
                "patch /bulk/links",
            ],
            Self::EditDomains => &[
                "post /domains",
                "patch /domains/{name}",
                "delete /domains/{name}",
                "post /domains/{name}/verify",
            ],
            Self::ManageKeys => &["get /keys", "post /keys", "delete /keys/{name}"],
            Self::Operate => &["get /cache"],
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Outcome<Self> {
        Ok(Extension::from_request_parts(parts, state).await.map_err(ApiError::from)?.0)
    }
}

impl Viewer {
    pub fn admin(&self) -> &Admin {
        &self.console.admin
    }

    pub fn may(&self, permission: Permission) -> bool {
        let is_possible = match permission {
            Permission::Operate => true,
            Permission::ReadLinks => self.admin().replica.is_some(),
            _ => self.console.own_database().is_some(),
        };
        is_possible && permission.calls().iter().all(|call| api::allows(&self.caller, call))
    }

    pub fn call(&self) -> Outcome<Call> {
        let missing = || Failure::new(StatusCode::NOT_FOUND, "This needs a database.");
        let replica = self.admin().replica.clone().ok_or_else(missing)?;
        Ok(Call { replica, caller: Arc::clone(&self.caller) })
    }

    pub fn short_url(&self, source: &str) -> Option<String> {
        qr::short_url(source, self.admin().replica.as_ref()?.settings.public_url.as_ref())
            .map(String::from)
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// What every page knows of its viewer.
    pub fn describe(&self) -> Value {
        json!({
            "name": self.caller.author.as_deref().map(|it| it.strip_prefix("key ").unwrap_or(it)),

            "has_all_domains": self.caller.domains.is_none(),
            "zone": self.zone_name(),
            "has_history": self.console.own_database().is_some(),
            "has_files": !self.admin().files.load().is_empty(),
            "may": {
                "read_links": self.may(Permission::ReadLinks),
                "edit_links": self.may(Permission::EditLinks),
                "edit_domains": self.may(Permission::EditDomains),
                "manage_keys": self.may(Permission::ManageKeys),
                "operate": self.may(Permission::Operate),
            },
        })
    }
}

impl Console {
    /// `None` with only files, and on another program's database, which hopd only reads.
    pub(super) fn own_database(&self) -> Option<&Replica> {
        self.admin.replica.as_deref().filter(|it| it.schema().read_only_reason().is_none())
    }
}
