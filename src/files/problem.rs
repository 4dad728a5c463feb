use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// The file is still used, though the line may be skipped.
    Warning,
    /// The whole file is refused.
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub line: Option<usize>,
    pub severity: Severity,
    pub message: String,
}

impl Problem {
    pub fn at(line: usize, severity: Severity, why: impl ToString) -> Self {
        Self { line: Some(line), severity, message: why.to_string() }
    }

    pub fn of_file(why: impl ToString) -> Self {
        Self { line: None, severity: Severity::Error, message: why.to_string() }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Formats the problem as `file:line: message`, which editors and terminals can jump to.
    pub fn in_file(&self, path: &Path) -> String {
        match self.line {
            Some(line) => format!("{}:{line}: {}", path.display(), self.message),
            None => format!("{}: {}", path.display(), self.message),
        }
    }
}
