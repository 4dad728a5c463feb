//! Who may visit: `Require`, and the older `Order`, `Allow` and `Deny`.
//!
//! hopd knows a visitor's address, method and variables, but no users or host names. What Apache opens
//! only to some of those, hopd opens to none. What Apache closes to some, hopd closes to all.

use ipnet::IpNet;

use super::{
    expression,
    sections::{ALL_METHODS, Section},
    variables,
};
use crate::{
    files::dialects::rules::{self, Compiler, network},
    link::{Invalid, Method},
    rewrite::{Action, Place, Rule, Stop, Test, apache::Precedence},
};

/// The access directives of a file, or of a section such as `<Files>`.
pub(super) struct Access {
    section: Section,
    /// For each of Apache's two modules, its directives with the methods that they apply to.
    directives: [Vec<(Directive, Vec<Method>)>; 2],
    /// Its last directive.
    place: Place,
    /// `AuthMerging And`: its `Require`s add to those that it would otherwise replace.
    pub is_merged: bool,
}

#[derive(Clone)]
enum Directive {
    /// `<RequireAll>` or one of its like.
    Open(Requiring),
    Close,
    /// `Require` or `Allow`.
    Grant(Visitors),
    /// `Require not` or `Deny`.
    Bar(Visitors),
    Order {
        denies_by_default: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Requiring {
    Any,
    All,
    None,
}

/// Those who are in one of the networks, or pass one of the tests.
#[derive(Clone, Default)]
struct Visitors {
    networks: Vec<IpNet>,
    tests: Vec<Test>,
    /// There are others too, whom hopd cannot tell.
    is_incomplete: bool,
}

impl Access {
    pub fn new(section: Section) -> Self {
        Self { section, directives: Default::default(), place: Place::default(), is_merged: false }
    }

    pub fn for_section(&self, section: Section) -> Self {
        Self { section, directives: self.directives.clone(), place: self.place.clone(), ..*self }
    }

    pub fn open(&mut self, kind: Requiring) {
        self.directives[0].push((Directive::Open(kind), ALL_METHODS.into()));
    }

    pub fn close(&mut self) {
        self.directives[0].push((Directive::Close, ALL_METHODS.into()));
    }

    /// Takes a directive whose name is in lower case. The error is a warning about what
    /// hopd cannot test.
    pub fn read(
        &mut self,
        (name, arguments): (&str, &str),
        methods: &[Method],
        place: &Place,
        compiler: &mut Compiler,
    ) -> Result<(), Invalid> {
        self.place = place.clone();
        let lower = arguments.to_ascii_lowercase();
        let words = Vec::from_iter(lower.split_whitespace().map(|it| it.trim_matches('"')));
        let (is_barred, visitors) = match (name, &words[..]) {
            ("order", words) => {
                let denies_by_default = !words.first().is_some_and(|it| it.starts_with("deny"));
                self.directives[1].push((Directive::Order { denies_by_default }, methods.into()));
                return Ok(());
            }
            ("require", ["expr", ..] | ["not", "expr", ..]) => {
                let text = arguments[lower.find("expr").unwrap_or_default() + 4..].trim();
                let quoted = text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                let test = expression::test(quoted.unwrap_or(text), place, compiler);
                (words[0] == "not", test.map_or(Visitors::unknown(), Visitors::passing))
            }
            ("require", ["not", words @ ..]) => (true, Visitors::required(words, place, compiler)),
            ("require", words) => (false, Visitors::required(words, place, compiler)),
            (_, words) => (name == "deny", Visitors::listed(words.iter().skip(1), compiler)),
        };
        let is_incomplete = visitors.is_incomplete;
        let directive =
            if is_barred { Directive::Bar(visitors) } else { Directive::Grant(visitors) };
        self.directives[usize::from(name != "require")].push((directive, methods.into()));
        if is_incomplete {
            let why = "is not something that hopd can test, so it lets nobody through";
            return Err(Invalid::new(arguments, why));
        }
        Ok(())
    }

    /// The rules of one of the two modules: one for each set of methods that have the same directives.
    pub fn rules(&self, module: usize) -> Vec<(Precedence, Rule)> {
        let place = &self.place;
        let mut classes = Vec::<(Vec<usize>, Vec<Method>)>::new();
        for method in ALL_METHODS {
            let all = self.directives[module].iter().enumerate();
            let own = Vec::from_iter(all.filter(|it| it.1.1.contains(&method)).map(|it| it.0));
            match classes.iter_mut().find(|it| it.0 == own) {
                Some((_, methods)) => methods.push(method),
                None => classes.push((own, vec![method])),
            }
        }
        let Section { precedence, tests, .. } = &self.section;
        let overrides = *precedence != Precedence::Untestable && !(self.is_merged && module == 0);
        let rule = |(own, methods): (Vec<usize>, Vec<Method>)| {
            let directives = &mut own.iter().map(|&at| &self.directives[module][at].0);
            let admitted = if module == 0 {
                admitted_by_group(Requiring::Any, false, directives, place)?.0
            } else {
                admitted_in_order(directives, place)?
            };
            let mut tests = tests.clone();
            tests.extend((methods != ALL_METHODS).then(|| rules::has_method(&methods, place)));
            let denial = rules::denial(place.clone(), admitted.negated());
            let mut actions = vec![Action::Apply(denial.into())];
            actions.extend(overrides.then_some(Action::Stop(Stop::Last)));
            Some((*precedence, Rule { place: place.clone(), tests, actions }))
        };
        classes.into_iter().filter_map(rule).collect()
    }
}

/// Takes the directives up to the group's end. Returns who passes it, and whether that can admit them
/// or only leaves them to the other directives. `is_negated` says that those who pass end up barred.
fn admitted_by_group(
    kind: Requiring,
    is_negated: bool,
    directives: &mut dyn Iterator<Item = &Directive>,
    place: &Place,
) -> Option<(Test, bool)> {
    let is_negated = is_negated != (kind == Requiring::None);
    let (mut granted, mut barred) = (Visitors::default(), Visitors::default());
    let (mut is_empty, mut can_admit) = (true, false);
    while let Some(directive) = directives.next() {
        let (passing, admits) = match directive {
            Directive::Open(inner) => {
                let Some((test, admits)) = admitted_by_group(*inner, is_negated, directives, place)
                else {
                    continue;
                };
                (Visitors::passing(if admits { test } else { test.negated() }), admits)
            }
            Directive::Grant(visitors) => (visitors.completed(is_negated), true),
            Directive::Bar(visitors) => (visitors.completed(!is_negated), false),
            Directive::Close | Directive::Order { .. } => break,
        };
        (is_empty, can_admit) = (false, can_admit || admits);
        match (admits, kind) {
            (true, Requiring::All) => barred.tests.push(passing.into_test(place).negated()),
            (true, _) => granted.extend(passing),
            (false, _) => barred.extend(passing),
        }
    }
    if kind != Requiring::All {
        barred.tests.push(granted.into_test(place).negated());
    }
    let fails = barred.into_test(place);
    let outcome =
        if kind == Requiring::None { (fails, false) } else { (fails.negated(), can_admit) };
    (!is_empty).then_some(outcome)
}

fn admitted_in_order(
    directives: &mut dyn Iterator<Item = &Directive>,
    place: &Place,
) -> Option<Test> {
    let (mut allowed, mut denied) = (Visitors::default(), Visitors::default());
    let (mut directives, mut is_strict) = (directives.peekable(), false);
    directives.peek()?;
    for directive in directives {
        match directive {
            Directive::Grant(visitors) => allowed.extend(visitors.completed(false)),
            Directive::Bar(visitors) => denied.extend(visitors.completed(true)),
            Directive::Order { denies_by_default } => is_strict = *denies_by_default,
            Directive::Open(_) | Directive::Close => {}
        }
    }
    let (allowed, denied) = (allowed.into_test(place), denied.into_test(place));
    Some(if is_strict {
        Test::any([allowed.negated(), denied], place).negated()
    } else {
        Test::any([allowed, denied.negated()], place)
    })
}

impl Visitors {
    fn passing(test: Test) -> Self {
        Self { tests: vec![test], ..Self::default() }
    }

    fn unknown() -> Self {
        Self { is_incomplete: true, ..Self::default() }
    }

    /// Reads the arguments of a `Require`.
    fn required(words: &[&str], place: &Place, compiler: &mut Compiler) -> Self {
        match words {
            ["all", "granted"] => Self::passing(rules::constant(true)),
            ["all", "denied"] => Self::default(),
            ["local"] => Self::listed(&["127", "::1"], compiler),
            ["ip", networks @ ..] => Self::listed(networks, compiler),
            ["ssl"] => Self::passing(variables::is_set("HTTPS", compiler)),
            ["env", names @ ..] => {
                let tests = names.iter().map(|it| variables::is_set(it, compiler)).collect();
                Self { tests, ..Self::default() }
            }
            ["method", names @ ..] => {
                let mut methods = rules::methods(names.iter().copied());
                let is_incomplete = methods.contains(&Method::Other);
                methods.retain(|it| *it != Method::Other);
                Self { is_incomplete, ..Self::passing(rules::has_method(&methods, place)) }
            }
            _ => Self::unknown(),
        }
    }

    /// Reads what follows `Allow from` or `Deny from`.
    fn listed<'a>(words: impl IntoIterator<Item = &'a &'a str>, compiler: &mut Compiler) -> Self {
        let mut visitors = Self::default();
        for word in words.into_iter().take_while(|it| !it.starts_with('#')) {
            match word.strip_prefix("env=") {
                Some(name) if let Some(name) = name.strip_prefix('!') => {
                    visitors.tests.push(variables::is_set(name, compiler).negated())
                }
                Some(name) => visitors.tests.push(variables::is_set(name, compiler)),
                None if let Some(networks) = networks(word) => visitors.networks.extend(networks),
                None => visitors.is_incomplete = true,
            }
        }
        visitors
    }

    /// Takes those whom hopd cannot tell for everyone if they are barred, and otherwise for nobody.
    fn completed(&self, are_barred: bool) -> Self {
        if self.is_incomplete && are_barred {
            Self::passing(rules::constant(true))
        } else {
            self.clone()
        }
    }

    fn extend(&mut self, other: Self) {
        self.networks.extend(other.networks);
        self.tests.extend(other.tests);
    }

    fn into_test(mut self, place: &Place) -> Test {
        if !self.networks.is_empty() {
            self.tests
                .push(rules::is_from(vec![self.networks.iter().map(|it| (*it, true)).collect()]));
        }
        match <[_; 1]>::try_from(self.tests) {
            Ok([only]) => only,
            Err(tests) => Test::any(tests, place),
        }
    }
}

/// Apache also takes the first one to three numbers of an address, such as `10.1`, and a netmask.
pub(super) fn networks(word: &str) -> Option<Vec<IpNet>> {
    let (start, count) = (word.trim_end_matches('.'), word.split_terminator('.').count());
    let padded = format!("{start}{}/{}", ".0".repeat(4_usize.saturating_sub(count)), 8 * count);
    let masked = || {
        let (address, mask) = word.split_once('/')?;
        Some(vec![IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok()?])
    };
    network(word).or_else(|| network(&padded)).or_else(masked)
}
