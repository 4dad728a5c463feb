//! Adding, verifying, changing and removing domains.

use serde_json::{Value, json};

use super::{
    form::{Errors, Form},
    page::{Failure, Outcome, done, page, url},
    viewer::Viewer,
};
use crate::{
    admin::call::Changed,
    link::{
        HeaderSet, Host, Invalid, Scheme, Target,
        fields::{Cause, Interface},
    },
    manage::domains::{self, DomainSettings, Removal, Takeover},
};

const PAGE_ROWS: usize = 100;
const SETTINGS: [&str; 5] = ["root_target", "not_found_target", "matching", "bots", "headers"];

fn url_of(host: &Host) -> String {
    url("/domain", &[("name", host.as_str())])
}

/// The query may give `after`, the last name of the page before.
pub(super) async fn list(viewer: Viewer, form: Form) -> Outcome {
    show_list(&viewer, form.get("after"), json!({})).await
}

async fn show_list(viewer: &Viewer, after: &str, mut variables: Value) -> Outcome {
    let mut shown =
        viewer.call()?.read(async |it| domains::page(it, after, PAGE_ROWS + 1).await).await??;
    if shown.len() > PAGE_ROWS {
        shown.truncate(PAGE_ROWS);
        variables["next"] =
            url("/domains", &[("after", &shown[PAGE_ROWS - 1].record.domain)]).into();
    }
    shown.sort_by_key(|it| !it.record.is_default());
    variables["domains"] = json!(shown);
    page("domains.html", variables)
}

pub(super) async fn add(viewer: Viewer, form: Form) -> Outcome {
    let (name, mut unconfirmed) = (form.get("name").trim(), None);
    let why = match Host::parse(Scheme::split_url(name).map_or(name, |(_, host, _)| host)) {
        Ok(host) => {
            let call = viewer.call()?;
            // The box holds the name that it was shown for, so it cannot confirm another.
            let is_confirmed = form.get("confirm") == host.as_str();
            let takeover = Takeover::new(is_confirmed, call.replica.settings.public_url.as_ref());
            let added = call.write(Changed::Domain, async |it| {
                if takeover.needs_confirming(it, &host).await? {
                    return Ok(None);
                }
                domains::add(it, &host, DomainSettings::default(), &takeover).await.map(Some)
            });
            match added.await? {
                Ok(Some(_)) => {
                    return done(&url_of(&host), "The domain is added. Verify it next.", []);
                }
                Ok(None) => {
                    unconfirmed = Some(host.as_str().to_owned());
                    Cause::Takeover(host.as_str().into()).words(Interface::Console)
                }
                Err(why) => Failure::from(why).message,
            }
        }
        Err(Invalid(why)) => why,
    };
    let errors = Errors::at("name", why);
    let variables = json!({ "errors": errors, "form": form.values(), "unconfirmed": unconfirmed });
    show_list(&viewer, "", variables).await
}

pub(super) async fn show(viewer: Viewer, form: Form) -> Outcome {
    show_one(&viewer, &Host::parse(form.get("name"))?, json!({})).await
}

async fn show_one(viewer: &Viewer, host: &Host, mut variables: Value) -> Outcome {
    let call = viewer.call()?;
    let domain = call.replica.show(call.read(async |it| domains::get(it, host).await).await??);
    if variables["form"].is_null() {
        variables["form"] = json!(domain.record);
        variables["form"]["headers"] = domain.record.headers.to_text().into();
        for name in SETTINGS {
            variables["form"][format!("was_{name}")] = variables["form"][name].clone();
        }
    }
    let certificates = viewer.admin().certificates.as_ref().map(|it| it.list());
    let wildcard = host.as_str().split_once('.').map(|(_, parent)| format!("*.{parent}"));
    let named = |name: &str| certificates.as_ref()?.iter().find(|it| it.name == name);
    variables["certificate"] = json!(named(host.as_str()).or_else(|| named(&wildcard?)));
    variables["serves_tls"] = certificates.is_some().into();
    variables["domain"] = json!(domain);
    page("domain.html", variables)
}

pub(super) async fn save(viewer: Viewer, form: Form) -> Outcome {
    let (host, call) = (Host::parse(form.get("name"))?, viewer.call()?);
    let targets = ["root_target", "not_found_target"]
        .map(|name| (name, form.filled(name).and_then(|it| Target::parse(it).err())));
    let faults =
        targets.into_iter().chain([("headers", HeaderSet::parse(form.get("headers")).err())]);
    let errors = Errors::from_iter(faults.filter_map(|(name, why)| Some((name, why?.0))));
    if !errors.is_empty() {
        return show_one(&viewer, &host, json!({ "errors": errors, "form": form.values() })).await;
    }
    // Only these are written, which keeps what someone else has changed in the others.
    let edited = Vec::from_iter(
        SETTINGS.into_iter().filter(|name| form.get(name) != form.get(&format!("was_{name}"))),
    );
    let settings = form.read::<DomainSettings>(&edited)?;
    let saved = call.write(Changed::Domain, async |it| domains::set(it, &host, settings).await);
    let Err(why) = saved.await? else { return done(&url_of(&host), "Saved.", []) };
    let errors = Errors::of(why, &[]);
    show_one(&viewer, &host, json!({ "errors": errors, "form": form.values() })).await
}

pub(super) async fn verify(viewer: Viewer, form: Form) -> Outcome {
    let (host, call) = (Host::parse(form.get("name"))?, viewer.call()?);
    let proven = match call.prove(&host, form.filled("force").is_some()).await? {
        Ok(proven) => proven,
        Err(why) => {
            let errors = Errors::at("verify", why.to_string());
            return show_one(&viewer, &host, json!({ "errors": errors })).await;
        }
    };
    call.write(Changed::Domain, async |it| domains::verify(it, &proven).await).await??;
    done(&url_of(&host), "The domain is verified, and its links are served.", [])
}

pub(super) async fn remove(viewer: Viewer, form: Form) -> Outcome {
    let (host, call) = (Host::parse(form.get("name"))?, viewer.call()?);
    if form.host("typed_name").ok().flatten().as_ref() != Some(&host) {
        let errors = Errors::at("typed_name", format!("Type {} to confirm", host.as_str()));
        return show_one(&viewer, &host, json!({ "errors": errors })).await;
    }
    let [erase, release] = ["erase", "release"].map(|name| form.filled(name).is_some());
    call.write(Changed::Domain, async |it| Removal { erase, release }.apply(it, &host).await)
        .await??;
    let outcome =
        if erase { "is erased." } else { "is removed. Adding it again brings its links back." };
    let host_now = if release { " The default domain answers there." } else { "" };
    done("/domains", format!("{} {outcome}{host_now}", host.as_str()), [])
}
