//! The model: what the manual says that hopd holds, and what follows from that.

mod fields;
mod history;
mod key;
mod link;
mod place;
mod visit;

pub use fields::{FUTURE, Fields, PAST, Patch};
pub use history::Event;
pub use key::{Key, KeyId, Role};
pub use link::{Counters, Link, LinkId, Version};
pub use place::{HOSTS, Host, Place};
pub use visit::{Click, LANGUAGES, Outcome, Visitor};

pub struct Model {
    /// The number of the step that is being taken.
    pub step: usize,
    /// Every link that there has been, and every key.
    pub links: Vec<Link>,
    pub keys: Vec<Key>,
    /// Erased clicks count too.
    pub clicks_ever: usize,
    last_unique: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Unauthorized,
    Forbidden,
    NotFound,
    Conflict,
    Invalid,
    Other(u16),
}

impl Refusal {
    pub fn of(status: u16) -> Option<Self> {
        Some(match status {
            200..300 => return None,
            // After many wrong keys, a further one gets 429.
            401 | 429 => Self::Unauthorized,
            403 => Self::Forbidden,
            404 => Self::NotFound,
            409 => Self::Conflict,
            422 => Self::Invalid,
            other => Self::Other(other),
        })
    }

    pub fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}

/// The links of a host, of a tag, of both or of all.
#[derive(Debug, Clone, Copy, Default)]
pub struct Filter {
    pub host: Option<Host>,
    pub tag: Option<&'static str>,
}

impl Filter {
    pub fn selects(&self, key: &Key, Version { place, fields, .. }: &Version) -> bool {
        key.sees(place.host)
            && self.host.is_none_or(|host| host == place.host)
            && self.tag.is_none_or(|tag| fields.has_tag(tag))
    }

    pub fn allowed(&self, key: &Key) -> Result<(), Refusal> {
        Refusal::Invalid.unless(self.host.is_none_or(|host| key.sees(host)))
    }

    pub fn query(&self) -> String {
        let pairs = [("host", self.host), ("tag", self.tag)];
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.into_iter().filter_map(|(name, value)| Some((name, value?))))
            .finish()
    }
}

impl Model {
    pub const TOKEN: KeyId = 0;

    pub fn new(token: &str) -> Self {
        let keys = vec![Key::of_token(token)];
        Self { step: 0, links: Vec::new(), keys, clicks_ever: 0, last_unique: 0 }
    }

    /// A number that has not been used.
    pub fn unique(&mut self) -> usize {
        self.last_unique += 1;
        self.last_unique
    }

    pub fn live(&self) -> impl Iterator<Item = (LinkId, &Version)> {
        self.links.iter().enumerate().filter_map(|(id, link)| Some((id, link.live()?)))
    }

    pub fn at(&self, place: Place) -> Option<LinkId> {
        self.live().find(|(_, version)| version.place == place).map(|(id, _)| id)
    }

    /// To a key, a link on a domain that it lacks looks like no link.
    pub fn find(&self, key: KeyId, place: Place) -> Result<LinkId, Refusal> {
        self.at(place).filter(|_| self.keys[key].sees(place.host)).ok_or(Refusal::NotFound)
    }

    pub fn select(&self, key: KeyId, filter: Filter) -> Result<Vec<LinkId>, Refusal> {
        let key = &self.keys[key];
        filter.allowed(key)?;
        Ok(self.live().filter(|(_, it)| filter.selects(key, it)).map(|(id, _)| id).collect())
    }

    /// Whether the key may put a link at this place. `link` is the one that moves, if any.
    pub fn may_take(&self, key: KeyId, place: Place, link: Option<LinkId>) -> Result<(), Refusal> {
        Refusal::Invalid.unless(self.keys[key].sees(place.host))?;
        Refusal::Conflict.unless(self.at(place).is_none_or(|there| Some(there) == link))
    }

    pub fn add(&mut self, place: Place, fields: Fields) -> LinkId {
        self.links.push(Link::default());
        let id = self.links.len() - 1;
        self.links[id].write(self.step, place, fields);
        id
    }

    pub fn edit(&mut self, id: LinkId, place: Option<Place>, patch: &Patch) {
        let link = &mut self.links[id];
        let old = link.live().unwrap();
        link.write(self.step, place.unwrap_or(old.place), old.fields.patched(patch));
    }

    pub fn delete(&mut self, id: LinkId) {
        self.links[id].delete(self.step);
    }

    pub fn erase(&mut self, host: Host) {
        for link in &mut self.links {
            if link.versions.last().is_some_and(|it| it.place.host == host) {
                *link = Link::default();
            }
            link.versions.retain(|it| it.place.host != host);
        }
        for key in &mut self.keys {
            if let Some(hosts) = &mut key.hosts {
                hosts.remove(host);
                key.is_revoked |= hosts.is_empty();
            }
        }
    }
}
