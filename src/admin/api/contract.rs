//! Holds a call to the parameters, and a body to the names and types, that the OpenAPI document gives it.
//!
//! Files may spell a field in many ways. A program has no need to, and is better told of a slip.

use std::sync::LazyLock;

use axum::{
    body::HttpBody,
    extract::{MatchedPath, Request},
    http::Method,
};
use serde_json::Value;

use super::{Body, Outcome, problem::ApiError};
use crate::manage::links::Fields;

pub(super) static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("openapi.json")).expect("it is a constant"));

/// A parameter that is ignored would have the call change something else than its caller meant.
pub(super) fn check_call(request: &Request) -> Outcome<()> {
    let Some(route) = request.extensions().get::<MatchedPath>() else { return Ok(()) };
    let path = &DOCUMENT["paths"][route.as_str().trim_start_matches("/api/v1").replace('*', "")];
    let method = if request.method() == Method::HEAD {
        "get".into()
    } else {
        request.method().as_str().to_ascii_lowercase()
    };
    let Some(operation) = path.get(method) else { return Ok(()) };
    let declared =
        || [path, operation].into_iter().filter_map(|it| it["parameters"].as_array()).flatten();
    for (name, _) in
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
    {
        if !declared().any(|it| it["in"] == "query" && it["name"] == *name) {
            return Err(ApiError::malformed(format!("{name:?} is not a parameter here")));
        }
    }
    // Some clients send `{}` or `null` for no body.
    let is_empty = request.body().size_hint().upper().is_some_and(|len| len <= "null".len() as u64);
    match is_empty || operation.get("requestBody").is_some() {
        true => Ok(()),
        false => {
            Err(ApiError::malformed("this call takes no body: put its parameters in the query"))
        }
    }
}

pub(super) fn read(body: Body, schema: &str) -> Outcome<Fields> {
    let (fields, properties) = (body?.0, &DOCUMENT["components"]["schemas"][schema]["properties"]);
    for (name, value) in &fields {
        let unknown = || ApiError::malformed(format!("{name:?} is not a field here"));
        let property = properties.get(name).ok_or_else(unknown)?;
        if !fits(value, property) {
            let expected = property.get("enum").unwrap_or(&property["type"]);
            return Err(ApiError::malformed(format!("{name} takes {expected}")));
        }
    }
    Ok(fields)
}

fn fits(value: &Value, schema: &Value) -> bool {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) if !items.iter().all(|item| fits(item, &schema["items"])) => {
            return false;
        }
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let types =
        schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    types.iter().any(|it| it == kind)
        && schema["enum"].as_array().is_none_or(|it| it.contains(value))
}
