//! Visitors.

use crate::{
    model::{
        run::Run,
        state::{LANGUAGES, Outcome, Place, Visitor},
    },
    support::{BROWSER, Client},
};

/// More referrers than a report's list of the most frequent would hold.
const CROWD: usize = 300;

fn draw_visitor(run: &mut Run) -> Visitor {
    Visitor {
        is_bot: run.one_in(6),
        language: if run.one_in(2) { "en" } else { run.pick(&LANGUAGES) },
        referrer: run.pick(&["news.example", "blog.example", "mail.example"]).into(),
        utm_source: run.pick(&["letter", "Letter", "poster"]),
    }
}

/// Returns the answer, once it is known to be right.
fn ask(run: &mut Run, client: &mut Client, place: Place, visitor: &Visitor) -> String {
    let query = format!("?utm_source={}", visitor.utm_source);
    let headers = [
        if visitor.is_bot { "User-Agent: curl/8.0" } else { BROWSER },
        &format!("Accept-Language: {}", visitor.language),
        &format!("Referer: https://{}/", visitor.referrer),
    ];
    let got = client.request("GET", &(place.url() + &query), &headers, "").summary();
    let right = match run.model.visit(place, visitor) {
        Outcome::Redirected { status, target } => format!("{status} {target}{query}"),
        Outcome::Refused(status) | Outcome::Uncounted(status) => status.to_string(),
    };
    let link = run.model.at(place).and_then(|id| run.model.links[id].live());
    run.expect(&format!("the answer to {visitor:?} from {link:?}"), &got, &right);
    got
}

pub fn visit(run: &mut Run) {
    let place = run.place();
    visit_at(run, place);
}

pub fn visit_at(run: &mut Run, place: Place) {
    let visitor = draw_visitor(run);
    let answer = ask(run, &mut run.replica.connect(), place, &visitor);
    run.note(&format!("visit {} as {visitor:?} -> {answer}", place.url()));
}

/// Each visitor comes from a site of its own, apart from the last ones, who share one.
pub fn crowd(run: &mut Run) {
    let (place, mut client, name) = (run.place(), run.replica.connect(), run.model.unique());
    run.note(&format!("a crowd from {CROWD} referrers visits {}", place.url()));
    for number in 0..CROWD + 20 {
        let referrer = format!("{}.crowd-{name}.example", number.min(CROWD - 1));
        let visitor = Visitor { referrer, ..draw_visitor(run) };
        ask(run, &mut client, place, &visitor);
    }
}
