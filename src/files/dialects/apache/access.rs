//! Who may visit a directory: `Require`, and the older `Order`, `Allow` and `Deny`.
//!
//! hopd knows a visitor's address, but no users or host names. So what Apache opens only to some of
//! those, hopd opens to none.

use ipnet::IpNet;

use crate::{
    files::dialects::rules::{EVERYONE, network},
    link::Invalid,
};

/// The directives of one of Apache's two modules, in one file. They replace those of its parents.
#[derive(Default)]
pub(super) struct Access {
    pub last_line: usize,
    allowed: Vec<IpNet>,
    denied: Vec<IpNet>,
    /// A visitor must be allowed and not denied. Otherwise it is enough to be allowed, or not denied.
    denies_by_default: bool,
    /// Those who meet every requirement of the `<RequireAll>` sections so far.
    allowed_by_all: Option<Vec<IpNet>>,
}

/// Which kind of section a `Require` is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Requiring {
    Any,
    All,
    None,
}

impl Access {
    /// The error is a warning about what hopd cannot test.
    pub fn require(&mut self, arguments: &str, within: Requiring) -> Result<(), Invalid> {
        self.denies_by_default = true;
        let (is_negated, requirement) = arguments
            .strip_prefix("not ")
            .map_or((within == Requiring::None, arguments), |it| (true, it));
        let mut listed = Vec::new();
        let outcome = match &Vec::from_iter(requirement.split_whitespace())[..] {
            ["all", "granted"] => read_networks(&["all"], &mut listed),
            ["all", "denied"] => Ok(()),
            ["local"] => read_networks(&["127", "::1"], &mut listed),
            ["ip", networks @ ..] => read_networks(networks, &mut listed),
            _ => Err(untestable(requirement)),
        };
        match (is_negated, within) {
            (true, _) => self.denied.extend(listed),
            (false, Requiring::All) => {
                let earlier = self.allowed_by_all.take().unwrap_or(EVERYONE.into());
                let pairs =
                    earlier.iter().flat_map(|a| listed.iter().flat_map(move |b| [(a, b), (b, a)]));
                let both = Vec::from_iter(
                    pairs.filter(|(outer, inner)| outer.contains(*inner)).map(|it| *it.1),
                );
                self.allowed_by_all = Some(IpNet::aggregate(&both));
            }
            (false, _) => self.allowed.extend(listed),
        }
        outcome
    }

    /// The same for `Order`, `Allow` and `Deny`.
    pub fn read_older(&mut self, name: &str, arguments: &str) -> Result<(), Invalid> {
        let words = Vec::from_iter(arguments.split_whitespace().skip(1));
        match name {
            "allow" => read_networks(&words, &mut self.allowed),
            "deny" => read_networks(&words, &mut self.denied),
            _ => {
                self.denies_by_default = !arguments.starts_with("deny");
                Ok(())
            }
        }
    }

    /// Networks, each with whether it is denied. The first that holds the visitor's address decides.
    pub fn finish(self) -> Vec<(IpNet, bool)> {
        let allowed = self
            .allowed
            .into_iter()
            .chain(self.allowed_by_all.into_iter().flatten())
            .map(|it| (it, false));
        let denied = self.denied.into_iter().map(|it| (it, true));
        match self.denies_by_default {
            true => denied.chain(allowed).chain(EVERYONE.map(|it| (it, true))).collect(),
            false => allowed.chain(denied).collect(),
        }
    }
}

/// Apache also takes the first one to three numbers of an address, such as `10.1`.
fn read_networks(words: &[&str], out: &mut Vec<IpNet>) -> Result<(), Invalid> {
    let mut outcome = Ok(());
    for word in words {
        let (start, count) = (word.trim_end_matches('.'), word.split_terminator('.').count());
        let padded = format!("{start}{}/{}", ".0".repeat(4_usize.saturating_sub(count)), 8 * count);
        match network(word).or_else(|| network(&padded)) {
            Some(networks) => out.extend(networks),
            None => outcome = Err(untestable(word)),
        }
    }
    outcome
}

fn untestable(text: &str) -> Invalid {
    Invalid::new(text, "is not something that hopd can test, so it applies to nobody")
}
