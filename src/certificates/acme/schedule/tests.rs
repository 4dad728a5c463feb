use std::collections::HashMap;

use super::*;
use crate::certificates::certificate::Certificate;

fn day(number: u32) -> Moment {
    Moment(0) + DAY * number
}

fn issued(lifetime_days: u32, random: f64) -> Record {
    let mut record = Record::named("a.example");
    let certificate = Certificate::for_days("a.example", 100, 100 + lifetime_days);
    record.complete_order(certificate.into(), random, day(100));
    record
}

#[test]
fn renewal_is_spread_over_the_time_just_before_a_third_is_left() {
    assert_eq!([0.0, 1.0].map(|it| issued(90, it).renew_at()), [day(160), day(157)]);
    assert_eq!([0.0, 1.0].map(|it| issued(6, it).renew_at()), [day(104), day(104) - DAY / 5]);
}

#[test]
fn the_authority_moves_the_renewal_within_safe_bounds() {
    let mut issued = issued(90, 0.0).issued.unwrap();
    let mut suggest = |start, end, random| {
        issued.suggest([day(start), day(end)], Duration::ZERO, random, day(100));
        (issued.renew_at, issued.check_at.since(day(100)))
    };
    assert_eq!(suggest(120, 124, 0.25), (day(121), MINUTE));
    assert_eq!(suggest(120, 124, 0.75), (day(121), MINUTE), "the same window keeps its time");
    assert_eq!(suggest(130, 130, 0.5), (day(121), 6 * HOUR), "an empty window is invalid");
    assert_eq!(suggest(188, 200, 0.5).0, day(172));
    assert_eq!(suggest(1, 2, 0.5).0, day(100) + HOUR);
}

#[test]
fn a_failing_renewal_of_a_six_day_certificate_is_tried_until_the_end() {
    let mut record = issued(6, 0.0);
    let mut times = Vec::new();
    while let now = record.order_at(Moment(0))
        && now < day(106)
    {
        record.begin_order(now);
        record.fail_order(String::new(), None, now);
        times.push(now);
    }
    assert!((15..30).contains(&times.len()), "{}", times.len());
    assert!(day(106).since(times[times.len() - 1]) <= 15 * MINUTE);
}

#[test]
fn an_early_retry_still_obeys_retry_after() {
    let mut record = Record::named("a.example");
    record.begin_order(day(1));
    record.fail_order(String::new(), Some(3 * DAY), day(1));
    assert_eq!(record.order_at(day(2)), day(4));
}

/// One of Let's Encrypt's token buckets.
struct Bucket {
    capacity: u32,
    refill: Duration,
    full_at: Moment,
}

impl Bucket {
    fn new(capacity: u32, refill: Duration) -> Self {
        Self { capacity, refill, full_at: Moment(0) }
    }

    #[track_caller]
    fn take(&mut self, now: Moment) {
        self.full_at = self.full_at.max(now) + self.refill;
        assert!(self.full_at.since(now) <= self.refill * self.capacity, "a limit is exceeded");
    }
}

/// Runs orders that all fail, against the authority's limits. Returns how many were made.
fn fail_within_limits(names: u32, days: u32, reloads: bool, crashes: bool) -> u32 {
    let names = Vec::from_iter((0..names).map(|it| format!("{it}.example")));
    let (mut records, mut orders) = (Records::default(), 0);
    let (mut account, mut by_name) = (Bucket::new(300, Duration::from_secs(36)), HashMap::new());
    for now in (0..days * 24 * 20).map(|step| day(1) + 3 * MINUTE * step) {
        records.early_retry_at = if reloads { now } else { Moment(0) };
        while let Some((_, name)) = records.next_job(names.iter(), now) {
            account.take(now);
            let buckets = || [Bucket::new(5, 12 * MINUTE), Bucket::new(1152, DAY)];
            by_name.entry(name).or_insert_with(buckets).iter_mut().for_each(|it| it.take(now));
            let mut record = records.get(name);
            record.begin_order(now);
            if !crashes {
                record.fail_order(String::new(), None, now);
                record.switch_challenge(now);
            }
            records.by_name.insert(name.clone(), record);
            orders += 1;
        }
    }
    let new = ["new.example".to_owned()];
    assert_eq!(
        records.next_job(names.iter().chain(&new), day(1 + days)),
        Some((Job::Order, &new[0]))
    );
    orders
}

#[test]
fn dead_names_never_reach_a_limit_of_lets_encrypt() {
    assert!(fail_within_limits(100, 3, false, false) > 700);
    assert!(fail_within_limits(200, 2, false, true) > 1000);
    assert!(fail_within_limits(100, 2, true, false) > 700);
    assert!(fail_within_limits(1, 30, true, false) > MAX_FAILURES_TO_RETRY_EARLY);
}

#[test]
fn after_many_failures_an_early_retry_goes_on_for_as_long_as_it_succeeds() {
    let names = Vec::from_iter((0..200).map(|it| format!("{it}.example")));
    let mut records = Records::default();
    let run = |records: &mut Records, now, succeeds| {
        while let Some((Job::Order, name)) = records.next_job(names.iter(), now) {
            let record = records.by_name.entry(name.clone()).or_insert_with(|| Record::named(name));
            record.begin_order(now);
            if succeeds {
                record.complete_order(Certificate::for_days(name, 1, 90).into(), 0.0, now)
            } else {
                record.fail_order(String::new(), None, now)
            }
        }
    };
    for now in [day(1), day(1) + MINUTE] {
        run(&mut records, now, false);
    }
    let now = day(1) + 2 * MINUTE;
    assert_eq!(records.order_times(now)("99.example"), day(1) + MINUTE + HOUR);
    records.early_retry_at = now;
    run(&mut records, now, true);
    assert_eq!(records.certificates().count(), 200);
}
