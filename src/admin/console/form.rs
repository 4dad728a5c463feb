//! What a browser sends: a form's fields, in the query or in the body.

use std::collections::BTreeMap;

use axum::extract::{FromRequest, Request};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::page::Failure;
use crate::{
    link::{Host, Invalid, Source},
    manage,
};

/// The fields in their order on the page. A name may be repeated.
#[derive(Default)]
pub struct Form(pub Vec<(String, String)>);

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let read = axum::Form::from_request(request, state).await;
        read.map(|it| Self(it.0)).map_err(|why| Failure::new(why.status(), why.body_text()))
    }
}

impl Form {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(it, _)| it == name).map(|(_, value)| value.as_str())
    }

    /// Empty if the field is missing, as an unticked box is.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn filled(&self, name: &str) -> Option<&str> {
        Some(self.get(name).trim()).filter(|it| !it.is_empty())
    }

    pub fn host(&self, name: &str) -> Result<Option<Host>, Invalid> {
        self.filled(name).map(Host::parse).transpose()
    }

    /// The stored link that the page is about.
    pub fn link(&self) -> Result<Source, Invalid> {
        Source::parse_any(self.get("link"))
    }

    /// The fields by name, to show them again.
    pub fn values(&self) -> BTreeMap<&str, &str> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }

    /// Reads those of the named fields that were sent.
    pub fn read<T: DeserializeOwned>(&self, names: &[&str]) -> Result<T, Invalid> {
        let named = self.0.iter().filter(|(name, _)| names.contains(&name.as_str()));
        let object = Map::from_iter(named.map(|(name, value)| (name.clone(), value.trim().into())));
        serde_json::from_value(Value::Object(object)).map_err(|why| Invalid(why.to_string()))
    }
}

/// Why a form was refused, by the field that each reason belongs beside. The others are under `form`.
#[derive(Default, Serialize)]
pub(super) struct Errors(BTreeMap<String, Vec<String>>);

impl<'a> FromIterator<(&'a str, String)> for Errors {
    fn from_iter<T: IntoIterator<Item = (&'a str, String)>>(reasons: T) -> Self {
        Self(reasons.into_iter().map(|(field, why)| (field.into(), vec![why])).collect())
    }
}

impl Errors {
    pub fn at(field: &str, why: impl Into<String>) -> Self {
        Self::from_iter([(field, why.into())])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A reason about a field starts with its name, as in `target is not a URL` and `the target is
    /// missing`. An error that is not the user's mistake is kept too, so that they keep their input.
    pub fn of(error: manage::Error, fields: &[&str]) -> Self {
        let manage::Error::Invalid(reasons) = error else {
            return Self::at("form", Failure::from(error).message);
        };
        let mut errors = Self::default();
        for Invalid(why) in reasons {
            let (first, rest) = why.trim_start_matches("the ").split_once(' ').unwrap_or_default();
            let (field, why) = match (fields.contains(&first), rest.strip_prefix('#')) {
                (false, _) => ("form".into(), why.clone()),
                // One of a list, such as `rules #2 cannot be read: …`.
                (true, Some(rest)) => {
                    let (number, rest) = rest.split_once(' ').unwrap_or_default();
                    (format!("{first}{number}"), rest.trim_start_matches("cannot be read: ").into())
                }
                (true, None) if rest.starts_with(char::is_alphabetic) => (
                    first.into(),
                    rest.strip_prefix("cannot be read: ")
                        .map_or(format!("This {rest}"), String::from),
                ),
                (true, None) => (first.into(), rest.into()),
            };
            errors.0.entry(field).or_default().push(why);
        }
        errors
    }
}
