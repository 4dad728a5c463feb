//! Finds the first matching pattern in its dialect's order, without trying every pattern.
//!
//! The patterns form a trie of path steps. A lookup walks only the branches that its path can take,
//! so its cost depends on the path's length and not on the number of patterns. The trie only
//! selects candidates: each candidate is then matched in full. Where many regular expressions share
//! a node, as all unanchored ones do, they are selected by their required literals instead (see
//! [`LiteralIndex`]).

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{FileEntry, name::Scope, queries::QueryScratch};
use crate::{
    link::{
        Found, Note, Verdict, Visit,
        pattern::{self, LiteralIndex, Matcher, Pattern, Step, Subject, WorkBudget, next_segment},
        query,
    },
    rewrite::Memory,
};

type NodeId = u32;
/// A pattern's precedence: the lowest that matches wins.
type Rank = u32;

const ROOT: NodeId = 0;
/// If a node has more patterns than this, its regular expressions move to the [`LiteralIndex`].
const LITERAL_INDEX_THRESHOLD: usize = 2;

/// What an edge's label stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum EdgeKind {
    Host,
    /// A host and all its subdomains.
    Domain,
    Literal,
    Segment,
    Segments,
    Tail,
    /// A query parameter, as a decoded `name` or `name=value`. This edge tells apart rules that
    /// share a path, such as thousands for one `/index.php`.
    Parameter,
}

#[derive(Debug)]
struct Edge {
    from: NodeId,
    kind: EdgeKind,
    label: Box<[u8]>,
    to: NodeId,
}

#[derive(Debug, Default)]
struct Node {
    /// The patterns that end at this node, in ascending order of rank.
    ranks: Vec<Rank>,
    /// The lowest rank in this node's subtree. A search skips the subtree if it has a better match.
    lowest_rank: Rank,
    /// A bit for each kind of edge that leaves this node.
    edge_kinds: u8,
    /// The distinct lengths of its `Tail` labels.
    tail_lens: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct PatternIndex {
    subject: Subject,
    /// Whether the trie's labels are in lower case, as [`Pattern::outline`] makes them for every
    /// matcher except `Steps`.
    is_folded: bool,
    /// Each pattern with its line number, indexed by rank.
    patterns: Vec<(u32, Pattern)>,
    /// How many of them stand for rules that hopd cannot honour. Those do not count as entries.
    refusals: usize,
    nodes: Vec<Node>,
    edges: HashTable<Edge>,
    hasher: RandomState,
    literals: Option<LiteralIndex>,
}

#[derive(Debug, Default)]
pub(super) struct PatternScratch {
    subject: Vec<u8>,
    /// The subject as the trie is walked with it: with a leading slash, and in lower case if the
    /// trie is.
    trie_path: Vec<u8>,
    /// Set if the search, in any file, tried a pattern whose conditions depend on the visitor and
    /// that could have changed the answer.
    pub met_condition: bool,
    search: SearchScratch,
    queries: QueryScratch,
    /// Taken out while the rules run, since they may search the patterns.
    pub rules: Option<Box<Memory>>,
}

#[derive(Debug, Default)]
struct SearchScratch {
    pattern: pattern::MatchBuffers,
    /// The `Location` of the pattern that is being tried.
    candidate_location: Vec<u8>,
    label: Vec<u8>,
    ranks: Vec<Rank>,
}

impl PatternScratch {
    pub fn for_queries(&mut self) -> (&mut QueryScratch, &mut WorkBudget) {
        (&mut self.queries, self.search.pattern.work())
    }

    pub fn work(&mut self) -> &mut WorkBudget {
        self.search.pattern.work()
    }

    #[inline(always)]
    pub fn has_used_its_turn(&self) -> bool {
        self.search.pattern.has_used_its_turn()
    }
}

impl PatternIndex {
    pub fn new(subject: Subject) -> Self {
        Self { subject, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.patterns.len() - self.refusals
    }

    pub fn push(&mut self, line: usize, pattern: Pattern) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::default());
        }
        self.refusals += usize::from(pattern.refusal.is_some());
        let mut node = ROOT;
        let outline = pattern.outline();
        self.is_folded = !matches!(pattern.matcher, Matcher::Steps(_));
        if let Some(site) = &pattern.site {
            node = self.get_or_add_child(
                node,
                if site.includes_subdomains { EdgeKind::Domain } else { EdgeKind::Host },
                site.host.as_str().as_bytes(),
            );
        }
        for step in &outline.path {
            node = match step {
                Step::Literal(text) => self.get_or_add_child(node, EdgeKind::Literal, text),
                Step::Segment => self.get_or_add_child(node, EdgeKind::Segment, b""),
                Step::Segments => self.get_or_add_child(node, EdgeKind::Segments, b""),
                Step::Tail(text) => self.get_or_add_child(node, EdgeKind::Tail, text),
            };
        }
        let mut label = Vec::new();
        for parameter in &outline.parameters {
            let value = parameter.value.as_deref().map(str::as_bytes);
            write_label(parameter.name.as_bytes(), value, &mut label);
            node = self.get_or_add_child(node, EdgeKind::Parameter, &label);
        }
        self.nodes[node as usize].ranks.push(self.patterns.len() as Rank);
        self.patterns.push((u32::try_from(line).unwrap_or(u32::MAX), pattern));
    }

    pub fn finish(&mut self) -> Result<(), aho_corasick::BuildError> {
        let pattern = |rank: Rank| &self.patterns[rank as usize].1;
        let mut moved = Vec::new();
        for node in self.nodes.iter_mut().filter(|node| node.ranks.len() > LITERAL_INDEX_THRESHOLD)
        {
            let ranks =
                node.ranks.extract_if(.., |rank| !pattern(*rank).required_literals().is_empty());
            moved.extend(ranks.map(|rank| (rank, pattern(rank).required_literals())));
        }
        self.literals = (!moved.is_empty()).then(|| LiteralIndex::new(&moved)).transpose()?;
        Ok(())
    }

    fn get_or_add_child(&mut self, from: NodeId, kind: EdgeKind, label: &[u8]) -> NodeId {
        if let Some(existing) = self.follow(from, kind, label) {
            return existing;
        }
        let to = self.nodes.len() as NodeId;
        self.nodes.push(Node { lowest_rank: self.patterns.len() as Rank, ..Node::default() });
        let parent = &mut self.nodes[from as usize];
        parent.edge_kinds |= 1 << kind as u8;
        if kind == EdgeKind::Tail && !parent.tail_lens.contains(&label.len()) {
            parent.tail_lens.push(label.len());
        }
        let hash = |edge: &Edge| self.hasher.hash_one((edge.from, edge.kind, &*edge.label));
        let edge = Edge { from, kind, label: label.into(), to };
        self.edges.insert_unique(hash(&edge), edge, hash);
        to
    }

    fn has_edge(&self, from: NodeId, kind: EdgeKind) -> bool {
        self.nodes[from as usize].edge_kinds & 1 << kind as u8 != 0
    }

    fn follow(&self, from: NodeId, kind: EdgeKind, label: &[u8]) -> Option<NodeId> {
        if !self.has_edge(from, kind) {
            return None;
        }
        let is_match = |edge: &Edge| (edge.from, edge.kind, &*edge.label) == (from, kind, label);
        self.edges.find(self.hasher.hash_one((from, kind, label)), is_match).map(|edge| edge.to)
    }

    /// Whether it is an nginx map of `$host$uri`.
    pub fn has_hosts_in_keys(&self) -> bool {
        self.subject == Subject::HostAndNormalised
    }

    /// In [`Scope::Named`], a pattern without a host may take precedence over the best one that
    /// names the host. This then returns `None` and leaves the answer to [`Scope::Default`], so
    /// that the file's order is respected.
    pub fn find(
        &self,
        scope: Scope,
        host: &[u8],
        visit: &Visit,
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        if self.patterns.is_empty() {
            return None;
        }
        let PatternScratch { subject, trie_path, search: scratch, met_condition, .. } = scratch;
        self.subject.write(visit, subject)?;
        // Paths in the trie start with a slash, so add one to a subject that starts with its host.
        trie_path.clear();
        trie_path.extend(b"/".iter().chain(subject.strip_prefix(b"/").unwrap_or(subject)));
        if self.is_folded {
            trie_path.make_ascii_lowercase();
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
                .filter_map(|(kind, name)| self.follow(ROOT, kind, name))
            {
                search.walk(node, trie_path);
            }
            *met_condition |= search.best.is_none() && search.first_conditional != Rank::MAX;
            named = Some(search.best?);
        }
        search.walk(ROOT, trie_path);
        search.try_by_literals(trie_path);
        *met_condition |= search.first_conditional != Rank::MAX
            && search.best.is_none_or(|(rank, _)| search.first_conditional <= rank);
        let best @ (rank, verdict) = search.best?;
        if named.is_some_and(|named| named != best) {
            return None;
        }
        if verdict == Verdict::NotFound {
            // A map's empty value leaves the request to other files. Apache's 404 is an answer, and so is
            // that for an unsafe target, since the rule was meant for this request.
            let is_unsafe = !location.is_empty();
            location.clear();
            if !is_unsafe && self.subject != Subject::NormalisedWithoutEncodedSlash {
                return None;
            }
        }
        let (line, pattern) = &self.patterns[rank as usize];
        if scope == Scope::ByCondition
            && self.has_hosts_in_keys()
            && matches!(&pattern.matcher, Matcher::Expression(it) if !it.spells_host(host))
        {
            return None;
        }
        Some((
            verdict,
            FileEntry { part: pattern.part, line: *line, source: pattern.source.as_bytes() },
        ))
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
    /// The `Location` that goes with `best`.
    location: &'a mut Vec<u8>,
    best: Option<(Rank, Verdict)>,
    /// The lowest rank of a tried pattern that depends on the visitor. From this rank on, another
    /// visitor might get a different answer.
    first_conditional: Rank,
}

impl PatternSearch<'_> {
    fn would_win(&self, rank: Rank) -> bool {
        self.best.is_none_or(|(best, _)| rank < best)
    }

    fn walk(&mut self, node: NodeId, path: &[u8]) {
        let index = self.index;
        if !self.would_win(index.nodes[node as usize].lowest_rank) || self.spend(8).is_none() {
            return;
        }
        match next_segment(path) {
            None => self.try_node(node),
            Some((segment, rest)) => {
                self.spend(segment.len() / 16);
                let edges = [(EdgeKind::Literal, segment), (EdgeKind::Segment, b"")];
                for next in edges.into_iter().filter_map(|(kind, it)| index.follow(node, kind, it))
                {
                    self.walk(next, rest);
                }
            }
        }
        let tail = path.get(1..).unwrap_or_default();
        for start in index.nodes[node as usize].tail_lens.iter().filter_map(|&len| tail.get(..len))
        {
            self.spend(4 + start.len() / 16);
            if let Some(next) = index.follow(node, EdgeKind::Tail, start) {
                self.try_node(next);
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

    /// Tries the patterns that end at `node`, once the whole path has been consumed.
    fn try_node(&mut self, node: NodeId) {
        let index = self.index;
        self.try_in_order(&index.nodes[node as usize].ranks);
        if index.has_edge(node, EdgeKind::Parameter)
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
            let SearchScratch { candidate_location, pattern: scratch, .. } = self.scratch;
            let (line, pattern) = &index.patterns[rank as usize];
            if pattern.depends_on_visitor() {
                self.first_conditional = self.first_conditional.min(rank);
            }
            if let Some(verdict) = pattern.decide(
                self.visit,
                (index.subject, self.subject),
                scratch,
                candidate_location,
            ) {
                std::mem::swap(candidate_location, self.location);
                self.best = Some((rank, verdict));
            } else {
                self.visit.visitor.note(Note::PatternFailed { line: *line });
            }
        }
    }

    /// Follows the edges for the query's parameters. Each edge is followed once, however often the
    /// query repeats it, and those of the earliest patterns come first.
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
            if self.would_win(self.index.nodes[next as usize].lowest_rank) {
                self.try_node(next);
            }
        }
    }
}
