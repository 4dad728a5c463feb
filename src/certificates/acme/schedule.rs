//! When to order, renew and try again. Nothing here does I/O or reads a clock.
//!
//! The numbers keep hopd within Let's Encrypt's limits, which docs/certificates.md lists.

use std::time::Duration;

use super::record::{ACCOUNT, Attempts, Issued, Pair, Record, Records};
use crate::{
    certificates::{DAY, HOUR, MINUTE},
    link::Moment,
};

/// The wait after a name's first, second and later failures in a row.
const BACK_OFF_MINUTES: [u32; 7] = [1, 10, 60, 3 * 60, 6 * 60, 12 * 60, 24 * 60];
/// The authority allows a name this many failed validations an hour.
const FAILURES_PER_HOUR: u32 = 5;
/// The authority stops serving a name after 1,152 failures in a row, unless they come only once a
/// day. Early retries end before that.
const MAX_FAILURES_TO_RETRY_EARLY: u32 = 1000;
/// The account may make 100 orders an hour. Failed retries must leave some of them for new names.
const FAILED_RETRIES_PER_HOUR: usize = 70;
/// Early retries have some more, so that they can find out that the names work now.
const FAILED_EARLY_RETRIES_PER_HOUR: usize = 90;
/// How long an order is left to the replica that last saved it.
pub(super) const LEASE: Duration = Duration::from_secs(20);
/// An order that is still open after this long has failed.
pub(super) const ORDER_TIMEOUT: Duration = HOUR;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    /// Renew the name's certificate, or continue its open order. These come first.
    Renew,
    Order,
    /// Ask the authority when to renew.
    Check,
}

impl Records {
    /// The most urgent job that is due for any of `names`.
    pub(super) fn next_job<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
        now: Moment,
    ) -> Option<(Job, &'a String)> {
        if self.store_error.is_some() || now < self.paused_until() {
            return None;
        }
        let budget = RetryBudget::of(self, now);
        let (job, .., name) = names
            .filter_map(|name| {
                // If the account's limit is reached, the `www.` names are the ones to wait.
                let is_www = name.starts_with("www.");
                let Some(record) = self.by_name.get(name) else {
                    return Some((Job::Order, 0, Moment(0), is_www, name));
                };
                let job = record.job(self.early_retry_at, now)?;
                let Attempts { failures, last_at, .. } = record.attempts;
                (budget.allows_at(record) <= now).then_some((job, failures, last_at, is_www, name))
            })
            .min()?;
        Some((job, name))
    }

    /// Returns a function that gives the earliest time of a name's next order.
    pub fn order_times(&self, now: Moment) -> impl Fn(&str) -> Moment {
        let budget = RetryBudget::of(self, now);
        move |name| {
            let own = self
                .by_name
                .get(name)
                .map(|it| it.order_at(self.early_retry_at).max(budget.allows_at(it)));
            own.unwrap_or(now).max(self.paused_until()).max(now)
        }
    }

    /// After the authority has failed as a whole, it is asked nothing until then.
    fn paused_until(&self) -> Moment {
        let Some(Record { attempts, .. }) = self.by_name.get(ACCOUNT) else { return Moment(0) };
        if attempts.last_at < self.early_retry_at {
            attempts.refused_until
        } else {
            attempts.next_at.max(attempts.refused_until)
        }
    }
}

/// The retries of the last hour that have failed or are under way, across all names.
struct RetryBudget {
    /// Newest first.
    times: Vec<Moment>,
    early_retry_at: Moment,
    now: Moment,
}

impl RetryBudget {
    fn of(records: &Records, now: Moment) -> Self {
        let all = records.by_name.values().flat_map(|it| &it.attempts.retried_at);
        let mut times = Vec::from_iter(all.copied().filter(|&it| now.since(it) < HOUR));
        times.sort_unstable_by(|a, b| b.cmp(a));
        Self { times, early_retry_at: records.early_retry_at, now }
    }

    fn allows_at(&self, record: &Record) -> Moment {
        let is_early = record.attempts.last_at < self.early_retry_at;
        let limit = if is_early { FAILED_EARLY_RETRIES_PER_HOUR } else { FAILED_RETRIES_PER_HOUR };
        let oldest = self.times.get(limit - 1).filter(|_| record.is_retry(self.now));
        oldest.map_or(Moment(0), |&it| it + HOUR)
    }
}

impl Record {
    fn job(&self, early_retry_at: Moment, now: Moment) -> Option<Job> {
        if self.order_at(early_retry_at) <= now {
            let is_under_way = self.order.is_some() || self.is_valid(now);
            return Some(if is_under_way { Job::Renew } else { Job::Order });
        }
        let issued = self.issued.as_ref()?;
        (issued.check_at <= now && now < issued.renew_at).then_some(Job::Check)
    }

    /// Whether the next job is a new order after a failure. A renewal is exempt from the account's limit.
    fn is_retry(&self, now: Moment) -> bool {
        self.attempts.failures > 0 && self.order.is_none() && !self.is_valid(now)
    }

    fn is_valid(&self, now: Moment) -> bool {
        self.certificate().is_some_and(|it| now < it.expires_at)
    }

    pub fn renew_at(&self) -> Moment {
        self.issued.as_ref().map_or(Moment(0), |it| it.renew_at)
    }

    fn order_at(&self, early_retry_at: Moment) -> Moment {
        let Attempts { failures, last_at, next_at, refused_until, .. } = self.attempts;
        let is_hurried = self.order.is_none()
            && last_at < early_retry_at
            && failures < MAX_FAILURES_TO_RETRY_EARLY;
        let at = if !is_hurried {
            next_at
        } else if failures < FAILURES_PER_HOUR - 1 {
            early_retry_at
        } else {
            last_at + HOUR / FAILURES_PER_HOUR
        };
        at.min(next_at).max(refused_until).max(self.renew_at())
    }

    /// Whether the record of a name that is no longer wanted can be deleted. It is kept for a while,
    /// so that removing and adding a name neither skips its back-off nor orders it again.
    pub fn is_obsolete(&self, now: Moment) -> bool {
        self.name != ACCOUNT && !self.is_valid(now) && now.since(self.attempts.last_at) > 30 * DAY
    }

    pub fn begin_order(&mut self, now: Moment) {
        if self.is_retry(now) {
            self.attempts.retried_at.retain(|&it| now.since(it) < HOUR);
            self.attempts.retried_at.push(now);
        }
        self.attempts.failures = self.attempts.failures.saturating_add(1);
        self.attempts.last_at = now;
        self.attempts.next_at = now + self.back_off(now);
    }

    fn back_off(&self, now: Moment) -> Duration {
        let step =
            (self.attempts.failures.saturating_sub(1) as usize).min(BACK_OFF_MINUTES.len() - 1);
        let wait = MINUTE * BACK_OFF_MINUTES[step];
        // A renewal gets several more attempts before the certificate expires, however short its life.
        let time_left =
            self.certificate().filter(|_| self.is_valid(now)).map(|it| it.expires_at.since(now));
        time_left.map_or(wait, |it| wait.min((it / 4).max(15 * MINUTE)))
    }

    pub fn fail_order(&mut self, error: String, retry_after: Option<Duration>, now: Moment) {
        self.order = None;
        self.attempts.error = Some(error);
        self.attempts.next_at = now + self.back_off(now);
        self.attempts.refused_until = now + retry_after.unwrap_or_default();
    }

    /// The next order uses the other kind of challenge, since a firewall or a proxy may block just
    /// one. After a first failure, it is made at once.
    pub fn switch_challenge(&mut self, now: Moment) {
        self.attempts.prefers_tls = !self.attempts.prefers_tls;
        if self.attempts.failures == 1 {
            self.attempts.next_at = now;
        }
    }

    /// The attempt could not go on, through no fault of the name. If it made no order, it does not
    /// count.
    pub fn postpone(&mut self, wait: Duration, now: Moment) {
        if self.order.is_none() {
            self.attempts.failures = self.attempts.failures.saturating_sub(1);
            self.attempts.retried_at.pop_if(|it| *it == self.attempts.last_at);
        }
        self.attempts.next_at = now + wait;
    }

    /// `random` is from 0 to 1.
    pub fn complete_order(&mut self, pair: Pair, random: f64, now: Moment) {
        let (lifetime, expires_at) = (pair.certificate.lifetime(), pair.certificate.expires_at);
        let mut issued =
            Issued { pair, obtained_at: now, renew_at: now, window: None, check_at: now };
        issued.renew(expires_at - lifetime / 3 - (lifetime / 30).mul_f64(random));
        self.attempts = Attempts {
            last_at: now,
            prefers_tls: self.attempts.prefers_tls,
            ..Attempts::default()
        };
        (self.order, self.issued) = (None, Some(issued));
    }
}

impl Issued {
    /// Takes the authority's renewal information (RFC 9773, 4.2). `random` is from 0 to 1.
    pub fn suggest(
        &mut self,
        [start, end]: [Moment; 2],
        retry_after: Duration,
        random: f64,
        now: Moment,
    ) {
        if end <= start {
            return self.check_failed(now);
        }
        if self.window.replace([start, end]) != Some([start, end]) {
            self.renew(start + end.since(start).mul_f64(random));
        }
        self.check_at = now + retry_after.clamp(MINUTE, DAY);
    }

    /// After a temporary error (RFC 9773, 4.3.3).
    pub fn check_again_soon(&mut self, retry_after: Option<Duration>, now: Moment) {
        self.check_at = now + retry_after.unwrap_or_default().clamp(30 * MINUTE, DAY);
    }

    /// After any other error.
    pub fn check_failed(&mut self, now: Moment) {
        self.check_at = now + 6 * HOUR;
    }

    /// A late time is moved to leave room for retries. A very early one is moved too, or a wrong
    /// clock or window would cause an endless loop of orders.
    fn renew(&mut self, at: Moment) {
        let (lifetime, expires_at) =
            (self.pair.certificate.lifetime(), self.pair.certificate.expires_at);
        self.renew_at =
            at.min(expires_at - lifetime / 5).max(self.obtained_at + (lifetime / 5).min(HOUR));
    }
}

impl Attempts {
    /// For the account: the authority could not be reached, or refuses everything.
    pub fn pause(&mut self, retry_after: Option<Duration>, now: Moment) {
        self.failures = self.failures.saturating_add(1);
        self.last_at = now;
        let back_off = Duration::from_secs(1 << self.failures.min(10));
        self.next_at = now + retry_after.unwrap_or(back_off).max(Duration::from_secs(2));
        self.refused_until = now + retry_after.unwrap_or_default();
    }
}

#[cfg(test)]
mod tests;
