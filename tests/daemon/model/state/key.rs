//! Keys, and what each may do.

use std::collections::BTreeSet;

use super::{Host, Model, Refusal};

pub type KeyId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Viewer,
    Editor,
    Admin,
}

pub struct Key {
    pub name: String,
    pub secret: String,
    pub role: Role,
    /// `None` stands for all.
    pub hosts: Option<BTreeSet<Host>>,
    pub maker: Option<KeyId>,
    pub is_revoked: bool,
}

impl Key {
    pub(super) fn of_token(token: &str) -> Self {
        let (name, secret) = ("token".into(), token.into());
        Self { name, secret, role: Role::Admin, hosts: None, maker: None, is_revoked: false }
    }

    pub fn admits(&self, role: Role) -> Result<(), Refusal> {
        Refusal::Unauthorized.unless(!self.is_revoked)?;
        Refusal::Forbidden.unless(self.role >= role)
    }

    pub fn sees(&self, host: Host) -> bool {
        self.hosts.as_ref().is_none_or(|hosts| hosts.contains(host))
    }

    /// A key sees the keys that reach no further than it does.
    pub fn sees_key(&self, other: &Self) -> bool {
        let is_within = |own| other.hosts.as_ref().is_some_and(|hosts| hosts.is_subset(own));
        other.maker.is_some() && !other.is_revoked && self.hosts.as_ref().is_none_or(is_within)
    }
}

impl Model {
    /// No key can cut itself, or the keys that it has made, loose from one of its makers.
    pub fn may_keep_made(&self, caller: KeyId, revoked: KeyId) -> Result<(), Refusal> {
        let has_made = self.keys.iter().any(|it| it.maker == Some(revoked) && !it.is_revoked);
        let mut makers = std::iter::successors(Some(caller), |&it| self.keys[it].maker);
        Refusal::Forbidden.unless(!has_made || makers.all(|it| it != revoked))
    }

    /// The keys that were made with this one go with it, or else pass to its own maker.
    pub fn revoke(&mut self, id: KeyId, keeps_made: bool) {
        self.keys[id].is_revoked = true;
        for made in 0..self.keys.len() {
            if self.keys[made].maker != Some(id) {
                continue;
            }
            if keeps_made {
                self.keys[made].maker = self.keys[id].maker;
            } else {
                self.revoke(made, false);
            }
        }
    }
}
