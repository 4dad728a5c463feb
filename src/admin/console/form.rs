//! What a browser sends: a form's fields, in the query or in the body.

use std::collections::BTreeMap;

use axum::extract::{FromRequest, Request};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::page::Failure;
use crate::{
    link::{
        Host, Invalid, Source,
        fields::{Cause, Field, Interface},
    },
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

    /// `places` are the fields that have room for a reason. An error that is not the user's mistake is
    /// kept too, so that they keep their input.
    pub fn of(error: manage::Error, places: &[Field]) -> Self {
        let remarks = match error {
            manage::Error::Invalid(all) => all,
            manage::Error::Conflict(why) => vec![why],
            other => return Self::at("form", Failure::from(other).message),
        };
        let mut errors = Self::default();
        for remark in remarks {
            let field = remark.field.filter(|it| places.contains(it));
            let place = field.map_or("form".into(), |field| {
                field.name().to_owned() + &remark.item.map(|it| it.to_string()).unwrap_or_default()
            });
            let words = remark.cause.words(Interface::Console);
            errors.0.entry(place).or_default().push(match remark.cause {
                _ if field.is_none() => remark.words(Interface::Console),
                Cause::Exists(_) => "Another link has this address".into(),
                // Words that quote the value have their subject.
                cause if cause.needs_subject() && !words.starts_with('"') => {
                    format!("This {words}")
                }
                _ => words,
            });
        }
        errors
    }
}
