//! A link's routing, gates and headers as its owner wrote them. Most links have none.

use super::{
    Gates, HeaderSet, LinkBots, PasswordHash, Target,
    routing::{self, Rule, Split},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Controls {
    pub rules: Vec<Rule>,
    pub split: Option<Split>,
    pub fallback: Option<Target>,
    pub bots: LinkBots,
    pub headers: HeaderSet,
    pub password_hash: Option<PasswordHash>,
    pub require_signature: bool,
    pub max_clicks: Option<i64>,
    pub one_time: bool,
    pub confirm: bool,
    /// How many clicks had been spent when the link was exported.
    pub consumed: Option<i64>,
    /// How many visitors a sequential split had served when the link was exported.
    pub rotation: Option<i64>,
    /// `rules`, `split` and `fallback`, compiled to a [`routing::Program`].
    pub(super) program: Vec<u8>,
}

impl Controls {
    pub(super) fn compile(&mut self) {
        self.program = routing::compile(
            self.rules.iter().enumerate(),
            self.split.as_ref(),
            self.fallback.as_ref(),
        );
    }

    /// Compiles the program from `rules` instead of `self.rules`. Each rule comes with its position
    /// as written, which stays the same if an earlier rule had to be left out.
    pub fn compile_with_rules(&mut self, rules: &[(usize, Rule)]) {
        let rules = rules.iter().map(|(position, rule)| (*position, rule));
        self.program = routing::compile(rules, self.split.as_ref(), self.fallback.as_ref());
    }

    pub fn gates(&self) -> Gates {
        Gates {
            signature: self.require_signature,
            password: self.password_hash.is_some(),
            click_limit: self.one_time || self.max_clicks.is_some(),
            confirm: self.confirm,
        }
    }
}
