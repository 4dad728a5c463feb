//! Paths that meet a condition, and still match the pattern of the condition's rule.

use super::Example;
use crate::{
    link::{
        pattern::{Expression, ExpressionCache},
        template::{Bank, Piece},
    },
    rewrite::{Check, Test, apache::Tree},
};

/// Other conditions may rule a directory out, so several are tried.
const DIRECTORIES_TRIED: usize = 4;
/// The limit on the directories among which those are sought.
const DIRECTORIES_SEARCHED: usize = 2_000;

impl Example {
    pub(super) fn in_tree(&self, tree: Option<&Tree>) -> Self {
        let paths = tree.iter().flat_map(|it| it.directories.keys());
        let mut paths = Vec::from_iter(paths.map(|it| String::from_utf8_lossy(it).into_owned()));
        paths.sort_unstable();
        let mut example = self.clone();
        example.directories = paths.into();
        example
    }

    /// Requests that [`meet`](Self::meet) would not find, since it looks at one test at a time.
    pub(super) fn meeting_with_pattern(&self, test: &Test) -> Vec<Self> {
        match (&test.check, &test.subject.0[..]) {
            _ if test.is_negated => Vec::new(),
            (Check::IsDirectory, _) => self.in_directories(test),
            (
                Check::Matches(regex, _),
                [piece @ (Piece::Path | Piece::Filename | Piece::Basename | Piece::LastSegment)],
            ) => Vec::from_iter(self.also_matching(test, piece, regex)),
            _ => Vec::new(),
        }
    }

    fn in_directories(&self, test: &Test) -> Vec<Self> {
        let written = String::from_iter(test.subject.0.iter().map_while(|it| match it {
            Piece::Text(text) => Some(&**text),
            _ => None,
        }));
        let prefix = if written.len() > self.directory.len() { &written } else { &self.directory };
        let start =
            self.directories.partition_point(|it| it.as_str() < prefix.trim_end_matches('/'));
        let below = self.directories[start..]
            .iter()
            .take_while(|it| it.starts_with(prefix.trim_end_matches('/')));
        let paths = below.take(DIRECTORIES_SEARCHED).flat_map(|it| [it.clone(), format!("{it}/")]);
        let meeting = |path: String| {
            let mut way = self.clone();
            // A subject such as `%{DOCUMENT_ROOT}/$1` may have the directory in a group.
            (way.fill(&test.subject, &path) && way.matches_pattern()).then_some(way)
        };
        paths.filter_map(meeting).take(DIRECTORIES_TRIED).collect()
    }

    /// Tries the path as it is, and then the condition's text after it, in the rule's directory, and in place
    /// of the pattern's wildcards.
    fn also_matching(&self, test: &Test, piece: &Piece, regex: &Expression) -> Option<Self> {
        let mut met = self.clone();
        let is_match = |it: &Self| it.matches_pattern() && finds(regex, &it.part_of_path(piece));
        if !met.meet(test) || is_match(&met) {
            return None;
        }
        let (own, text) = (self.decoded_path(), regex.example(self.filler));
        let text = text.trim_start_matches('/');
        let paths = [
            own.clone(),
            format!("{own}{text}"),
            format!("{own}/{text}"),
            format!("{}/{text}", self.directory),
        ];
        let in_pattern = self.group_source(Bank::Rule).and_then(|(subject, pattern)| {
            let mut way = met.clone();
            way.fill(subject, &pattern.example(text.trim_end_matches('/'))).then_some(way)
        });
        paths.iter().map(|it| met.at(it)).chain(in_pattern).find(is_match)
    }

    /// Whether the path is in the rule's directory, and matches the rule's own pattern.
    fn matches_pattern(&self) -> bool {
        let path = self.decoded_path();
        let Some(below) = path.strip_prefix(&self.directory) else { return false };
        match self.group_source(Bank::Rule).map(|it| (&it.0.0[..], &it.1)) {
            // A server's rules see the first slash, and a directory's do not.
            Some(([Piece::Subject], pattern)) => {
                finds(pattern, below) || finds(pattern, below.trim_start_matches('/'))
            }
            Some(([Piece::Path], pattern)) => finds(pattern, &path),
            _ => true,
        }
    }

    fn part_of_path(&self, piece: &Piece) -> String {
        let path = self.decoded_path();
        // In a directory's rules, the name of the file ends with its first segment that is not a directory.
        let is_file = |end: &usize| {
            self.directories.binary_search_by(|it| (**it).cmp(&path[..*end])).is_err()
        };
        let mut ends =
            path.match_indices('/').map(|it| it.0).filter(|it| *it > self.directory.len());
        let end = ends.find(is_file).filter(|_| self.is_in_directory);
        let file = &path[..end.unwrap_or(path.len())];
        match piece {
            Piece::Path => &path,
            Piece::Filename => file,
            _ => file.rsplit('/').next().unwrap_or(file),
        }
        .into()
    }
}

fn finds(regex: &Expression, text: &str) -> bool {
    regex.search(text.as_bytes(), &mut ExpressionCache::default()).is_some()
}
