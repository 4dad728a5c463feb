//! Runs rules for one request. It does no I/O, and stops at the work limit.

mod candidates;
mod doubt;
mod fields;
mod forks;
mod headers;
mod hosts;
mod memory;
mod render;

use std::{mem, net::IpAddr, ops::Range};

pub use self::memory::Memory;
use self::{candidates::Candidates, doubt::Outcome};
use super::{
    Action, Block, Check, Found, Header, Place, Redirects, Request, Rule, Rules, Selection, Stop,
    Test, apache::Tree,
};
use crate::{
    link::pattern::Expression,
    link::template::{Bank, Encoding, Text},
    link::{
        Caching, LinkBots, Note, Scheme, Status, Verdict, Visit, forward, pattern::Subject,
        routing::Choice,
    },
};

/// What a rule tells its block to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    Jump(usize),
    Stop(Stop),
}

/// Ends the run. A redirect's target is already in `location`.
pub(super) struct Answered(pub Verdict);

/// The status of an error that an error page can replace. A request that nothing answers has 404.
pub(super) fn error_status(answered: Option<&Answered>) -> Option<u16> {
    match answered.map(|it| it.0) {
        None | Some(Verdict::NotFound) => Some(404),
        Some(Verdict::Gone) => Some(410),
        Some(Verdict::Page(status @ 400..)) => Some(status),
        Some(_) => None,
    }
}

pub(super) type Step<T = ()> = Result<T, Answered>;

pub(super) struct Machine<'r, 'a> {
    pub rules: &'r Rules,
    pub visit: &'a Visit<'a>,
    pub host: &'a [u8],
    pub memory: &'a mut Memory,
    pub location: &'a mut Vec<u8>,
    pub redirects: &'a mut Redirects<'r, 'a>,
    /// The `Redirect` that has answered.
    pub by_pattern: Found<'r>,
    /// The directories that the request's path is in.
    pub tree: Option<&'r Tree>,
    /// The rule that last held, which is named as the one that answered.
    pub place: Option<&'r Place>,
    /// An Apache server's own, which come before `headers`.
    pub server_headers: &'r [Header],
    pub headers: &'r [Header],
    pub server_name: &'r str,
    /// The path has been rewritten since the request last started from the top.
    pub is_rewritten: bool,
    /// It has been rewritten with a value that hopd can only guess, so no redirect may be made from it.
    pub is_path_guessed: bool,
    /// The answer depends on the visitor's address or the time, which `Vary` cannot express.
    is_personal: bool,
    /// The visitor's address, once it has been asked for.
    address: Option<IpAddr>,
    /// Apache is looking for an index page.
    pub is_subrequest: bool,
    /// A rule that hopd cannot honour has taken the request.
    pub is_refused: bool,
    /// Some rule of the server or the tree turns visitors away.
    pub can_refuse: bool,
    /// How often something doubtful has been read.
    doubts: u32,
    /// For each [`Bank`].
    has_doubtful_groups: [bool; 2],
    /// Only the rules that name the host may answer.
    needs_host_named: bool,
    /// Such a rule is running, or has rewritten the path.
    is_host_named: bool,
    /// How often a test that names the host has held, or a variable that depends on one has been read.
    host_mentions: u32,
    map_depth: usize,
    is_traced: bool,
    notes_uses: bool,
}

impl<'r, 'a> Machine<'r, 'a> {
    pub fn new(
        rules: &'r Rules,
        request: Request<'a>,
        memory: &'a mut Memory,
        location: &'a mut Vec<u8>,
        redirects: &'a mut Redirects<'r, 'a>,
    ) -> Self {
        let Request { visit, host, selection, .. } = request;
        memory.clear_variables();
        memory.headers.forget();
        memory.cookies.forget();
        memory.groups.iter_mut().for_each(|it| it.1.clear());
        memory.query_mut().clear().push(visit.query, true);
        let is_traced = visit.visitor.wants_steps() && !memory.forks.is_repeat;
        let notes_uses = visit.visitor.wants_uses() && !memory.forks.is_repeat;
        Self {
            redirects,
            by_pattern: None,
            tree: None,
            notes_uses,
            rules,
            visit,
            host,
            memory,
            location,
            place: None,
            server_headers: &[],
            headers: &[],
            server_name: "",
            is_rewritten: false,
            is_path_guessed: false,
            is_personal: false,
            address: None,
            is_subrequest: false,
            is_refused: false,
            can_refuse: false,
            doubts: 0,
            has_doubtful_groups: [false; 2],
            needs_host_named: selection == Selection::ByCondition,
            is_host_named: false,
            host_mentions: 0,
            map_depth: 0,
            is_traced,
        }
    }

    /// Describes a step for `hopd explain`.
    pub fn trace(&self, describe: impl FnOnce(&Self) -> String) {
        if self.is_traced {
            self.visit.visitor.note(Note::Step(describe(self)));
        }
    }

    fn note_use(&self, part: u32, line: u32) {
        if self.notes_uses {
            self.visit.visitor.note(Note::Used { part, line });
        }
    }

    /// Ends the run with 404.
    pub fn refuse(&self, why: &str) -> Answered {
        self.trace(|_| why.to_owned());
        Answered(Verdict::NotFound)
    }

    pub fn spend(&mut self, steps: usize) -> Step {
        self.memory.work().spend(steps).ok_or(Answered(Verdict::TooMuchWork))
    }

    /// Decodes `sent` as the path to start from the top with. Returns false if the server would refuse it.
    pub fn start_at(&mut self, subject: Subject, sent: &[u8]) -> Step<bool> {
        self.spend(sent.len())?;
        let mut decoded = self.memory.text();
        let is_valid =
            subject.write(&Visit { path: sent, ..*self.visit }, &mut decoded.bytes).is_some()
                && !decoded.bytes.contains(&0);
        self.memory.path.clear().push(&decoded.bytes, true);
        self.memory.recycle(decoded);
        self.is_rewritten = false;
        Ok(is_valid)
    }

    /// Runs the block's rules in order. Returns how it was stopped, unless it ran to its end.
    pub fn run(&mut self, block: &'r Block) -> Step<Option<Stop>> {
        Ok(self.run_to_stop(block)?.map(|it| it.1))
    }

    /// The same, with the position of the rule that stopped it.
    pub fn run_to_stop(&mut self, block: &'r Block) -> Step<Option<(usize, Stop)>> {
        let mut candidates = self.memory.spare_candidates.pop().unwrap_or_default();
        let outcome = self.run_with(block, &mut candidates);
        self.recycle_candidates(candidates);
        outcome
    }

    fn run_with(
        &mut self,
        block: &'r Block,
        candidates: &mut Candidates,
    ) -> Step<Option<(usize, Stop)>> {
        let mut position = 0;
        loop {
            if let Some(index) = &block.index {
                let from = position;
                position = self.next_candidate(index, candidates, from)?;
                self.pass_over(block, from..position);
            }
            let Some(rule) = block.rules.get(position) else { return Ok(None) };
            position += 1;
            // Testing each skipped rule in the runs of all the others would soon reach the work limit.
            if self.memory.forks.reverses_another(rule) && block.is_idle(position - 1) {
                self.spend(1)?;
                self.pass_over(block, position - 1..position);
                continue;
            }
            let outcome = self.test(rule)?;
            // A guess must not carry the visitor past a refusal that comes later.
            if outcome.is_doubtful
                && outcome.failed.is_none()
                && block.has_refusal
                && rule.has_action(Action::may_end_block)
            {
                self.run_in_doubt(&block.rules[position..], false)?;
            }
            match self.conclude(rule, outcome)? {
                None => self.pass_over(block, position - 1..position),
                Some(Flow::Next) => {}
                Some(Flow::Jump(target)) => position = target,
                Some(Flow::Stop(stop)) => return Ok(Some((position - 1, stop))),
            }
        }
    }

    /// Does what these rules do by not holding.
    fn pass_over(&mut self, block: &Block, rules: Range<usize>) {
        let next = block.group_resets.partition_point(|&it| (it as usize) < rules.start);
        if block.group_resets.get(next).is_some_and(|&it| (it as usize) < rules.end) {
            self.memory.groups[Bank::Rule as usize].1.clear();
        }
    }

    /// Returns `None` if the rule does not hold.
    pub fn apply(&mut self, rule: &'r Rule) -> Step<Option<Flow>> {
        let outcome = self.test(rule)?;
        self.conclude(rule, outcome)
    }

    fn conclude(&mut self, rule: &'r Rule, mut outcome: Outcome) -> Step<Option<Flow>> {
        if outcome.is_doubtful {
            self.fork(rule, &mut outcome)?;
        }
        let Place { line, name, .. } = &rule.place;
        self.trace(|_| match outcome.failed {
            None => format!("line {line}, {name}: applies"),
            Some(0) => format!("line {line}, {name}: does not match"),
            Some(index) => format!("line {line}, {name}: matches, but its condition {index} fails"),
        });
        let flow = match outcome.failed {
            Some(_) => None,
            None if self.needs_host_named => self.act_for_host(rule, outcome.names_host)?,
            None => Some(self.take_actions(rule)?),
        };
        if outcome.is_doubtful && !rule.is_idle() {
            self.act_in_doubt(rule)?;
        }
        Ok(flow)
    }

    fn take_actions(&mut self, rule: &'r Rule) -> Step<Flow> {
        if self.map_depth == 0 {
            self.place = Some(&rule.place);
        }
        self.note_use(rule.place.part, rule.place.line);
        for action in &rule.actions {
            let flow = self.act(action)?;
            self.memory.changes += 1;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn act(&mut self, action: &'r Action) -> Step<Flow> {
        match action {
            Action::Set(name, value) => {
                let (doubts, mentions) = (self.doubts, self.host_mentions);
                let value = self.render(value)?;
                self.trace(|_| format!("  it sets {:?}", String::from_utf8_lossy(&value.bytes)));
                self.memory.set(*name, value, self.doubts != doubts);
                if self.is_host_named || self.host_mentions != mentions {
                    self.memory.variable_mut(*name).is_for_host = true;
                }
            }
            Action::Unset(name) => {
                let nothing = self.memory.text();
                self.memory.set(*name, nothing, false);
                self.memory.variable_mut(*name).is_set = false;
            }
            Action::SetQuery(value) => {
                let mut query = self.render(value)?;
                mem::swap(&mut query, self.memory.query_mut());
                self.memory.recycle(query);
            }
            Action::UseHeaders(headers) => self.headers = headers,
            Action::Substitute(substitution) => self.substitute(substitution)?,
            Action::Redirects(list) => self.try_redirects(*list)?,
            Action::Rewrite(rewrite) => self.rewrite(rewrite)?,
            Action::Answer(status, text) => {
                let text = self.render(text)?;
                return Err(self.answer(*status, text));
            }
            Action::Run(block) => return Ok(self.run(block)?.map_or(Flow::Next, Flow::Stop)),
            Action::Apply(rule) => _ = self.apply(rule)?,
            Action::Chain(rules) => {
                for (at, rule) in rules.iter().enumerate() {
                    let outcome = self.test(rule)?;
                    match self.conclude(rule, outcome)? {
                        Some(flow @ (Flow::Jump(_) | Flow::Stop(_))) => return Ok(flow),
                        Some(Flow::Next) => {}
                        None if outcome.is_doubtful => {
                            self.run_in_doubt(&rules[at + 1..], true)?;
                            break;
                        }
                        None => break,
                    }
                }
            }
            Action::Refuse(why) => {
                self.is_refused = true;
                return Err(self.refuse(&why.0));
            }
            Action::Jump(position) => return Ok(Flow::Jump(*position)),
            Action::Stop(stop) => return Ok(Flow::Stop(*stop)),
        }
        Ok(Flow::Next)
    }

    pub fn holds(&mut self, test: &'r Test) -> Step<bool> {
        let (doubts, mentions) = (self.doubts, self.host_mentions);
        let mut subject = self.render(&test.subject)?;
        let passes = match &test.check {
            Check::Matches(regex, bank) => {
                let matches = self.matches(regex, *bank, test.is_negated, &mut subject);
                if self.doubts != doubts {
                    self.doubt_groups(test);
                }
                self.spend(0)?;
                matches
            }
            Check::Equals { other, ignores_case } => {
                let other = self.render(other)?;
                let is_equal = subject.bytes == other.bytes
                    || *ignores_case && subject.bytes.eq_ignore_ascii_case(&other.bytes);
                self.memory.recycle(other);
                is_equal
            }
            Check::Compares { other, order, is } => {
                let other = self.render(other)?;
                let found = order.compare(&subject.bytes, &other.bytes);
                self.memory.recycle(other);
                found == *is
            }
            Check::IsTrue => !matches!(&subject.bytes[..], b"" | b"0"),
            Check::IsDirectory => self.tree.is_some_and(|it| it.has_directory(&subject.bytes)),
            Check::IsFrom(lists) => {
                self.spend(lists.iter().map(|it| it.len()).sum())?;
                let mut networks = lists.iter().flat_map(|it| it.iter());
                self.is_personal |= networks.clone().any(|it| it.0.prefix_len() > 0);
                let address = self.address();
                networks.find(|it| it.0.contains(&address)).is_some_and(|it| it.1)
            }
            Check::Any(block) => {
                let place = self.place;
                let stop = self.run(block)?;
                self.place = place;
                stop.is_some()
            }
            Check::Never => false,
        };
        self.memory.recycle(subject);
        if self.needs_host_named {
            // A variable that is for the host counts in a negated test too, as in `$target != ""`.
            let names_host = passes != test.is_negated
                && (self.host_mentions != mentions
                    || passes && test.subject.has_host() && self.spells_host(&test.check));
            self.host_mentions = mentions + u32::from(names_host);
        }
        Ok(passes != test.is_negated)
    }

    /// Behind a proxy, finding it takes a search of the headers.
    fn address(&mut self) -> IpAddr {
        *self.address.get_or_insert_with(|| self.visit.visitor.client_address())
    }

    /// A match that is wanted takes `subject`, to keep its groups in `bank`.
    pub fn matches(
        &mut self,
        regex: &Expression,
        bank: Bank,
        is_negated: bool,
        subject: &mut Text,
    ) -> bool {
        let memory = &mut *self.memory;
        let spans = regex.search(&subject.bytes, &mut memory.expressions);
        if bank == Bank::Rule && spans.is_some() != is_negated {
            memory.groups.iter_mut().for_each(|it| it.1.clear());
            self.has_doubtful_groups = [false; 2];
        }
        let Some(spans) = spans else { return false };
        regex.listed_groups().for_each(|group| subject.trust(spans[group].clone()));
        for &(group, name) in &regex.variables {
            let mut value = memory.text();
            value.append_part(subject, spans[group].clone());
            memory.set(name, value, false);
        }
        if !is_negated {
            let (text, groups) = &mut memory.groups[bank as usize];
            mem::swap(text, subject);
            *groups = spans;
            self.has_doubtful_groups[bank as usize] = false;
        }
        true
    }

    /// Answers with a status. `text` is a redirect's target, or else a page.
    pub fn answer(&mut self, status: u16, text: Text) -> Answered {
        if status >= 400 {
            self.memory.forks.refusal = Some(status);
        }
        self.location.clear();
        let answered = match Status::from_code(status) {
            Some(Status::Redirect(status)) if self.locate(&text) => {
                Answered(Verdict::Redirect(status, Caching::UNLIMITED, Choice::Own))
            }
            Some(Status::Redirect(_)) => Answered(Verdict::NotFound),
            Some(Status::Gone) if text.is_empty() => Answered(Verdict::Gone),
            _ if status == 404 && text.is_empty() => Answered(Verdict::NotFound),
            _ => {
                self.location.extend_from_slice(&text.bytes);
                Answered(Verdict::Page(status))
            }
        };
        self.memory.recycle(text);
        answered
    }

    /// Writes `target` to `location`. Returns false if the visitor must not be sent there.
    fn locate(&mut self, target: &Text) -> bool {
        let mut url = self.memory.text();
        // Both servers put their own host before a path. hopd does so only where a browser would
        // otherwise take the path for a host.
        if target.bytes.starts_with(b"//") {
            self.write_origin(&mut url);
        }
        let path_end = forward::Parts::of(&target.bytes).base.len();
        url.append_encoded(target, 0..path_end, Encoding::SENT_PATH);
        url.append_encoded(target, path_end..target.len(), Encoding::HEADER);
        let escapes = url.is_empty() || url.escapes_its_rule();
        self.location.extend_from_slice(&url.bytes);
        self.memory.recycle(url);
        if escapes {
            self.trace(|it| format!("{:?} is refused: it is empty, or the visitor's text takes it out of the rule's domain or path", String::from_utf8_lossy(it.location)));
        }
        !escapes && !self.visit.is_own_url(self.location)
    }

    pub fn write_origin(&self, out: &mut Text) {
        out.push_own(if self.visit.scheme == Scheme::Https { "https://" } else { "http://" })
            .push_own(self.visit.authority);
    }

    /// Adds the headers to an answer. It is credited to its `Redirect`, or else to the rule that last held.
    pub fn finish(mut self, Answered(mut verdict): Answered) -> Found<'r> {
        match verdict {
            Verdict::Page(status @ 400..) => self.memory.forks.refusal = Some(status),
            Verdict::Gone => self.memory.forks.refusal = Some(410),
            _ => {}
        }
        if self.needs_host_named && !self.is_host_named && verdict != Verdict::TooMuchWork {
            return None;
        }
        let entry = self.by_pattern.map(|it| it.1).or(self.place.map(Place::entry))?;
        let blocks_bots = LinkBots::Inherit.blocks(self.visit.policy.bots);
        if blocks_bots && self.visit.visitor.agent().is_bot() {
            return Some((Verdict::BotRefused, entry));
        }
        self.add_headers(verdict);
        if let Verdict::Redirect(_, caching, _) = &mut verdict
            && (blocks_bots || self.is_personal)
        {
            *caching = Caching::NoStore;
        }
        Some((verdict, entry))
    }
}
