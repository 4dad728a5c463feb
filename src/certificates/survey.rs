//! Decides which certificate each name is served with, which names to order one for, and what to
//! tell the operator. Nothing here does I/O.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::Serialize;

use super::{
    DAY,
    acme::Records,
    certificate::{ByName, Certificate, find, for_handshake},
    names::{Names, can_order},
    www::WwwNames,
};
use crate::{database::SslStatus, link::Moment, metrics::TlsMetrics};

/// A name, as `hopd certificate list` and the API show it.
#[derive(Debug, Clone, Serialize)]
pub struct Listed {
    pub name: String,
    status: Status,
    source: Source,
    expires_at: Option<Moment>,
    /// When it will be renewed or, after a failure, tried again.
    next_order_at: Option<Moment>,
    error: Option<String>,
    #[serde(skip)]
    is_about_to_lapse: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    /// It has no certificate yet, and nothing has gone wrong.
    Pending,
    Active,
    /// Its certificate is valid, but should have been renewed by now.
    Expiring,
    Expired,
    /// It has no certificate, and the last attempt to get one failed.
    Error,
    /// Nothing names it any more, so its certificate is served but will not be renewed.
    Unused,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Source {
    Acme,
    TlsDir,
}

#[derive(Default)]
pub(super) struct Survey {
    pub by_name: ByName,
    pub to_order: Vec<String>,
    /// By name, with a wildcard's leading `*`.
    list: BTreeMap<String, Listed>,
}

impl Survey {
    pub fn new(
        names: &Names,
        www: &WwwNames,
        directory: &ByName,
        records: &Records,
        now: Moment,
    ) -> Self {
        let mut survey = Self { by_name: directory.clone(), ..Self::default() };
        for (name, certificate) in directory.iter().filter(|(name, _)| !name.is_empty()) {
            survey.add(Listed::new(name, Source::TlsDir, Some(certificate), now));
        }
        let is_covered = |name| find(directory, name).is_some_and(|it| !is_about_to_lapse(it, now));
        let ordered = BTreeMap::from_iter(records.certificates());
        for (&name, certificate) in &ordered {
            if now < certificate.expires_at && !is_covered(name) {
                survey.by_name.insert(name.to_owned(), Arc::clone(certificate));
                survey.by_name.entry(String::new()).or_insert_with(|| Arc::clone(certificate));
                let listed = Listed::new(name, Source::Acme, Some(certificate), now);
                survey.add(Listed { status: Status::Unused, ..listed });
            }
        }
        let order_time = records.order_times(now);
        // Until DNS has answered after a start, a `www.` name that has a certificate keeps it current.
        let leads_here =
            |name: &&String| www.leads_here(name).unwrap_or(ordered.contains_key(name.as_str()));
        for name in names.wanted.iter().chain(names.www.iter().filter(leads_here)) {
            let from_directory = find(directory, name);
            let listed = if is_covered(name) || from_directory.is_some() && !can_order(name) {
                Listed::new(name, Source::TlsDir, from_directory, now)
            } else if can_order(name) {
                survey.to_order.push(name.clone());
                let listed = match (ordered.get(name.as_str()), from_directory) {
                    (None, Some(_)) => Listed::new(name, Source::TlsDir, from_directory, now),
                    (own, _) => Listed::new(name, Source::Acme, own.copied(), now),
                };
                let next_order_at = Some(Moment::from_seconds(order_time(name).seconds()));
                Listed { next_order_at, ..listed.with_error(records.error(name, now)) }
            } else {
                let why = "hopd cannot order a certificate for a wildcard or an address: put one in --tls-dir";
                Listed::new(name, Source::TlsDir, None, now).with_error(Some(why))
            };
            survey.add(listed);
        }
        survey.to_order.sort_unstable();
        for name in
            directory.keys().filter(|it| !it.is_empty() && for_handshake(directory, it).is_none())
        {
            let why = "visitors to any address get the same certificate, which lacks this one: put all addresses in one";
            survey.add(Listed::new(name, Source::TlsDir, None, now).with_error(Some(why)));
        }
        survey
    }

    fn add(&mut self, listed: Listed) {
        self.list.insert(listed.name.clone(), listed);
    }

    /// `None` if hopd neither has nor wants a certificate for the domain. A proxy may have one.
    pub fn ssl_status(&self, domain: &str, now: Moment) -> Option<SslStatus> {
        let served = || Some(Status::of(Some(find(&self.by_name, domain)?), now));
        Some(match self.list.get(domain).map(|it| it.status).or_else(served)? {
            Status::Pending => SslStatus::Pending,
            Status::Active | Status::Expiring | Status::Unused => SslStatus::Active,
            Status::Expired | Status::Error => SslStatus::Error,
        })
    }

    pub fn update_metrics(&self, metrics: &TlsMetrics) {
        let distinct = HashSet::<_>::from_iter(self.by_name.values().map(Arc::as_ptr));
        metrics.certificates.set(distinct.len() as u64);
        let in_use = || self.list.values().filter(|it| it.status != Status::Unused);
        let nearest = in_use().filter_map(|it| it.expires_at).min();
        metrics.nearest_expiry.set(nearest.map_or(0, |it| it.seconds().unsigned_abs()));
        let expiring =
            in_use().filter(|it| matches!(it.status, Status::Expiring | Status::Expired));
        metrics.expiring.set(expiring.count() as u64);
        metrics.lapsing.set(in_use().filter(|it| it.is_about_to_lapse).count() as u64);
        metrics.names_failing.set(in_use().filter(|it| it.error.is_some()).count() as u64);
    }

    pub fn take_list(&mut self) -> Vec<Listed> {
        std::mem::take(&mut self.list).into_values().collect()
    }
}

/// ACME takes over a name in `--tls-dir` just before its certificate expires. Whatever was meant to
/// renew that has evidently stopped.
fn is_about_to_lapse(certificate: &Certificate, now: Moment) -> bool {
    certificate.expires_at.since(now) <= (certificate.lifetime() / 10).min(DAY)
}

impl Status {
    fn of(certificate: Option<&Arc<Certificate>>, now: Moment) -> Self {
        match certificate {
            None => Self::Pending,
            Some(it) if it.expires_at <= now => Self::Expired,
            Some(it) if it.expires_at.since(now) < (it.lifetime() / 6).min(14 * DAY) => {
                Self::Expiring
            }
            Some(_) => Self::Active,
        }
    }
}

impl Listed {
    fn new(
        name: &str,
        source: Source,
        certificate: Option<&Arc<Certificate>>,
        now: Moment,
    ) -> Self {
        Self {
            name: if name.starts_with('.') { format!("*{name}") } else { name.to_owned() },
            status: Status::of(certificate, now),
            source,
            expires_at: certificate.map(|it| it.expires_at),
            next_order_at: None,
            error: None,
            is_about_to_lapse: certificate.is_some_and(|it| is_about_to_lapse(it, now)),
        }
    }

    fn with_error(self, error: Option<&str>) -> Self {
        let has_failed = self.status == Status::Pending && error.is_some();
        let status = if has_failed { Status::Error } else { self.status };
        Self { status, error: error.map(str::to_owned), ..self }
    }
}

/// Takes [`Listed`] certificates as JSON, which is how a status has them.
pub fn sort_by_need_of_attention(listed: &mut [serde_json::Value]) {
    listed.sort_by_key(|it| {
        (it["status"] == "unused", it["error"].is_null(), it["status"] == "active")
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(day: u32) -> Survey {
        let wanted = ["a.example", "x.wild.example", ".wild.example", ".b.example", "192.0.2.1"];
        let names = Names { wanted: wanted.map(String::from).into(), ..Names::default() };
        let wildcard = Arc::new(Certificate::for_days("*.wild.example", 0, 90));
        let directory = ByName::from([(".wild.example".into(), wildcard)]);
        Survey::new(
            &names,
            &WwwNames::default(),
            &directory,
            &Records::default(),
            Moment(0) + day * DAY,
        )
    }

    fn statuses(day: u32) -> String {
        let list = survey(day).take_list();
        Vec::from_iter(list.iter().map(|it| format!("{} {:?}", it.name, it.status))).join(", ")
    }

    #[test]
    fn only_exact_names_that_the_directory_lacks_are_ordered() {
        assert_eq!(survey(1).to_order, ["a.example"]);
        assert_eq!(
            statuses(1),
            "*.b.example Error, *.wild.example Active, 192.0.2.1 Error, a.example Pending, x.wild.example Active"
        );
    }

    #[test]
    fn a_name_is_taken_over_on_the_last_day_of_its_certificate_in_the_directory() {
        assert_eq!(survey(88).to_order, ["a.example"]);
        assert_eq!(survey(89).to_order, ["a.example", "x.wild.example"]);
        assert!(statuses(77).contains("*.wild.example Expiring"));
        assert!(statuses(90).contains("x.wild.example Expired"));
    }
}
