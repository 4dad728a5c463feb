//! The history of a place, as one key sees it.

use super::{KeyId, LinkId, Model, Place, Refusal, Version};

#[derive(Debug, Clone)]
pub struct Event {
    pub link: LinkId,
    pub version: Version,
}

impl Model {
    /// The versions of every link that is or was at `place`, oldest first. A key sees none from a
    /// domain that it lacks, and none of a link that has moved to such a domain.
    pub fn history(&self, key: KeyId, place: Place) -> Result<Vec<Event>, Refusal> {
        let is_seen = |version: &&Version| self.keys[key].sees(version.place.host);
        let mut events = Vec::new();
        for (link, all) in self.links.iter().map(|it| &it.versions).enumerate() {
            if all.iter().any(|it| it.place == place) && all.last().filter(is_seen).is_some() {
                let seen = all.iter().filter(is_seen).cloned();
                events.extend(seen.map(|version| Event { link, version }));
            }
        }
        events.sort_by_key(|it| it.version.step);
        Refusal::NotFound.unless(self.keys[key].sees(place.host) && !events.is_empty())?;
        Ok(events)
    }

    /// What an undo puts back: the version before the last one of the link that is at `place`, or
    /// else of the link that was edited last. Adding or restoring a link cannot be undone.
    pub fn before_last_edit(&self, key: KeyId, place: Place) -> Result<Event, Refusal> {
        let events = self.history(key, place)?;
        let link = self.at(place).unwrap_or(events[events.len() - 1].link);
        Refusal::Conflict.unless(!self.links[link].versions.last().unwrap().is_reset)?;
        let before = events.into_iter().rev().filter(|it| it.link == link).nth(1);
        before.filter(|it| !it.version.is_deletion).ok_or(Refusal::Conflict)
    }

    pub fn may_restore(&self, key: KeyId, event: Event) -> Result<Event, Refusal> {
        Refusal::Conflict.unless(!event.version.is_deletion)?;
        self.may_take(key, event.version.place, Some(event.link))?;
        Ok(event)
    }
}
