//! Checks a call against the OpenAPI document: its caller's role, its query parameters, and the names
//! and types in its body.
//!
//! Link files may spell a field in many ways, but the API is strict: a program needs no alternative
//! spellings, and is better off being told of a mistake.

use std::{slice, sync::LazyLock};

use axum::{
    body::HttpBody,
    extract::{MatchedPath, Request},
    http::{Method, StatusCode},
};
use serde::Deserialize;
use serde_json::Value;

use super::{ApiResult, problem::ApiError};
use crate::{
    database::{Caller, Role},
    link::fields::Field,
    manage::links::Fields,
};

/// `openapi.json`, completed with a link's fields from the table of fields.
pub(super) static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document: Value =
        serde_json::from_str(include_str!("openapi.json")).expect("it is a constant");
    let properties = &mut document["components"]["schemas"]["LinkFields"]["properties"];
    for field in Field::all_as_shown() {
        properties[field.name()] = field.member().json_schema();
        field.limit().describe(&mut properties[field.name()]);
        if let Some(help) = field.help() {
            properties[field.name()]["description"] = help.into();
        }
    }
    document
});

/// Whether a value has one of the schema's types, and is among its choices if it lists any. Sizes are left
/// to `manage`, since a link that is stored over a limit may be sent back as it is.
fn has_form_of(schema: &Value, value: &Value) -> bool {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let types = schema["type"].as_array().map_or(slice::from_ref(&schema["type"]), Vec::as_slice);
    let is_choice = |it: &Value| it == value || it.is_number() && it.as_f64() == value.as_f64();
    types.iter().any(|it| it == kind)
        && schema["enum"].as_array().is_none_or(|choices| choices.iter().any(is_choice))
        && value.as_array().into_iter().flatten().all(|item| has_form_of(&schema["items"], item))
}

fn properties(body: &str) -> &'static Value {
    &DOCUMENT["components"]["schemas"][body]["properties"]
}

/// A path of the document.
pub(super) struct Route(&'static Value);

impl Route {
    /// `None` if the router has no handler for the path.
    pub fn of(request: &Request) -> Option<Self> {
        let matched = request.extensions().get::<MatchedPath>()?;
        Some(Self(&DOCUMENT["paths"][matched.as_str().trim_start_matches("/api/v1")]))
    }

    pub fn operation(&self, method: &Method) -> Option<&'static Value> {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        self.0.get(method.as_str().to_ascii_lowercase()).filter(|it| it.is_object())
    }

    /// The value of `Allow`.
    pub fn methods(&self) -> String {
        let all = [Method::GET, Method::HEAD, Method::POST, Method::PATCH, Method::DELETE];
        Vec::from_iter(all.iter().filter(|it| self.operation(it).is_some()).map(Method::as_str))
            .join(",")
    }

    /// Rejects unknown query parameters and unexpected bodies. If they were ignored, the call could
    /// change something other than what its caller meant.
    pub fn check_call(&self, operation: &Value, request: &Request) -> ApiResult<()> {
        let declared = || {
            [self.0, operation].into_iter().filter_map(|it| it["parameters"].as_array()).flatten()
        };
        for (name, _) in
            url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
        {
            if !declared().any(|it| it["in"] == "query" && it["name"] == *name) {
                return Err(ApiError::malformed(format!("{name:?} is not a parameter here")));
            }
        }
        // Some clients send `{}` or `null` for no body.
        let is_empty =
            request.body().size_hint().upper().is_some_and(|len| len <= "null".len() as u64);
        if !is_empty && operation.get("requestBody").is_none() {
            let why = "this call takes no body: put its parameters in the query";
            return Err(ApiError::malformed(why));
        }
        Ok(())
    }
}

/// Whether the caller may make a call such as `post /links`.
pub fn allows(caller: &Caller, call: &str) -> bool {
    let operation =
        call.split_once(' ').and_then(|(method, path)| DOCUMENT["paths"][path].get(method));
    operation.is_some_and(|it| check_caller(it, caller).is_ok())
}

/// An operation that names no role needs the highest.
pub(super) fn check_caller(operation: &Value, caller: &Caller) -> ApiResult<()> {
    let why = if caller.role < Role::deserialize(&operation["x-role"]).unwrap_or(Role::Admin) {
        format!("this call needs a key with the role {}", operation["x-role"])
    } else if operation["x-all-domains"] == true && caller.domains.is_some() {
        "this call needs a key that has all domains".into()
    } else {
        return Ok(());
    };
    Err(ApiError(StatusCode::FORBIDDEN, why))
}

/// Returns a body's fields, after checking them against the named schema.
pub(super) fn checked(fields: Fields, schema: &str) -> ApiResult<Fields> {
    let properties = properties(schema);
    for (name, value) in &fields {
        let unknown = || ApiError::malformed(format!("{name:?} is not a field here"));
        let property = properties.get(name).ok_or_else(unknown)?;
        if !has_form_of(property, value) {
            let expected = property.get("enum").unwrap_or(&property["type"]);
            return Err(ApiError::malformed(format!("{name} takes {expected}")));
        }
    }
    Ok(fields)
}
