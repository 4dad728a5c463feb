//! `hopd check --compare`.

use std::{fs::File, io::BufWriter, path::PathBuf, sync::Arc};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::runtime::Handle;

use crate::{
    check::{
        Checker, compare,
        findings::{Finding, FindingKind},
        old_server::{Address, OldServer, Outcome},
        request::Request,
    },
    values::Usage,
};

#[derive(Debug, clap::Args)]
pub(super) struct Comparison {
    /// Also ask the old server at this address, such as http://127.0.0.1:8000; repeat it for its other scheme
    #[arg(long, value_name = "URL", value_parser = Address::parse)]
    pub compare: Vec<Address>,

    /// The most requests a second that the old server gets; 0 for no limit
    #[arg(long, value_name = "COUNT", default_value_t = 100, requires = "compare")]
    rate: u32,

    /// Write the old server's answers to this file, for --expect
    #[arg(long, value_name = "FILE", requires = "compare")]
    record: Option<PathBuf>,
}

impl Comparison {
    /// Returns how many requests were compared.
    pub fn run(
        &self,
        checker: &Checker,
        requests: Vec<Request>,
        host: Option<&str>,
        findings: &mut Vec<Finding>,
    ) -> anyhow::Result<usize> {
        if self.compare.len() > 2 || matches!(&self.compare[..], [a, b] if a.scheme == b.scheme) {
            return Err(Usage("--compare takes one address for each scheme".into()).into());
        }
        let (requests, left_out) = compare::for_addresses(requests, &self.compare, host, checker);
        if left_out > 0 {
            let why = format!(
                "some servers listen only for the other scheme, so give that address too (requests: {left_out})"
            );
            findings.push(Finding::new("--compare".into(), None, FindingKind::Skipped, why));
        }
        let style = ProgressStyle::with_template(
            "{wide_bar} {human_pos}/{human_len} requests, {eta} left",
        )?;
        let (bar, requests) =
            (ProgressBar::new(requests.len() as u64).with_style(style), Arc::<[_]>::from(requests));
        let (server, counter) = (OldServer::new(self.compare.clone(), self.rate)?, bar.clone());
        let replies = Handle::current()
            .block_on(server.ask_all(Arc::clone(&requests), move || counter.inc(1)));
        bar.finish_and_clear();
        let replies = replies?;
        anyhow::ensure!(
            replies.iter().any(|it| matches!(it, Outcome::Replied(_))),
            "the old server answered no request; are the address and its scheme right?"
        );
        if let Some(path) = &self.record {
            let written = File::create(path)
                .and_then(|it| compare::record(&requests, &replies, BufWriter::new(it)));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        findings.extend(checker.differences(&requests, &replies)?);
        Ok(requests.len())
    }
}
