use std::path::{Path, PathBuf};

use crate::link::fields::Remark;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// The file is still used, though the line may be skipped.
    Warning,
    /// One file of a tree is refused, and the others are used.
    Contained,
    /// The whole file is refused.
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Set if it is in a file of a tree, or in an included file.
    pub part: Option<PathBuf>,
    pub line: Option<usize>,
    pub severity: Severity,
    pub remark: Remark,
}

impl Problem {
    pub fn at(line: usize, severity: Severity, why: impl Into<Remark>) -> Self {
        Self { part: None, line: Some(line), severity, remark: why.into() }
    }

    pub fn of_file(why: impl Into<Remark>) -> Self {
        Self { part: None, line: None, severity: Severity::Error, remark: why.into() }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Its message without quoted text, paths and numbers, which is the same for all the problems of one kind.
    pub fn kind(&self) -> String {
        let message = self.remark.to_string();
        let quoted = message.find('"').zip(message.rfind('"'));
        let unquoted = quoted.map(|(start, end)| [&message[..start], &message[end + 1..]].concat());
        unquoted
            .unwrap_or(message)
            .split(' ')
            .filter(|it| !it.contains(|c: char| c == '/' || c.is_ascii_digit()))
            .collect()
    }

    /// Formats the problem as `file:line: message`, which editors and terminals can jump to.
    pub fn in_file(&self, path: &Path) -> String {
        let path = self.part.as_deref().unwrap_or(path);
        match self.line {
            Some(line) => format!("{}:{line}: {}", path.display(), self.remark),
            None => format!("{}: {}", path.display(), self.remark),
        }
    }
}
