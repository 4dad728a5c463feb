//! Making, showing, changing and deleting one link.

use axum::{http::header, response::IntoResponse};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::{domain_names, form::LinkForm, shown, url_of};
use crate::{
    admin::{
        api::hash_of,
        call::Changed,
        console::{
            form::{Errors, Form},
            page::{Outcome, done, in_words, page, url},
            viewer::Viewer,
        },
    },
    database::{LinkRow, Transaction, postgres::Timeouts},
    link::{
        Host, Source,
        fields::{Cause, Interface},
    },
    manage::{
        self,
        domains::DomainIndex,
        links::{
            self, Fields, LinkView,
            history::fingerprint,
            list,
            qr::{self, ImageFormat},
        },
    },
};

/// The zone that the form's times were shown in.
fn zone_of(viewer: &Viewer, form: &Form) -> TimeZone {
    TimeZone::get(form.get("zone")).unwrap_or_else(|_| viewer.zone.clone())
}

/// Shows the form of the link at `source`, or of a new link. `variables` override the page's own.
async fn show_form(viewer: &Viewer, source: Option<&Source>, variables: Value) -> Outcome {
    let mut store = viewer.call()?.store().await?;
    let transaction = store.begin(Timeouts::READ).await?;
    let mut all =
        json!({ "domains": domain_names(viewer, &transaction).await?, "zone": viewer.zone_name() });
    if let Some(source) = source {
        all["source"] = source.to_string().into();
        match links::show(&transaction, source).await {
            Ok(LinkView { row, warnings, .. }) => {
                all["form"] = json!(LinkForm::of(&row.to_object(), &viewer.zone));
                (all["version"], all["warnings"]) =
                    (fingerprint(&row).into(), in_words(warnings).into());
                all["link"] =
                    shown(viewer, list::items(&transaction, &[row]).await?.remove(0)).into();
            }
            // It was deleted while it was being edited, and the input must not be lost.
            Err(manage::Error::NotFound(_)) if variables["form"].is_object() => {
                all["is_missing"] = true.into()
            }
            Err(error) => return Err(error.into()),
        }
    }
    for (name, value) in variables.as_object().into_iter().flatten() {
        all[name] = value.clone();
    }
    page("link.html", all)
}

pub async fn show(viewer: Viewer, form: Form) -> Outcome {
    show_form(&viewer, Some(&form.link()?), json!({})).await
}

/// The query may give a `path`, and the `host` that it was requested on.
pub async fn new(viewer: Viewer, mut form: Form) -> Outcome {
    let suggest = async |transaction: &Transaction| {
        let Some(host) = form.filled("host") else {
            return Ok(domain_names(&viewer, transaction).await?.into_iter().next());
        };
        let host = Host::parse(host).ok();
        let index = DomainIndex::of(transaction, host.as_ref()).await?;
        let serving = host.and_then(|it| index.serving(&it));
        Ok(serving.or(index.find(None).ok()).map(|it| it.record.domain.clone()))
    };
    let domain = viewer.call()?.read(suggest).await??;
    form.0.push(("domain".into(), domain.unwrap_or_default()));
    show_form(&viewer, None, json!({ "form": LinkForm::read(&form) })).await
}

/// What shows a submitted form again, as it was typed.
fn again(form: &Form, typed: &LinkForm, zone: &TimeZone) -> Value {
    json!({ "form": typed, "version": form.get("version"), "zone": zone.iana_name(), "password": form.get("password") })
}

/// The form again, if it was sent by a button that only adds or moves one of its parts.
fn rearranged(form: &Form, typed: &mut LinkForm, zone: &TimeZone) -> Option<Value> {
    let focus = typed.rearrange(form.filled("rearrange")?);
    let mut variables = again(form, typed, zone);
    variables["focus"] = focus.into();
    Some(variables)
}

fn refused(mut variables: Value, error: manage::Error) -> Value {
    variables["errors"] = json!(Errors::of(error, &LinkForm::error_places()));
    variables
}

/// The hash of the password that was typed, if one was.
async fn new_password(viewer: &Viewer, form: &Form) -> Outcome<Option<Value>> {
    match form.get("password") {
        "" => Ok(None),
        typed => Ok(Some(hash_of(&viewer.caller, typed.into()).await?)),
    }
}

pub async fn add(viewer: Viewer, form: Form) -> Outcome {
    let (mut typed, zone, call) = (LinkForm::read(&form), zone_of(&viewer, &form), viewer.call()?);
    if let Some(variables) = rearranged(&form, &mut typed, &zone) {
        return show_form(&viewer, None, variables).await;
    }
    typed.tidy();
    let (password, host) = (new_password(&viewer, &form).await?, form.host("domain")?);
    let added = call.write(Changed::Link, async |it| {
        let patch = typed.changes(&Fields::new(), &zone, password.as_ref())?;
        links::add(it, patch, host.as_ref()).await
    });
    match added.await? {
        Ok(LinkView { row, warnings, .. }) => {
            done(&url_of(&row.source()), "Your link is ready.", warnings)
        }
        Err(why) => show_form(&viewer, None, refused(again(&form, &typed, &zone), why)).await,
    }
}

pub async fn save(viewer: Viewer, form: Form) -> Outcome {
    let (mut typed, zone, source) = (LinkForm::read(&form), zone_of(&viewer, &form), form.link()?);
    if let Some(variables) = rearranged(&form, &mut typed, &zone) {
        return show_form(&viewer, Some(&source), variables).await;
    }
    typed.tidy();
    let (password, call) = (new_password(&viewer, &form).await?, viewer.call()?);
    let decide = |stored: &LinkRow| {
        if fingerprint(stored) != form.get("version") {
            return Err(manage::Error::conflict(Cause::Outdated));
        }
        Ok(typed.changes(&stored.to_object(), &zone, password.as_ref())?)
    };
    let saved = call.write(Changed::Link, async |it| links::edit(it, &source, decide).await);
    let mut variables = again(&form, &typed, &zone);
    match saved.await? {
        Ok(LinkView { row, warnings, .. }) => {
            return done(&url_of(&row.source()), "Saved.", warnings);
        }
        Err(manage::Error::Conflict(why)) if why.cause == Cause::Outdated => {
            variables["errors"] = json!(Errors::at("changed", why.words(Interface::Console)))
        }
        Err(manage::Error::NotFound(why)) => {
            variables["errors"] = json!(Errors::at("missing", why.words(Interface::Console)))
        }
        Err(why) => variables = refused(variables, why),
    }
    show_form(&viewer, Some(&source), variables).await
}

pub async fn delete(viewer: Viewer, form: Form) -> Outcome {
    let (call, source) = (viewer.call()?, form.link()?);
    let row = call.write(Changed::Link, async |it| links::remove(it, &source).await).await??;
    let history = url("/link/history", &[("link", &row.source())]);
    done(&history, "The link is deleted. You can undo that below.", [])
}

pub async fn qr_code(viewer: Viewer, form: Form) -> Outcome {
    let format = if form.get("format") == "png" { ImageFormat::Png } else { ImageFormat::Svg };
    let (call, source) = (viewer.call()?, form.link()?);
    let public_url = call.replica.settings.public_url.as_ref();
    let image = call.read(async |it| qr::of_link(it, &source, public_url, format).await).await??;
    Ok(([(header::CONTENT_TYPE, format.media_type())], image.bytes).into_response())
}
