//! Whether a link refuses bots, which depends on a setting of the link and one of its domain.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkBots {
    #[default]
    Inherit,
    Allow,
    Block,
}

impl LinkBots {
    pub const ALL: [Self; 3] = [Self::Inherit, Self::Allow, Self::Block];

    pub fn name(self) -> &'static str {
        ["inherit", "allow", "block"][self as usize]
    }

    pub fn blocks(self, domain: DomainBots) -> bool {
        matches!(
            (domain, self),
            (DomainBots::Enforce, _) | (_, Self::Block) | (DomainBots::Block, Self::Inherit)
        )
    }
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum DomainBots {
    #[default]
    Allow,
    /// Block them, except on links that allow them
    Block,
    /// Block them on every link
    Enforce,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_can_overrule_its_links_only_by_enforcing() {
        let table = [DomainBots::Allow, DomainBots::Block, DomainBots::Enforce]
            .map(|domain| LinkBots::ALL.map(|link| link.blocks(domain)));
        assert_eq!(table, [[false, false, true], [true, false, true], [true, true, true]]);
    }
}
