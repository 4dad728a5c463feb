//! A prefilter for regular expressions. One pass over the subject finds the expressions whose
//! required literals occur in it, and only those can match.

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError};
use hashbrown::HashMap;

use super::{
    WorkBudget,
    literals::{AnyOf, shortest_of},
};

#[derive(Debug)]
pub struct LiteralIndex {
    automaton: AhoCorasick,
    /// For each literal, the ranks of the expressions that are indexed under it.
    ranks: Vec<Vec<u32>>,
}

impl LiteralIndex {
    /// An expression may require several sets of literals. It is indexed under the set that it
    /// shares with the fewest other expressions.
    pub fn new(patterns: &[(u32, &[AnyOf])]) -> Result<Self, BuildError> {
        let mut uses = HashMap::<&[u8], usize>::new();
        for literal in patterns.iter().flat_map(|(_, it)| *it).flatten() {
            *uses.entry(literal).or_default() += 1;
        }
        let commonness = |choices: &&AnyOf| {
            let most = choices.iter().map(|it| uses[it.as_slice()]).max();
            (most, std::cmp::Reverse(shortest_of(choices)))
        };
        let mut ranks_by_literal = HashMap::<&[u8], Vec<u32>>::new();
        for (rank, required) in patterns {
            for literal in required.iter().min_by_key(commonness).into_iter().flatten() {
                ranks_by_literal.entry(literal).or_default().push(*rank);
            }
        }
        let (literals, ranks): (Vec<_>, _) = ranks_by_literal.into_iter().unzip();
        // A tree has thousands of small indexes, for which a DFA would take too much time and memory.
        let automaton =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(literals)?;
        Ok(Self { automaton, ranks })
    }

    /// Fills `found` with the ranks of the candidate expressions, in ascending order. `subject`
    /// must be in lower case. Returns `None` if the work budget runs out.
    pub fn find(&self, subject: &[u8], found: &mut Vec<u32>, work: &mut WorkBudget) -> Option<()> {
        found.clear();
        work.spend(subject.len())?;
        for occurrence in self.automaton.find_overlapping_iter(subject) {
            work.spend(4)?;
            found.push(occurrence.pattern().as_u32());
        }
        found.sort_unstable();
        found.dedup();
        let literals = found.len();
        for at in 0..literals {
            let ranks = &self.ranks[found[at] as usize];
            work.spend(2 * ranks.len())?;
            found.extend_from_slice(ranks);
        }
        found.drain(..literals);
        found.sort_unstable();
        found.dedup();
        Some(())
    }
}
