//! Steps through a block by its index.

use std::mem;

use super::{Answered, Machine, Step};
use crate::{
    link::Verdict,
    link::template::Text,
    rewrite::index::{Index, SubjectIndex},
};

/// What one run of a block has learnt from its index.
#[derive(Debug, Default)]
pub(super) struct Candidates {
    /// The text, in lower case, of each subject that has been looked up. Those come first in the index.
    texts: Vec<Text>,
    /// In ascending order. Some may be left from a subject's earlier text, which does no harm.
    positions: Vec<u32>,
    found: Vec<u32>,
    /// The value of `Memory::changes` for which the texts are current.
    changes: u64,
}

impl Machine<'_, '_> {
    /// The first position, from `start` on, of a rule that can hold.
    pub(super) fn next_candidate(
        &mut self,
        index: &Index,
        candidates: &mut Candidates,
        start: usize,
    ) -> Step<usize> {
        let first_in = |all: &[u32]| {
            all.get(all.partition_point(|&it| (it as usize) < start))
                .map_or(usize::MAX, |&it| it as usize)
        };
        loop {
            if mem::replace(&mut candidates.changes, self.memory.changes) != self.memory.changes {
                self.spend(candidates.texts.len())?;
                for (at, subject) in index.subjects[..candidates.texts.len()].iter().enumerate() {
                    if !subject.is_constant && first_in(&subject.positions) != usize::MAX {
                        self.look_up(subject, at, candidates)?;
                    }
                }
                continue;
            }
            let (next, at) = (
                first_in(&candidates.positions).min(first_in(&index.others)),
                candidates.texts.len(),
            );
            // A subject is read only when its first rule is reached, as it would be without an index.
            match index.subjects.get(at).filter(|it| it.positions[0] as usize <= next) {
                Some(subject) => self.look_up(subject, at, candidates)?,
                None => return Ok(next),
            }
        }
    }

    /// `at` is the subject's place in the index.
    fn look_up(&mut self, index: &SubjectIndex, at: usize, candidates: &mut Candidates) -> Step {
        let Candidates { texts, positions, found, .. } = candidates;
        let doubts = self.doubts;
        let mut text = self.render(&index.subject)?;
        text.bytes.make_ascii_lowercase();
        let is_new = texts.get(at).is_none_or(|old| old.bytes != text.bytes);
        match texts.get_mut(at) {
            Some(old) => self.memory.recycle(mem::replace(old, text)),
            None => texts.push(text),
        }
        // Any rule on a doubtful subject may hold. Trying them counts the doubt again.
        let added = if mem::replace(&mut self.doubts, doubts) != doubts {
            &index.positions
        } else if is_new {
            let found_all = index.find(&texts[at].bytes, found, self.memory.work());
            found_all.ok_or(Answered(Verdict::TooMuchWork))?;
            &*found
        } else {
            return Ok(());
        };
        if !added.is_empty() {
            self.spend(4 * (positions.len() + added.len()))?;
            positions.extend_from_slice(added);
            positions.sort_unstable();
            positions.dedup();
        }
        Ok(())
    }

    pub(super) fn recycle_candidates(&mut self, mut candidates: Candidates) {
        candidates.texts.drain(..).for_each(|it| self.memory.recycle(it));
        candidates.positions.clear();
        self.memory.spare_candidates.push(candidates);
    }
}
