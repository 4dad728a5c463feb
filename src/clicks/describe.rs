//! Turns a raw click into the row that is stored.

use std::borrow::Cow;

use super::{Arrival, ClickedEntry, RawClick, queue::MAX_UTM_BYTES};
use crate::{
    database::{Click, file_entry_id},
    link::{Agent, Attribution, GeoLevel, language, query, referrer_host},
    table::{HostTable, ServingPolicy},
    visitor::{Agents, Salt},
};

/// A raw click's text fields as valid UTF-8 with no control characters, which any database accepts.
pub(super) struct ClickText<'a> {
    source: Cow<'a, str>,
    language: Cow<'a, str>,
    referrer_host: Cow<'a, str>,
    served_by: Option<String>,
    utm: [Option<String>; 3],
}

/// Nearly all text needs no change, and is then not copied.
fn clean(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) => text.into(),
        _ => String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}").into(),
    }
}

fn lower_case(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains(char::is_uppercase) { text.to_lowercase().into() } else { text }
}

impl<'a> ClickText<'a> {
    pub fn of(raw: &RawClick<'a>, policy: &ServingPolicy) -> Self {
        let referrer =
            match (raw.is_from_qr_code, raw.attribution.as_ref().and_then(Attribution::qr_slug)) {
                (true, Some(slug)) => format!("qr:{}", clean(slug)).into(),
                (true, None) => "qr".into(),
                (false, _) => lower_case(clean(referrer_host(raw.referer))),
            };
        let utm = |sent: &[u8]| {
            let decoded = Vec::from_iter(query::decoded(sent));
            let text = clean(&decoded);
            let text = text.trim();
            (!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_UTM_BYTES)].to_owned())
        };
        let read = policy.read_language;
        Self {
            source: clean(raw.source),
            language: lower_case(clean(language::primary(read(raw.accept_language)))),
            referrer_host: referrer,
            served_by: raw.choice.recorded(),
            utm: raw.utm.map(|sent| if sent.is_empty() { None } else { utm(sent) }),
        }
    }
}

pub(super) fn describe<'a>(
    raw: &RawClick,
    text: &'a ClickText,
    table: &'a HostTable,
    salt: &Salt,
    agents: &mut Agents,
) -> Click<'a> {
    let agent = agents.classify(raw.user_agent);
    // A click counts as a person's if a click limit would have let it through.
    let is_person = match raw.arrival {
        _ if !raw.clicked.serving_policy(table).counts_only_people => true,
        Arrival::Navigation => agent.is_browser,
        Arrival::Background => false,
        Arrival::Form => true,
    };
    Click {
        link_id: match raw.clicked {
            ClickedEntry::Link(id) => id,
            ClickedEntry::FileEntry { .. } => file_entry_id(&text.source),
        },
        source: &text.source,
        at: raw.at.0,
        latency_us: raw.waited_micros.min(i32::MAX as u32) as i32,
        status: raw.status as i16,
        visitor_hash: salt.visitor_hash(
            Some(raw.client),
            raw.user_agent,
            raw.attribution.map_or(table.database_id().unwrap_or_default(), |it| it.tenant()),
        ),
        country: table.geo.as_ref().and_then(|geo| geo.location_at(raw.client, GeoLevel::Country)),
        device: if is_person { agent.device } else { Agent::BOT },
        browser: agent.browser,
        os: agent.os,
        language: &text.language,
        referrer_host: &text.referrer_host,
        served_by: text.served_by.as_deref(),
        utm: text.utm.each_ref().map(Option::as_deref),
    }
}
