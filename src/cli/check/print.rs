//! Prints what `hopd check` has found, for people.

use std::io::{self, BufWriter, IsTerminal, Write};

use crate::{
    check::{
        against::ChangedAnswer,
        findings::{Finding, FindingKind},
    },
    cli::output::printable,
};

/// On a terminal, more of one kind would scroll the errors out of sight.
const WARNINGS_SHOWN: usize = 10;
const LOST_URLS_SHOWN: usize = 40;
/// For each rule.
const DIFFERENCES_SHOWN: usize = 3;

pub(super) fn print(
    findings: &[Finding],
    changes: &[ChangedAnswer],
    summary: &str,
) -> io::Result<()> {
    let (is_terminal, mut out) = (io::stdout().is_terminal(), BufWriter::new(io::stdout()));
    let mut print = |line: String| writeln!(out, "{}", printable(&line));
    let is_alike = |a: &Finding, b: &Finding| {
        a.kind == b.kind
            && (a.kind != FindingKind::Different || (&a.file, a.line) == (&b.file, b.line))
    };
    for kind in findings.chunk_by(is_alike) {
        let shown = kind.len().min(match &kind[0] {
            first if is_terminal && first.kind == FindingKind::NotFound => LOST_URLS_SHOWN,
            first if is_terminal && first.kind == FindingKind::Different => DIFFERENCES_SHOWN,
            first if is_terminal && !first.is_error() => WARNINGS_SHOWN,
            _ => usize::MAX,
        });
        for it in &kind[..shown] {
            let line = it.line.map(|line| format!(":{line}")).unwrap_or_default();
            print(format!("{}{line}: {}: {}", it.file, it.severity, it.message))?;
        }
        if shown < kind.len() {
            print(format!(
                "… and {} more like these; pipe the output to see all",
                kind.len() - shown
            ))?;
        }
    }
    for ChangedAnswer { source, before, after, place } in changes {
        let place = place.as_deref().unwrap_or_default();
        print(format!("{place}: changed: {source} was {before}, and is {after}"))?;
    }
    writeln!(out, "{summary}")?;
    out.flush()
}
