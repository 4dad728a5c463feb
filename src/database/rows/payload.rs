//! From a row to what the tiers keep. Whatever cannot be served is logged and left out.

use serde_json::Value;
use tracing::warn;

use super::LinkRow;
use crate::link::{
    Gates, Invalid, Moment, Snapshot, State, Status, StoredLink, Target,
    routing::{self, MAX_RULES, Program, Rule, Split},
};

impl LinkRow {
    /// A link that cannot be served answers as a disabled one does, and hides no less.
    pub fn payload(&self, key: &str, extension: Option<&[u8]>) -> Vec<u8> {
        let pack = |snapshot: Snapshot<'_>| {
            StoredLink { id: self.id, covers_subtree: self.covers_subtree, extension, snapshot }
                .pack()
        };
        self.with_snapshot(key, pack).unwrap_or_else(|why| {
            warn!(link = ?key, "not served: {why}");
            pack(Snapshot { forward_path: self.forward_path, ..Snapshot::DISABLED })
        })
    }

    fn with_snapshot(
        &self,
        key: &str,
        pack: impl Fn(Snapshot) -> Vec<u8>,
    ) -> Result<Vec<u8>, Invalid> {
        // A link that is gone only keeps its target for later.
        let own = if self.redirect_status == 410 { &None } else { &self.primary_url };
        let (target, expired_target) = (target(own)?, target(&self.expired_url)?);
        let program = self.program(key);
        let status = Status::from_code(self.redirect_status).filter(|status| match status {
            Status::Gone => true,
            Status::Redirect(_) => target.is_some() || Program(&program).takes_everyone(),
        });
        Ok(pack(Snapshot {
            target: target.as_ref().map_or(&[], Target::as_bytes),
            status: status.ok_or_else(|| Invalid("its status and its target disagree".into()))?,
            active: State::parse(&self.status)? == State::Active,
            starts_at: self.starts_at.map(Moment::from),
            expires_at: self.expires_at.map(Moment::from),
            expired_target: expired_target.as_ref().map(Target::as_bytes),
            forward_query: self.forward_query,
            forward_path: self.forward_path,
            bots: self.bots(),
            gates: Gates {
                signature: self.require_signature,
                password: self.has_password,
                click_limit: self.one_time || self.max_clicks.is_some(),
                confirm: self.confirm,
            },
            program: Program(&program),
        }))
    }

    fn program(&self, key: &str) -> Vec<u8> {
        let skipped = |what: &str, why: &Invalid| warn!(link = ?key, "{what} is skipped: it {why}");
        let written = match &self.rules {
            Some(Value::Array(rules)) => rules.as_slice(),
            other => other.as_slice(),
        };
        let read = |(index, rule)| {
            let rule = if index < MAX_RULES {
                Rule::read(rule)
            } else {
                Err(Invalid("is one too many".into()))
            };
            Some((
                index,
                rule.inspect_err(|why| skipped(&format!("rule #{}", index + 1), why)).ok()?,
            ))
        };
        let rules: Vec<_> =
            written.iter().enumerate().take(MAX_RULES + 1).filter_map(read).collect();
        let split = self
            .split
            .as_ref()
            .and_then(|split| Split::read(split).inspect_err(|why| skipped("the split", why)).ok());
        let fallback = target(&self.fallback_url)
            .inspect_err(|why| skipped("the fallback", why))
            .ok()
            .flatten();
        routing::compile(
            rules.iter().map(|(index, rule)| (*index, rule)),
            split.as_ref(),
            fallback.as_ref(),
        )
    }
}

fn target(url: &Option<String>) -> Result<Option<Target>, Invalid> {
    url.as_deref().map(str::trim).filter(|url| !url.is_empty()).map(Target::parse).transpose()
}
