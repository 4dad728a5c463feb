//! The exports of other URL shorteners, recognised by their columns or keys.
//!
//! A link that was closed in the other service must not be open in hopd. If the restriction cannot
//! be carried over, the link is imported as disabled.

mod item;
mod records;
mod services;

use std::ops::ControlFlow;

use serde_json::{Value, json};

use self::{item::Item, services::SERVICES};
use super::{Format, Sink};
use crate::link::{
    Invalid, Moment,
    fields::{Draft, Field, Producer, names},
};

/// One short URL of an export.
#[derive(Clone)]
struct ForeignLink {
    /// A JSON object with hopd's field names.
    fields: Value,
    /// See [`Producer::ForeignOnMainHost`].
    is_on_main_host: bool,
    /// Warnings that tell the owner how the imported link differs from the original.
    notes: Vec<String>,
}

impl ForeignLink {
    fn new(fields: Value) -> Self {
        Self { fields, is_on_main_host: false, notes: Vec::new() }
    }

    fn disable_if(&mut self, applies: bool, why: &str) {
        if applies {
            self.fields["state"] = json!("disabled");
            self.notes.push(format!("{why}, so it arrives disabled"));
        }
    }

    /// Makes a link with no destination answer 410, for the services that allow such links.
    fn gone_if_without_target(&mut self) {
        if self.fields["target"].is_null() {
            self.fields["status"] = 410.into();
            self.notes.push("has no destination, so it answers 410".into());
        }
    }

    /// Applies the rules that all services share. Several names are tried for each value, because a
    /// service's keys differ between versions, plugins and table dumps.
    fn complete(&mut self, item: &Item) {
        let fields = &mut self.fields;
        // The user may have added columns with hopd's own field names.
        for name in
            Field::all().filter(|it| ![Field::Status, Field::LinkId].contains(it)).map(Field::name)
        {
            let value = item.get(&name.replace('_', ""));
            if fields[name].is_null() {
                fields[name] = value.clone();
            }
        }
        for (name, keys) in [
            (
                "expires_at",
                "expirationat expiration expires expiry expirein validuntil metavaliduntil",
            ),
            ("starts_at", "validsince metavalidsince"),
            ("max_clicks", "maxvisits metamaxvisits"),
        ] {
            if fields[name].is_null() {
                fields[name] = item.get(keys).clone();
            }
        }
        if !fields["max_clicks"].is_null() && fields["consumed"].is_null() {
            let total = &item.get("visitssummary")["total"];
            let flat = || item.get("visitssummarytotal visitscount visits");
            fields["consumed"] = if total.is_null() { flat() } else { total }.clone();
        }
        if let Some(status) = item.text("status").and_then(|it| it.parse::<u16>().ok()) {
            fields["status"] = status.into();
        }
        // Spreadsheets reformat dates, and an unreadable creation date is no reason to refuse a
        // link.
        if fields["created_at"].as_str().is_none_or(|it| Moment::parse(it).is_err()) {
            fields["created_at"] = Value::Null;
        }

        // `is_set` is not used here, because even the text "no" or "0" may be a password.
        let password = item.get("password");
        let has_password =
            !password.is_null() && *password != false && *password != 0 && password != "false";
        self.disable_if(has_password, "had a password that cannot be carried over");
        self.disable_if(item.is_set("banned blocked"), "was banned");
        self.disable_if(item.is_set("deleted isdeleted deletedat"), "was deleted");
        let is_off = item.is_set("disabled isdisabled disabledat")
            || item.is_unset("enabled active isactive")
            || item.text("status").is_some_and(|it| names::says_closed(&it));
        self.disable_if(is_off, "was disabled");
    }

    fn into_draft(mut self) -> Draft {
        // Drop the unset fields, so that they do not clear the values of an existing link that this
        // one replaces.
        let is_set = |value: &Value| !value.is_null() && *value != json!([]);
        if let Some(fields) = self.fields.as_object_mut() {
            fields.retain(|_, value| is_set(value));
        }
        let mut draft = self.fields.as_object().map(Draft::from_object).unwrap_or_default();
        draft.supplied.producer =
            if self.is_on_main_host { Producer::ForeignOnMainHost } else { Producer::Foreign };
        let source = self.fields["source"].as_str().unwrap_or_default();
        draft.notes.extend(self.notes.iter().map(|note| Invalid::new(source, note).into()));
        draft
    }
}

/// Returns `None` if the text is not an export of a known service.
pub(super) fn read(text: &str, sink: &mut Sink) -> Option<ControlFlow<()>> {
    let service_of = |item: &Item| {
        SERVICES
            .iter()
            .find(|it| it.identifying_keys.iter().any(|keys| keys.iter().all(|key| item.has(key))))
    };
    let (items, incomplete) = match sink.options.format {
        _ if !sink.options.is_import => return None,
        Format::Csv | Format::Tsv => {
            (records::table(text, |header| service_of(header).is_some())?, None)
        }
        Format::Json => records::listed(text)?,
        _ => return None,
    };
    let mut items = items.peekable();
    let service = items
        .peek()
        .filter(|it| !services::has_own_alias(&it.1))
        .and_then(|it| service_of(&it.1))?;
    let is_json = sink.options.format == Format::Json;
    let lacks = if is_json { service.json_lacks } else { service.table_lacks };
    let warnings = [
        Some(format!("read as an export from {}, which cannot carry {lacks}", service.name)),
        incomplete.or(service.paging.filter(|_| is_json).map(Into::into)),
    ];
    warnings.into_iter().flatten().for_each(|why| sink.warn_of_file(why));
    Some(items.try_for_each(|(line, item)| {
        (service.links)(&item).into_iter().try_for_each(|mut link| {
            link.complete(&item);
            let mut draft = link.into_draft();
            if let Some(why) = item.text("fault") {
                draft.add_error(Invalid(why));
            }
            // A CSV or TSV file may be the user's own and merely share its headers with a service,
            // so an unknown column that could close a link is an error.
            for name in item.unread_controls().into_iter().filter(|_| !is_json) {
                let why = format!(
                    "is no column of {}'s, and could close a link: name it as hopd does, or put _ before it",
                    service.name
                );
                draft.add_error(Invalid::new(name, why));
            }
            sink.link(line, draft)
        })
    }))
}
