//! Checks a call's query parameters, and the names and types in its body, against the OpenAPI
//! document.
//!
//! Link files may spell a field in many ways, but the API is strict: a program needs no alternative
//! spellings, and is better off being told of a mistake.

use std::{collections::HashMap, sync::LazyLock};

use axum::{
    body::HttpBody,
    extract::{MatchedPath, Request},
    http::Method,
};
use jsonschema::Validator;
use serde_json::Value;

use super::{ApiResult, JsonBody, problem::ApiError};
use crate::{link::fields::Field, manage::links::Fields};

/// `openapi.json`, completed with a link's fields from the table of fields.
pub(super) static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document: Value =
        serde_json::from_str(include_str!("openapi.json")).expect("it is a constant");
    let properties = &mut document["components"]["schemas"]["LinkFields"]["properties"];
    for field in Field::all_as_shown() {
        properties[field.name()] = field.member().json_schema();
        if let Some(help) = field.help() {
            properties[field.name()]["description"] = help.into();
        }
    }
    document
});

/// One validator for each property of each request body, so that an error can name the field
/// without quoting its value.
static VALIDATORS: LazyLock<HashMap<(&str, &str), Validator>> = LazyLock::new(|| {
    let compile = |schema| jsonschema::validator_for(schema).expect("it is a constant");
    let validators = ["LinkFields", "NewDomain", "DomainSettings"].into_iter().flat_map(|body| {
        properties(body)
            .as_object()
            .into_iter()
            .flatten()
            .map(move |(name, schema)| ((body, name.as_str()), compile(schema)))
    });
    validators.collect()
});

fn properties(body: &str) -> &'static Value {
    &DOCUMENT["components"]["schemas"][body]["properties"]
}

/// Rejects unknown query parameters and unexpected bodies. If they were ignored, the call could
/// change something other than what its caller meant.
pub(super) fn check_call(request: &Request) -> ApiResult<()> {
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

/// Returns the body's fields, after checking them against the named schema.
pub(super) fn read(body: JsonBody, schema: &str) -> ApiResult<Fields> {
    let (fields, properties) = (body?.0, properties(schema));
    for (name, value) in &fields {
        let unknown = || ApiError::malformed(format!("{name:?} is not a field here"));
        let property = properties.get(name).ok_or_else(unknown)?;
        if !VALIDATORS[&(schema, name.as_str())].is_valid(value) {
            let expected = property.get("enum").unwrap_or(&property["type"]);
            return Err(ApiError::malformed(format!("{name} takes {expected}")));
        }
    }
    Ok(fields)
}
