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

    /// Also send POST, PUT, DELETE and PATCH for the rules that ask for them; the old server may act on these
    #[arg(long, requires = "compare")]
    unsafe_methods: bool,

    /// The settings have other files than those that are compared.
    #[arg(skip)]
    pub is_of_a_part: bool,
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
        let (mut requests, left_out) =
            compare::for_addresses(requests, &self.compare, host, checker);
        let held_back =
            requests.extract_if(.., |it| !it.method.is_safe() && !self.unsafe_methods).count();
        for (count, why) in [
            (left_out, "some servers listen only for the other scheme, so give that address too"),
            (
                held_back,
                "some rules are for methods such as POST, which only --unsafe-methods sends",
            ),
        ] {
            let message = format!("{why} (requests: {count})");
            let finding = Finding::new("--compare".into(), None, FindingKind::Skipped, message);
            findings.extend((count > 0).then_some(finding));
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
            // Each old server had its own answer for a host that nothing names, but the files together have only one.
            let address = self.compare.first().map(|it| it.host.as_str());
            let passed_over = address
                .filter(|it| self.is_of_a_part && host.is_none() && checker.names_only_others(it));
            let written = File::create(path).and_then(|it| {
                compare::record(&requests, &replies, passed_over, BufWriter::new(it))
            });
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        findings.extend(checker.differences(&requests, &replies)?);
        Ok(requests.len())
    }
}
