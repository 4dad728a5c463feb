//! The words for a [`Remark`] in each interface. A flag or a command means nothing in a page that has a
//! button for the job.

use super::{Cause, Field, Remark};
use crate::link::Matching;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    CommandLine,
    Api,
    Console,
}

impl Interface {
    fn name_of(self, field: Field) -> String {
        if self != Self::Console {
            return field.name().into();
        }
        let label = match field {
            Field::Source => "path",
            Field::StartsAt => "start",
            Field::ExpiresAt => "expiry",
            Field::CreatedAt => "time of creation",
            Field::ExpiredTarget => "target once expired",
            Field::MaxClicks => "click limit",
            Field::PasswordHash => "password",
            Field::Consumed => "count of spent clicks",
            other => &other.name().replace('_', " "),
        };
        format!("the {label}")
    }
}

impl Remark {
    pub fn words(&self, interface: Interface) -> String {
        let link = self.link.as_ref().map(|it| format!("{it}: "));
        let field =
            self.field.filter(|_| self.cause.needs_subject()).map(|field| match self.cause {
                Cause::Missing if interface != Interface::Console => {
                    format!("the {} ", field.name())
                }
                _ => interface.name_of(field) + " ",
            });
        let item = self.item.map(|it| format!("#{it} "));
        [link, field, item, Some(self.cause.words(interface))].into_iter().flatten().collect()
    }
}

impl Cause {
    /// Whether its words go on from a field's name.
    pub fn needs_subject(&self) -> bool {
        matches!(
            self,
            Self::Plain(_)
                | Self::Missing
                | Self::NotBefore(_)
                | Self::NotFilledIn(_)
                | Self::OnlyInFiles(_)
        )
    }

    pub fn words(&self, interface: Interface) -> String {
        let by_interface = |words: [&str; 3]| words[interface as usize].to_owned();
        let or_in_console =
            |words: &str, in_console: &str| by_interface([words, words, in_console]);
        let forward_path = or_in_console("forward_path", "the option to forward the path");
        match self {
            Self::Plain(text) => text.clone(),
            Self::Missing => "is missing".into(),
            Self::NotBefore(other) => format!("is not before {}", interface.name_of(*other)),
            Self::NotFilledIn(target) => format!(
                "{target} is sent as it stands, with nothing filled in: {}",
                or_in_console(
                    "set forward_path to add the rest of the path at a target's end. In a file, you can instead \
                     end the source in /* and write * in the target, or use Netlify's or Apache's format",
                    "a link that forwards its path adds that to the end of its target",
                )
            ),
            Self::OnlyInFiles(why) => format!(
                "{why}{}",
                by_interface([
                    ": keep it in a file and add --links. For all below a path, the database has forward_path",
                    ". For all below a path, set forward_path",
                    ". For all below a path, a link can forward its path",
                ])
            ),
            Self::QueryWithForwardPath => {
                format!("a source with a query cannot have {forward_path}")
            }
            Self::Exists(source) => format!("there is already a link at {source}"),
            Self::Lookalike { other, domain, separating } => {
                let difference =
                    if *separating == Matching::Exact { "a trailing slash" } else { "case" };
                let matching = separating.name();
                let advice = by_interface([
                    &format!("run `hopd domain set {domain} --matching {matching}`"),
                    &format!("set the matching of the domain {domain} to {matching}"),
                    &format!("change how paths match, on the page of the domain {domain}"),
                ]);
                format!("{other} differs only in {difference}, and to keep both, first {advice}")
            }
            Self::Outdated => "someone else has changed this link since you opened it".into(),
            Self::Loop(urls) => format!("this would send visitors in a loop: {urls}"),
            Self::UnknownDomain(name) => {
                let command = format!("with `hopd domain add {name}`");
                let how = by_interface([&command, "with POST /domains", "on the Domains page"]);
                format!("{name} is not a domain here; add it {how}")
            }
            Self::NoDomainNamed => format!(
                "this key does not have the default domain; {}",
                or_in_console(
                    "name one of its own, as in https://HOST/PATH",
                    "choose one of its own"
                )
            ),
            Self::Unverified(name) => {
                let (command, call) = (
                    format!("`hopd domain verify {name}`"),
                    format!("POST /domains/{name}/verify"),
                );
                let step = by_interface([&command, &call, "it is verified on its page"]);
                format!("{name} is not verified, so its links answer 404 until {step}")
            }
            Self::Takeover(name) => format!(
                "the default domain's links are served on {name}, and will answer 404 there once it is a domain of its own{}",
                by_interface(["", "; confirm that to add it, with confirm=true", ""])
            ),
            Self::SharedPath(domain, detail) => format!(
                "with this matching, two links of {domain} would share a path{}",
                or_in_console(
                    &format!(": {detail:?}"),
                    ", since they differ only in case or a final slash"
                )
            ),
            Self::NoPublicUrl(source) => format!(
                "{source} is on the default domain{}",
                or_in_console(
                    ": give its address with --public-url, as in https://go.example",
                    ", whose address the operator has not set",
                )
            ),
            Self::NoGeoData(level) => format!(
                "a rule on the {} never holds {}",
                level.name(),
                by_interface([
                    "unless the replicas have a --geoip file with that",
                    "here, since this replica has no --geoip file with that",
                    "here, since the operator has set up no such location data",
                ])
            ),
            Self::NoRedis => format!(
                "every visitor counts as new for a rule on returning {}",
                by_interface([
                    "unless the replicas have --redis-url",
                    "here, since this replica has no --redis-url",
                    "here, since the operator has not set up Redis",
                ])
            ),
            Self::NoLinks => "holds no links".into(),
            Self::NoHeader { may_lack_sources } => format!(
                "no header found: name the columns source and target in the first row, \
                 or start with a link and give just these two columns and perhaps a status{}",
                if *may_lack_sources {
                    "; for random aliases, name only the column target"
                } else {
                    ""
                }
            ),
            Self::TooManyEntries(max) => {
                format!(
                    "more than {max} entries; {}",
                    or_in_console("--max-entries raises the limit", "split the file")
                )
            }
        }
    }
}
