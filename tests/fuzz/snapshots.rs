//! Input: a byte that describes the visitor, a line with a URL, and a payload as Redis holds it.

use hopd::{
    gates::GateResults,
    link::{
        Admission, Agent, DomainPolicy, GateQuestion, Gatekeeper, GeoLevel, Method, SigningKey,
        Snapshot, StoredLink, Verdict, Visit, Visitor,
        routing::{Choice, Route},
    },
    linkctrl::{ClickIds, paths},
};

use crate::common::{check_redirect, check_stays_local, first_line, records, visit};

pub fn run(data: &[u8]) {
    let Some((&traits, rest)) = data.split_first() else { return };
    let (url, payload) = first_line(rest);
    StoredLink::may_be_stale(payload);
    let Some(link) = StoredLink::unpack(payload) else { return };
    assert_eq!(StoredLink::unpack(&link.pack()), Some(link));
    if !StoredLink::is_payload(payload) {
        return;
    }
    link.snapshot.needs_database();
    link.snapshot.program.serves_everyone();

    let method = [Method::Get, Method::Head, Method::Post, Method::Other][usize::from(traits >> 6)];
    let signing_key = Some(SigningKey { domain: link.id, secret: vec![0; 32] });
    let (visitor, policy) =
        (Someone(traits), DomainPolicy { signing_key, ..DomainPolicy::default() });
    visit(url, |visit| {
        let visit =
            Visit { method, visitor: &visitor, gatekeeper: &visitor, policy: &policy, ..visit };
        let mut written = Vec::new();
        if paths::write_cleaned(visit.path, visit.query, &mut written) {
            check_stays_local(&written);
        }
        paths::write_key(paths::split_path(visit.path).0, &mut written);
        link.extension.map(|it| ClickIds(it).attribute(Choice::Rule(Route::at(0)), visit.query));
        for rest in [None, visit.path.get(1..)] {
            let mut location = Vec::new();
            if let Some(verdict) = link.snapshot.decide(&visit, b"/", rest, &mut location) {
                check_redirect(verdict, &location);
            }
        }
    });
}

struct Someone(u8);

impl Someone {
    fn has(&self, bit: u8) -> bool {
        self.0 >> bit & 1 == 1
    }
}

impl Visitor for Someone {
    fn agent(&self) -> Agent {
        let device = if self.has(0) { Agent::BOT } else { "mobile" };
        Agent { device, browser: "Safari", os: "iOS", is_browser: !self.has(0) }
    }

    fn location_at(&self, which: GeoLevel) -> &str {
        ["GB", "ENG", "Zürich"][which as usize]
    }

    fn language(&self) -> &[u8] {
        b"pt-BR"
    }

    fn random_below(&self, bound: u64) -> u64 {
        if self.has(1) { bound - 1 } else { 0 }
    }
}

impl Gatekeeper for Someone {
    fn admit<'a>(
        &self,
        link: &Snapshot<'a>,
        visit: &Visit,
        key: &[u8],
    ) -> Result<(Choice, &'a [u8]), Verdict> {
        let mut results = GateResults {
            is_returning: self.has(2).then_some(self.has(3)),
            ..GateResults::default()
        };
        let first = results.admit(link, visit, key);
        let (Err(Verdict::Ask(GateQuestion::MayPass(check))), true) = (first, self.has(4)) else {
            return first;
        };
        results.admission =
            Some((check, Admission::Granted { rotation: if self.has(5) { u64::MAX } else { 0 } }));
        results.admit(link, visit, key)
    }
}

pub fn payloads() -> Vec<Vec<u8>> {
    let id = Default::default();
    let records = records();
    let click_ids = ClickIds::pack(id, &[(Choice::Rule(Route::at(0)), id)], &["abc".into()]);
    let links = [None, Some(&click_ids[..])].into_iter().flat_map(|extension| {
        records.iter().map(move |it| StoredLink {
            id,
            covers_subtree: false,
            extension,
            snapshot: it.snapshot(),
        })
    });
    links.map(|link| link.pack()).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let start = b"\x14/x?q=%C3%A9&utm_source=a&exp=1&sig=AA\n";
    payloads().iter().map(|payload| [start, &payload[..]].concat()).collect()
}
