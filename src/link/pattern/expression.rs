//! Regular expressions over bytes. They run in linear time, unless they have lookaround or backreferences.

use std::{ops::Range, sync::LazyLock};

use regex_automata::{
    Input,
    nfa::thompson::{
        self,
        pikevm::{Cache, PikeVM},
    },
};
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind, Look},
};
use smallvec::SmallVec;

use super::{
    Captures, MAX_CAPTURES, Steps, WorkBudget,
    backtracking::Backtracker,
    literals::{self, AnyOf},
    pcre,
    work::StepCounter,
};
use crate::link::{Invalid, template::Name};

pub(super) const MAX_COMPILED_BYTES: usize = 256 << 10;
/// How many times as much a step costs when the engine also tracks a few capture groups.
const CAPTURE_COST_FACTOR: usize = 2;

/// Where the whole match and each group are in the subject. A group that took no part is empty.
pub type Spans = SmallVec<[Range<usize>; MAX_CAPTURES]>;

static NO_MACHINE: LazyLock<Option<PikeVM>> = LazyLock::new(|| PikeVM::never_match().ok());

/// One thread's scratch space for running any expression, so that no expression needs a pool or a
/// lock of its own.
#[derive(Debug, Default)]
pub struct ExpressionCache {
    machine: Option<Box<Cache>>,
    step_counter: StepCounter,
    folded: Vec<u8>,
    pub work: WorkBudget,
}

#[derive(Debug, Clone)]
enum Engine {
    Linear(PikeVM),
    Backtracking(Backtracker),
}

#[derive(Debug, Clone)]
pub struct Expression {
    engine: Engine,
    /// The groups that also set a variable of Apache's or nginx's rules.
    pub variables: Vec<(usize, Name)>,
    /// The source text, less what needs backtracking. It is parsed again to make example URLs.
    text: String,
    pub(super) outline: Steps,
    required: Vec<AnyOf>,
    /// Text that every matching subject ends with, in lower case. It rejects most subjects cheaply.
    ending: Vec<u8>,
    /// A bit for each of the [`listed_groups`](Self::listed_groups).
    listed: u16,
}

fn parse(text: &str, ignores_case: bool) -> Result<Hir, Invalid> {
    let mut parser =
        ParserBuilder::new().unicode(false).utf8(false).case_insensitive(ignores_case).build();
    let parsed = parser.parse(&pcre::translate(text));
    parsed.map_err(|error| {
        cannot_run(text, error.to_string().rsplit("error: ").next().unwrap_or_default())
    })
}

fn cannot_run(text: &str, why: &str) -> Invalid {
    Invalid::new(text, format_args!("is not an expression that hopd can run: {why}"))
}

fn compile(text: &str, hir: &Hir) -> Result<PikeVM, Invalid> {
    let config = thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_COMPILED_BYTES));
    let nfa = thompson::Compiler::new().configure(config).build_from_hir(hir);
    nfa.and_then(PikeVM::new_from_nfa)
        .map_err(|error| Invalid::new(text, format_args!("cannot be compiled: {error}")))
}

impl Expression {
    pub fn new(text: &str, ignores_case: bool) -> Result<Self, Invalid> {
        let (engine, hir, linear_text) = match parse(text, ignores_case) {
            Ok(hir) => (Engine::Linear(compile(text, &hir)?), hir, text.to_owned()),
            Err(why) => {
                let translated = pcre::translate(text);
                let wider = Backtracker::wider_form(&translated).ok_or(why)?;
                let engine = Backtracker::new(&translated, ignores_case);
                let engine = engine.map_err(|why| cannot_run(text, &why))?;
                (Engine::Backtracking(engine), parse(&wider, ignores_case)?, wider)
            }
        };
        let expression = Self {
            engine,
            variables: Vec::new(),
            text: linear_text,
            outline: outline(&hir),
            required: literals::required(&hir),
            ending: literals::ending(&hir),
            listed: listed_groups(&hir),
        };
        if expression.groups() >= MAX_CAPTURES {
            return Err(Invalid::new(text, format_args!("has {MAX_CAPTURES} groups or more")));
        }
        Ok(expression)
    }

    /// The name of each group, from the whole match on.
    pub fn group_names(&self) -> Vec<Option<&str>> {
        match &self.engine {
            Engine::Linear(it) => it.get_nfa().group_info().all_names().map(|it| it.2).collect(),
            Engine::Backtracking(it) => it.group_names().collect(),
        }
    }

    /// How many groups it has, not counting the whole match.
    pub fn groups(&self) -> usize {
        self.group_names().len() - 1
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.group_names().iter().position(|&it| it == Some(name))
    }

    /// The groups that can hold only text which the expression spells out, such as `(en|de)`.
    pub fn listed_groups(&self) -> impl Iterator<Item = usize> + use<> {
        let listed = self.listed;
        (1..MAX_CAPTURES).filter(move |it| listed >> it & 1 == 1)
    }

    /// Whether every group holds text that the visitor chose.
    pub fn is_open(&self) -> bool {
        self.listed == 0
    }

    /// Text that every matching subject contains, by which an index can find the expression.
    pub fn required_literals(&self) -> &[AnyOf] {
        &self.required
    }

    /// Whether it asks for a part of this host's name.
    pub fn spells_host(&self, host: &[u8]) -> bool {
        self.required.iter().flatten().any(|it| crate::link::host::is_spelled_in(it, host))
    }

    pub(super) fn capture<'a>(
        &self,
        subject: &'a [u8],
        cache: &mut ExpressionCache,
        captures: &mut Captures<'a>,
    ) -> Option<()> {
        captures.listed = self.listed;
        self.find(subject, cache)?.into_iter().try_for_each(|span| captures.push(&subject[span]))
    }

    /// Like [`find`](Self::find), for an expression that no index has selected, and so is unlikely to match.
    pub fn search(&self, subject: &[u8], cache: &mut ExpressionCache) -> Option<Spans> {
        self.find_literals(subject, cache)?;
        self.find(subject, cache)
    }

    /// `None` if it does not match, or if the work limit is reached.
    fn find(&self, subject: &[u8], cache: &mut ExpressionCache) -> Option<Spans> {
        let end = &subject[subject.len().checked_sub(self.ending.len())?..];
        end.eq_ignore_ascii_case(&self.ending).then_some(())?;
        let machine = match &self.engine {
            Engine::Linear(machine) => machine,
            Engine::Backtracking(engine) => {
                self.find_literals(subject, cache)?;
                return engine.find(subject, &mut cache.work);
            }
        };
        let nfa = machine.get_nfa();
        // The PikeVM cannot be interrupted. Unless its worst case is cheap, first measure the real
        // cost with a run that stops at the work limit.
        if !cache
            .work
            .spend_if_cheap(CAPTURE_COST_FACTOR * nfa.states().len() * (subject.len() + 1))
        {
            self.find_literals(subject, cache)?;
            let steps = cache.step_counter.run(nfa, subject, &mut cache.work)?;
            cache.work.spend(
                (CAPTURE_COST_FACTOR + nfa.group_info().slot_len() / 8)
                    * (steps + nfa.states().len()),
            )?;
        }
        let machine_cache = cache.machine.get_or_insert_with(|| Box::new(machine.create_cache()));
        // A reset only resizes the cache, so a group that takes no part in this match would keep what
        // an earlier expression captured. Resetting for an empty machine first discards that.
        if let Some(empty) = &*NO_MACHINE {
            machine_cache.reset(empty);
        }
        machine_cache.reset(machine);
        let mut slots = [None; 2 * MAX_CAPTURES];
        let slots = &mut slots[..nfa.group_info().slot_len()];
        machine.search_slots(machine_cache, &Input::new(subject), slots)?;
        Some(
            slots
                .chunks(2)
                .map(|ends| {
                    ends[0].zip(ends[1]).map_or(0..0, |(start, end)| start.get()..end.get())
                })
                .collect(),
        )
    }

    /// `None` unless the subject contains all the required literals. The index selects an
    /// expression by only one of them, and searching for the others costs far less than running the
    /// expression.
    fn find_literals(&self, subject: &[u8], cache: &mut ExpressionCache) -> Option<()> {
        let ExpressionCache { folded, work, .. } = cache;
        if self.required.is_empty() {
            return Some(());
        }
        work.spend(0)?;
        subject.clone_into(folded);
        folded.make_ascii_lowercase();
        let mut has = |literal: &Vec<u8>| {
            work.spend(16 + subject.len() / 4).is_some()
                && memchr::memmem::find(folded, literal).is_some()
        };
        self.required.iter().all(|choices| choices.iter().any(&mut has)).then_some(())
    }

    /// A subject that it matches, with `filler` in place of each wildcard.
    pub fn example(&self, filler: &str) -> String {
        self.example_with(filler, (0, ""))
    }

    /// The same, in which the group with this number holds this text.
    pub fn example_with(&self, filler: &str, group: (u8, &str)) -> String {
        let mut example = Vec::new();
        if let Ok(hir) = parse(&self.text, false) {
            write_example(&hir, filler.as_bytes(), group, &mut example);
        }
        String::from_utf8_lossy(&example).into_owned()
    }
}

fn listed_groups(hir: &Hir) -> u16 {
    fn is_listed(hir: &Hir) -> bool {
        let is_open = match hir.kind() {
            HirKind::Class(class) => letter_in_either_case(class).is_none(),
            HirKind::Repetition(run) => run.max != Some(1),
            _ => false,
        };
        !is_open && hir.kind().subs().iter().all(is_listed)
    }
    let own = match hir.kind() {
        HirKind::Capture(group) if is_listed(&group.sub) => 1_u16.unbounded_shl(group.index),
        _ => 0,
    };
    hir.kind().subs().iter().map(listed_groups).fold(own, |all, it| all | it)
}

/// The path steps that every match starts with, as far as the expression makes them certain.
fn outline(hir: &Hir) -> Steps {
    let mut parts = Vec::new();
    flatten(hir, &mut parts);
    let [HirKind::Look(Look::Start), parts @ ..] = parts.as_slice() else {
        return Steps::outlining([], false);
    };
    let mut start = Vec::new();
    for part in parts {
        match part {
            HirKind::Literal(literal) => start.extend(literal.0.iter().copied().map(Some)),
            HirKind::Class(class) if let Some(byte) = letter_in_either_case(class) => {
                start.push(Some(byte))
            }
            HirKind::Repetition(run)
                if run.min > 0 && start.first() == Some(&Some(b'/')) && lacks_slash(&run.sub) =>
            {
                start.push(None)
            }
            _ => return Steps::outlining(start, matches!(part, HirKind::Look(Look::End))),
        }
    }
    Steps::outlining(start, false)
}

pub(super) fn flatten<'a>(hir: &'a Hir, parts: &mut Vec<&'a HirKind>) {
    match hir.kind() {
        HirKind::Concat(all) => all.iter().for_each(|it| flatten(it, parts)),
        HirKind::Capture(group) => flatten(&group.sub, parts),
        other => parts.push(other),
    }
}

fn bytes_of(class: &Class) -> impl Iterator<Item = u8> + use<> {
    let bytes = match class {
        Class::Bytes(bytes) => Some(bytes.clone()),
        Class::Unicode(chars) => chars.to_byte_class(),
    };
    let ranges: Vec<_> =
        bytes.iter().flat_map(|it| it.iter()).map(|range| range.start()..=range.end()).collect();
    ranges.into_iter().flatten()
}

pub(super) fn letter_in_either_case(class: &Class) -> Option<u8> {
    let mut bytes = bytes_of(class);
    let first = bytes.next()?;
    bytes.all(|other| other.eq_ignore_ascii_case(&first)).then_some(first)
}

fn lacks_slash(hir: &Hir) -> bool {
    matches!(hir.kind(), HirKind::Class(class @ Class::Bytes(_)) if bytes_of(class).all(|byte| byte != b'/'))
}

fn write_example(hir: &Hir, filler: &[u8], given: (u8, &str), out: &mut Vec<u8>) {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => {}
        HirKind::Literal(literal) => out.extend_from_slice(&literal.0),
        // An unescaped `.` was nearly always meant as a literal dot, so prefer one.
        HirKind::Class(class) => out.extend(
            bytes_of(class).min_by_key(|&byte| (byte != b'.', !byte.is_ascii_alphanumeric())),
        ),
        HirKind::Repetition(run) => {
            let text = if filler.is_empty() && run.min > 0 { b"x" } else { filler };
            let is_free = matches!(run.sub.kind(), HirKind::Class(class) if text.iter().all(|byte| bytes_of(class).any(|it| it == *byte)));
            if is_free && run.min <= 1 && run.max.is_none() {
                out.extend_from_slice(text);
            } else {
                // With a filler, optional parts appear too.
                for _ in 0..run.min.max((!filler.is_empty()).into()) {
                    write_example(&run.sub, filler, given, out);
                }
            }
        }
        HirKind::Capture(group) if group.index == u32::from(given.0) => out.extend(given.1.bytes()),
        HirKind::Capture(group) => write_example(&group.sub, filler, given, out),
        HirKind::Concat(all) => all.iter().for_each(|it| write_example(it, filler, given, out)),
        HirKind::Alternation(all) => {
            if let Some(branch) = if filler.is_empty() { all.first() } else { all.last() } {
                write_example(branch, filler, given, out);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn expressions() -> impl Strategy<Value = String> {
        let atom =
            prop::sample::select(&["a", "B", "ab", "/", ".", "[ab]", "[^/]", "^", "$", r"\b"][..]);
        atom.prop_map(String::from).prop_recursive(3, 12, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 2..4).prop_map(|all| all.concat()),
                prop::collection::vec(inner.clone(), 2..4)
                    .prop_map(|all| format!("(?:{})", all.join("|"))),
                (inner, prop::sample::select(&["*", "+", "?", "{2}", "*?"][..]))
                    .prop_map(|(it, times)| format!("(?:{it}){times}")),
            ]
        })
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn backtracking_finds_what_the_linear_engine_does(text in expressions(), ignores_case: bool, subject in "[aAbB/]{0,6}") {
            let [linear, backtracking] = [format!("({text})"), format!("(?!c)({text})(?<!c)")].map(|text| {
                Expression::new(&text, ignores_case).map(|it| it.search(subject.as_bytes(), &mut ExpressionCache::default()))
            });
            // The backtracking engine does not repeat a lone anchor.
            prop_assume!(backtracking.is_ok());
            prop_assert_eq!(linear.unwrap().map(|it| it[1].start), backtracking.unwrap().map(|it| it[1].start));
        }

        #[test]
        fn no_shortcut_loses_a_match(text in expressions(), ignores_case: bool, subject in "[aAbB/]{0,6}") {
            let Expression { required, ending, .. } = Expression::new(&text, ignores_case).unwrap();
            let machine = compile(&text, &parse(&text, ignores_case).unwrap()).unwrap();
            let matches = machine.is_match(&mut machine.create_cache(), &subject);
            let tried = StepCounter::default().run(machine.get_nfa(), subject.as_bytes(), &mut WorkBudget::default());
            prop_assert_eq!(tried.is_some(), matches);
            let lower = subject.to_ascii_lowercase().into_bytes();
            let has = |literal: &Vec<u8>| memchr::memmem::find(&lower, literal).is_some();
            prop_assert!(!matches || lower.ends_with(&ending) && required.iter().all(|it| it.iter().any(has)));
        }
    }
}
