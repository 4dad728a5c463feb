//! What the compilers of Apache's and nginx's rules share.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    link::pattern::Expression,
    link::template::{Bank, Function, Name, Piece, Template},
    link::{HeaderSet, Invalid, Method},
    rewrite::{AccessList, Action, Check, Header, HeaderEdit, Place, Rule, Test, apache},
    values,
};

/// How a warning starts about a rule that hopd cannot honour.
pub(super) const REFUSED: &str = "the rule's requests get 404";
pub(super) const SKIPPED: &str = "rule skipped";
pub(super) const UNCERTAIN: &str = "a later redirect gives 404 wherever this could change it";
pub(super) const CLOSED: &str = "the restriction applies to every visitor";

/// How much text includes and macros may add by being used more than once.
pub(super) const MAX_REPEATED_BYTES: usize = 64 << 20;
pub(super) const TOO_MANY_REPEATS: &str = "it is included so often that the repeats exceed 64 MiB";

pub(super) struct Compiler {
    /// The files of a tree repeat the same few expressions thousands of times.
    regexes: HashMap<(String, bool), Result<Arc<Expression>, Invalid>>,
    names: HashMap<String, u32>,
    /// The last variable that was read though only a module sets it. Whoever warns of it takes it.
    pub guessed: Option<String>,
    pub server: ServerSettings,
}

/// All of an Apache server's settings that change how a rule is compiled.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct ServerSettings {
    /// Its `RewriteMap`s, or why one cannot be read. `None` if there is no server to have any.
    pub maps: Option<BTreeMap<String, Result<Function, Invalid>>>,
    /// `UseCanonicalName On`
    pub has_canonical_name: bool,
    /// The headers of `RequestHeader … early`, each with its new value if that is known.
    pub edited_headers: Vec<(String, Option<String>)>,
    /// It is known not to load `mod_proxy`.
    pub lacks_proxy: bool,
}

/// A test, and why it is only an approximation, if it is. It then holds at least whenever the real one would.
pub(super) type Compiled = (Test, Option<Invalid>);

impl Compiler {
    pub fn new() -> Self {
        Self {
            regexes: HashMap::new(),
            guessed: None,
            server: ServerSettings::default(),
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

    pub fn regex(&mut self, text: &str, ignores_case: bool) -> Result<Arc<Expression>, Invalid> {
        let key = (text.to_owned(), ignores_case);
        if let Some(known) = self.regexes.get(&key) {
            return known.clone();
        }
        let compiled = Expression::new(text, ignores_case).map(|mut regex| {
            let names = regex.group_names().into_iter().enumerate();
            regex.variables =
                names.filter_map(|(group, name)| Some((group, self.name(name?)))).collect();
            Arc::new(regex)
        });
        self.regexes.entry(key).or_insert(compiled).clone()
    }

    /// A test whose groups become those of its rule.
    pub fn matches(
        &mut self,
        subject: impl Into<Template>,
        text: &str,
        ignores_case: bool,
    ) -> Compiled {
        let check = self.regex(text, ignores_case).map(|it| Check::Matches(it, Bank::Rule));
        approximate(check.map(|it| Test::new(subject, it)))
    }
}

pub(super) fn constant(holds: bool) -> Test {
    Test { is_negated: holds, ..Test::new(Template::default(), Check::Never) }
}

pub(super) fn untestable(why: Invalid) -> Compiled {
    (constant(true), Some(why))
}

pub(super) fn approximate(test: Result<Test, Invalid>) -> Compiled {
    test.map_or_else(untestable, |it| (it, None))
}

/// Takes the effect out of a rule whose tests are approximate, and returns the warning. If it redirects, or
/// they still single out some requests, those get 404, and so reach no later rule that was not meant for them.
/// Otherwise it is skipped, and the machine refuses each redirect that it would have changed.
pub(super) fn disarm(rule: &mut Rule, could_answer: bool, why: &Invalid) -> String {
    let redirects = rule.has_action(|it| it.redirects() || matches!(it, Action::Refuse(_)));
    if redirects || could_answer && rule.is_selective() {
        return refuse(rule, why);
    }
    let refuses = rule.has_action(Action::is_refusal);
    let leads_on = matches!(rule.actions.last(), Some(Action::Chain(_)));
    let rewrites = rule.has_action(Action::is_internal_rewrite);
    let sets = rule.has_action(|it| matches!(it, Action::Set(..) | Action::Unset(_)));
    if refuses || leads_on || rewrites || sets || rule.skips_others() {
        cast_doubt(rule);
    } else {
        (rule.tests, rule.actions) = (vec![constant(false)], Vec::new());
    }
    match (refuses, rewrites) {
        (true, _) => format!("{CLOSED}: {why}"),
        (_, true) => {
            format!(
                "{SKIPPED}: {why}; {UNCERTAIN}, and if it rewrites to a path that is refused, {CLOSED}"
            )
        }
        _ if leads_on || rule.skips_others() => format!("{SKIPPED}: {why}; {UNCERTAIN}"),
        _ => format!("{SKIPPED}: {why}"),
    }
}

/// Makes a rule fail, though doubtfully wherever its tests hold. The machine then sends its refusals,
/// and doubts the variables that it would set.
pub(super) fn cast_doubt(rule: &mut Rule) {
    if rule.tests.last().is_some_and(|it| it.is_or_next) {
        rule.tests.push(constant(true));
    }
    rule.tests.push(Test::unknowable());
}

/// Leaves a variable as it is, in place of setting it to a value that hopd does not have.
pub(super) fn set_unknown(name: Name) -> Action {
    Action::Set(name, Template(vec![Piece::Variable(name), Piece::Doubt]))
}

pub(super) fn equals(subject: impl Into<Template>, other: &str) -> Test {
    Test::new(subject, Check::Equals { other: other.into(), ignores_case: false })
}

/// The methods in a list of names, in which GET also stands for HEAD.
pub(super) fn methods<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Method> {
    let named = |name: &str| Method::named(name.to_ascii_uppercase().as_bytes());
    let mut methods = Vec::from_iter(names.into_iter().map(named));
    methods.extend(methods.contains(&Method::Get).then_some(Method::Head));
    methods
}

pub(super) fn has_method(methods: &[Method], place: &Place) -> Test {
    Test::any(methods.iter().map(|it| equals(Piece::Method, it.name())), place)
}

/// Makes a rule answer 404, and returns the warning.
pub(super) fn refuse(rule: &mut Rule, why: &Invalid) -> String {
    rule.actions = vec![Action::Refuse(why.clone())];
    format!("{REFUSED}: {why}")
}

pub(super) fn header(name: &str, value: Template, is_always: bool) -> Result<Header, Invalid> {
    HeaderSet::new([(name, value.fixed().unwrap_or_default())])?;
    Ok(Header { name: name.trim().into(), value, only_if: None, is_always, edit: HeaderEdit::Add })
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

/// Holds if the first network that has the visitor's address is marked as true.
pub(super) fn is_from(lists: Vec<AccessList>) -> Test {
    Test::new(Template::default(), Check::IsFrom(lists))
}

/// A rule that answers 403.
pub(super) fn denial(place: Place, test: Test) -> Rule {
    Rule { place, tests: vec![test], actions: vec![Action::Answer(403, Template::default())] }
}
