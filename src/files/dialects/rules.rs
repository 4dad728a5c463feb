//! What the compilers of Apache's and nginx's rules share.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    link::{HeaderSet, Invalid},
    rewrite::{
        Action, Bank, Check, Header, Inexact, Name, Place, Regex, Rule, Template, Test, apache,
    },
    values,
};

/// How a warning starts about a rule that hopd cannot honour.
pub(super) const REFUSED: &str = "the rule's requests get 404";
pub(super) const SKIPPED: &str = "rule skipped";

pub(super) struct Compiler {
    /// The files of a tree repeat the same few expressions thousands of times.
    regexes: HashMap<(String, bool), Result<Arc<Regex>, Inexact>>,
    names: HashMap<String, u32>,
}

/// A test, and why it is only an approximation, if it is. It then holds at least whenever the real one would.
pub(super) type Compiled = (Test, Option<Invalid>);

impl Compiler {
    pub fn new() -> Self {
        Self {
            regexes: HashMap::new(),
            names: HashMap::from([("status".into(), apache::STATUS.id)]),
        }
    }

    /// Both servers ignore the case of a variable's name.
    pub fn name(&mut self, text: &str) -> Name {
        let next = self.names.len() as u32;
        Name { id: *self.names.entry(text.to_ascii_lowercase()).or_insert(next), redirects: 0 }
    }

    pub fn has_name(&self, lower_case: &str) -> bool {
        self.names.contains_key(lower_case)
    }

    pub fn regex(&mut self, text: &str, ignores_case: bool) -> Result<Arc<Regex>, Inexact> {
        let key = (text.to_owned(), ignores_case);
        if let Some(known) = self.regexes.get(&key) {
            return known.clone();
        }
        let compiled = Regex::new(text, ignores_case).map(|mut regex| {
            regex.variables = regex
                .expression
                .group_names()
                .map(|(group, name)| (group, self.name(name)))
                .collect();
            Arc::new(regex)
        });
        self.regexes.entry(key).or_insert(compiled).clone()
    }

    pub fn matches(
        &mut self,
        subject: impl Into<Template>,
        text: &str,
        ignores_case: bool,
        is_negated: bool,
        bank: Bank,
    ) -> Compiled {
        match self.regex(text, ignores_case) {
            Ok(regex) => {
                (Test { is_negated, ..Test::new(subject, Check::Matches(regex, bank)) }, None)
            }
            Err(Inexact { why, wider: Some(regex) }) if !is_negated => {
                (Test::new(subject, Check::Matches(regex, bank)), Some(why))
            }
            Err(Inexact { why, .. }) => untestable(why),
        }
    }
}

pub(super) fn constant(holds: bool) -> Test {
    Test { is_negated: holds, ..Test::new(Template::default(), Check::Never) }
}

pub(super) fn untestable(why: Invalid) -> Compiled {
    (constant(true), Some(why))
}

/// Takes the effect out of a rule whose tests are approximate, and returns the warning. If they still
/// single out some requests, those get 404, and so reach no later rule that was not meant for them.
pub(super) fn disarm(rule: &mut Rule, could_answer: bool, why: &Invalid) -> String {
    if could_answer && rule.is_selective() {
        return refuse(rule, why);
    }
    (rule.tests, rule.actions) = (vec![constant(false)], Vec::new());
    format!("{SKIPPED}: {why}")
}

/// Makes a rule answer 404, and returns the warning.
pub(super) fn refuse(rule: &mut Rule, why: &Invalid) -> String {
    rule.actions = vec![Action::Refuse(why.clone())];
    format!("{REFUSED}: {why}")
}

pub(super) fn header(name: &str, value: Template, is_always: bool) -> Result<Header, Invalid> {
    HeaderSet::new([(name, value.fixed().unwrap_or_default())])?;
    Ok(Header { name: name.trim().into(), value, only_if: None, is_always })
}

pub(super) fn open_redirect(target: &str) -> Invalid {
    Invalid::new(target, "would let a visitor choose the host")
}

pub(super) const EVERYONE: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0),
];

/// Reads `all`, a network or an address.
pub(super) fn network(text: &str) -> Option<Vec<IpNet>> {
    let one = values::network(text).ok();
    if text == "all" { Some(EVERYONE.into()) } else { Some(vec![one?]) }
}

/// A rule that answers 403 if the first of `networks` to hold the visitor's address is marked as denied.
pub(super) fn denial(place: Place, networks: Vec<(IpNet, bool)>) -> Arc<Rule> {
    let tests = vec![Test::new(Template::default(), Check::IsFrom(networks))];
    Arc::new(Rule { place, tests, actions: vec![Action::Answer(403, Template::default())] })
}
