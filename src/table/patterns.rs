//! Finds the first pattern in its dialect's order that matches, without trying them in turn.
//!
//! The patterns form a trie of path steps. A lookup walks only the branches that its path can
//! take, so its cost follows the path's length and not the number of patterns. The trie only
//! nominates: each pattern that it reaches decides for itself. Where many expressions share a
//! node, as all unanchored ones do, they are nominated by the text that they require instead.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{FileEntry, literals::LiteralIndex, name::Scope};
use crate::link::{
    Note, Verdict, Visit,
    pattern::{self, Matcher, Pattern, Step, Subject, WorkBudget, next_segment},
    query,
};

type NodeId = u32;
/// A pattern's precedence: the lowest that matches wins.
type Rank = u32;

const ROOT: NodeId = 0;
/// With more patterns than this on one node, its expressions are found by their literals.
const CROWD: usize = 2;

/// What an edge's label stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum EdgeKind {
    Host,
    /// A host and all below it.
    Domain,
    Literal,
    Segment,
    Segments,
    Tail,
    /// `name` or `name=value`, decoded. Keeps thousands of rules for one `/index.php` apart.
    Parameter,
}

#[derive(Debug)]
struct Edge {
    from: NodeId,
    via: EdgeKind,
    label: Box<[u8]>,
    to: NodeId,
}

#[derive(Debug, Default)]
struct Node {
    /// The patterns that end here, in order.
    ranks: Vec<Rank>,
    /// The lowest rank here or below.
    first: Rank,
    /// A bit for each kind of edge that leaves this node.
    vias: u8,
    /// The distinct lengths of its `Tail` labels.
    tail_lens: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct PatternIndex {
    subject: Subject,
    /// Whether the trie is of outlines, which are in lower case.
    is_folded: bool,
    /// Each with its line.
    patterns: Vec<(u32, Pattern)>,
    nodes: Vec<Node>,
    edges: HashTable<Edge>,
    hasher: RandomState,
    literals: Option<LiteralIndex>,
}

#[derive(Debug, Default)]
pub(super) struct PatternScratch {
    subject: Vec<u8>,
    walked: Vec<u8>,
    /// A pattern on the way to the answer, in any file, takes some visitors and not others.
    pub met_condition: bool,
    search: SearchScratch,
}

#[derive(Debug, Default)]
struct SearchScratch {
    pattern: pattern::MatchBuffers,
    attempt: Vec<u8>,
    label: Vec<u8>,
    ranks: Vec<Rank>,
}

impl PatternScratch {
    pub fn work(&mut self) -> &mut WorkBudget {
        self.search.pattern.work()
    }
}

impl PatternIndex {
    pub fn new(subject: Subject) -> Self {
        Self { subject, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.patterns.len()
    }

    pub fn push(&mut self, line: usize, pattern: Pattern) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::default());
        }
        let mut node = ROOT;
        let outline = pattern.outline();
        self.is_folded = !matches!(pattern.matcher, Matcher::Steps(_));
        if let Some(site) = &pattern.site {
            node = self.grow(
                node,
                if site.includes_subdomains { EdgeKind::Domain } else { EdgeKind::Host },
                site.host.as_str().as_bytes(),
            );
        }
        for step in &outline.path {
            node = match step {
                Step::Literal(text) => self.grow(node, EdgeKind::Literal, text),
                Step::Segment => self.grow(node, EdgeKind::Segment, b""),
                Step::Segments => self.grow(node, EdgeKind::Segments, b""),
                Step::Tail(text) => self.grow(node, EdgeKind::Tail, text),
            };
        }
        let mut label = Vec::new();
        for parameter in &outline.parameters {
            let value = parameter.value.as_deref().map(str::as_bytes);
            write_label(parameter.name.as_bytes(), value, &mut label);
            node = self.grow(node, EdgeKind::Parameter, &label);
        }
        self.nodes[node as usize].ranks.push(self.patterns.len() as Rank);
        self.patterns.push((u32::try_from(line).unwrap_or(u32::MAX), pattern));
    }

    pub fn finish(&mut self) -> Result<(), aho_corasick::BuildError> {
        let pattern = |rank: Rank| &self.patterns[rank as usize].1;
        let mut moved = Vec::new();
        for node in self.nodes.iter_mut().filter(|node| node.ranks.len() > CROWD) {
            let ranks =
                node.ranks.extract_if(.., |rank| !pattern(*rank).required_literals().is_empty());
            moved.extend(ranks.map(|rank| (rank, pattern(rank))));
        }
        self.literals = (!moved.is_empty()).then(|| LiteralIndex::new(&moved)).transpose()?;
        Ok(())
    }

    fn grow(&mut self, from: NodeId, via: EdgeKind, label: &[u8]) -> NodeId {
        if let Some(existing) = self.follow(from, via, label) {
            return existing;
        }
        let to = self.nodes.len() as NodeId;
        self.nodes.push(Node { first: self.patterns.len() as Rank, ..Node::default() });
        let parent = &mut self.nodes[from as usize];
        parent.vias |= 1 << via as u8;
        if via == EdgeKind::Tail && !parent.tail_lens.contains(&label.len()) {
            parent.tail_lens.push(label.len());
        }
        let hash = |edge: &Edge| self.hasher.hash_one((edge.from, edge.via, &*edge.label));
        let edge = Edge { from, via, label: label.into(), to };
        self.edges.insert_unique(hash(&edge), edge, hash);
        to
    }

    pub fn names_hosts(&self) -> bool {
        !self.patterns.is_empty()
            && (self.leads(ROOT, EdgeKind::Host) || self.leads(ROOT, EdgeKind::Domain))
    }

    fn leads(&self, from: NodeId, via: EdgeKind) -> bool {
        self.nodes[from as usize].vias & 1 << via as u8 != 0
    }

    fn follow(&self, from: NodeId, via: EdgeKind, label: &[u8]) -> Option<NodeId> {
        if !self.leads(from, via) {
            return None;
        }
        let is_it = |edge: &Edge| (edge.from, edge.via, &*edge.label) == (from, via, label);
        self.edges.find(self.hasher.hash_one((from, via, label)), is_it).map(|edge| edge.to)
    }

    /// In the named scope a pattern without a host can still come first. The answer is then left
    /// to the default scope, so that the file keeps its own order.
    pub fn find(
        &self,
        scope: Scope,
        host: &[u8],
        visit: &Visit,
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Option<(Verdict, FileEntry<'_>)> {
        if self.patterns.is_empty() {
            return None;
        }
        let PatternScratch { subject, walked, search: scratch, met_condition } = scratch;
        self.subject.write(visit, subject)?;
        // The trie is walked from a slash, which a subject that starts with its host lacks.
        walked.clear();
        walked.extend(b"/".iter().chain(subject.strip_prefix(b"/").unwrap_or(subject)));
        if self.is_folded {
            walked.make_ascii_lowercase();
        }
        let mut search = PatternSearch {
            index: self,
            visit,
            subject,
            scratch,
            location,
            best: None,
            first_conditional: Rank::MAX,
        };
        let mut named = None;
        if scope == Scope::Named {
            let domains = [0]
                .into_iter()
                .chain(memchr::memchr_iter(b'.', host).map(|dot| dot + 1))
                .map(|start| (EdgeKind::Domain, &host[start..]));
            for node in domains
                .chain([(EdgeKind::Host, host)])
                .filter_map(|(via, name)| self.follow(ROOT, via, name))
            {
                search.walk(node, walked);
            }
            *met_condition |= search.best.is_none() && search.first_conditional != Rank::MAX;
            named = Some(search.best?);
        }
        search.walk(ROOT, walked);
        search.try_by_literals(walked);
        *met_condition |= search.first_conditional != Rank::MAX
            && search.best.is_none_or(|(rank, _)| search.first_conditional <= rank);
        let best @ (rank, verdict) = search.best?;
        if named.is_some_and(|named| named != best) || verdict == Verdict::NotFound {
            return None;
        }
        let (line, pattern) = &self.patterns[rank as usize];
        Some((verdict, FileEntry { line: *line, source: pattern.source.as_bytes() }))
    }
}

fn write_label(name: &[u8], value: Option<&[u8]>, label: &mut Vec<u8>) {
    label.clear();
    label.extend(query::decoded(name));
    if let Some(value) = value {
        label.push(b'=');
        label.extend(query::decoded(value));
    }
}

struct PatternSearch<'a> {
    index: &'a PatternIndex,
    visit: &'a Visit<'a>,
    subject: &'a [u8],
    scratch: &'a mut SearchScratch,
    /// Belongs to `best`.
    location: &'a mut Vec<u8>,
    best: Option<(Rank, Verdict)>,
    /// From this rank on, another visitor might get another answer.
    first_conditional: Rank,
}

impl PatternSearch<'_> {
    fn would_win(&self, rank: Rank) -> bool {
        self.best.is_none_or(|(best, _)| rank < best)
    }

    fn walk(&mut self, node: NodeId, path: &[u8]) {
        let index = self.index;
        if !self.would_win(index.nodes[node as usize].first) || self.spend(8).is_none() {
            return;
        }
        match next_segment(path) {
            None => self.arrive(node),
            Some((segment, rest)) => {
                self.spend(segment.len() / 16);
                let ways = [(EdgeKind::Literal, segment), (EdgeKind::Segment, b"")];
                for next in ways.into_iter().filter_map(|(via, it)| index.follow(node, via, it)) {
                    self.walk(next, rest);
                }
            }
        }
        let tail = path.get(1..).unwrap_or_default();
        for start in index.nodes[node as usize].tail_lens.iter().filter_map(|&len| tail.get(..len))
        {
            self.spend(4 + start.len() / 16);
            if let Some(next) = index.follow(node, EdgeKind::Tail, start) {
                self.arrive(next);
            }
        }
        if let Some(next) = index.follow(node, EdgeKind::Segments, b"") {
            for slash in memchr::memchr_iter(b'/', path) {
                if self.spend(2).is_none() {
                    break;
                }
                self.walk(next, &path[slash..]);
            }
        }
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.scratch.pattern.work().spend(steps)
    }

    fn try_by_literals(&mut self, folded: &[u8]) {
        let Some(literals) = &self.index.literals else { return };
        let mut ranks = std::mem::take(&mut self.scratch.ranks);
        if literals.find(folded, &mut ranks, self.scratch.pattern.work()).is_some() {
            self.try_in_order(&ranks);
        }
        self.scratch.ranks = ranks;
    }

    /// The path is used up at `node`.
    fn arrive(&mut self, node: NodeId) {
        let index = self.index;
        self.try_in_order(&index.nodes[node as usize].ranks);
        if index.leads(node, EdgeKind::Parameter)
            && self.spend(4 * self.visit.query.len()).is_some()
        {
            self.follow_parameters(node);
        }
    }

    fn try_in_order(&mut self, ranks: &[Rank]) {
        let index = self.index;
        for &rank in ranks {
            if !self.would_win(rank) || self.scratch.pattern.work().is_exhausted() {
                break;
            }
            let SearchScratch { attempt, pattern: scratch, .. } = self.scratch;
            let (line, pattern) = &index.patterns[rank as usize];
            if pattern.depends_on_visitor() {
                self.first_conditional = self.first_conditional.min(rank);
            }
            if let Some(verdict) =
                pattern.decide(self.visit, (index.subject, self.subject), scratch, attempt)
            {
                std::mem::swap(attempt, self.location);
                self.best = Some((rank, verdict));
            } else {
                self.visit.visitor.note(Note::PatternFailed { line: *line });
            }
        }
    }

    /// Visits each edge once, however often the query repeats it, and the earliest patterns first.
    fn follow_parameters(&mut self, node: NodeId) {
        let mut reached = SmallVec::<[NodeId; 16]>::new();
        for piece in query::pieces(self.visit.query).filter(|piece| piece.value.is_some()) {
            for value in [piece.value, None] {
                write_label(piece.name, value, &mut self.scratch.label);
                reached.extend(self.index.follow(node, EdgeKind::Parameter, &self.scratch.label));
            }
        }
        reached.sort_unstable();
        reached.dedup();
        for next in reached {
            if self.would_win(self.index.nodes[next as usize].first) {
                self.arrive(next);
            }
        }
    }
}
