//! The ids that a click must have in LinkCtrl's database, packed into the link's payload.

use uuid::Uuid;

use crate::link::{
    Attribution,
    packing::{items, put, take, take_array},
    query,
    routing::Choice,
};

/// The link's workspace, the id of each of its targets, and the slugs of its QR codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClickIds<'a>(pub &'a [u8]);

impl ClickIds<'_> {
    pub fn pack(workspace: Uuid, destinations: &[(Choice, Uuid)], qr_slugs: &[String]) -> Vec<u8> {
        let is_slug = |slug: &&String| {
            slug.len() <= Attribution::MAX_SLUG_BYTES
                && slug.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9'))
        };
        let destinations = destinations
            .iter()
            .flat_map(|(choice, id)| choice.to_bytes().into_iter().chain(id.into_bytes()));
        let mut bytes = workspace.as_bytes().to_vec();
        put(&Vec::from_iter(destinations), &mut bytes);
        qr_slugs.iter().filter(is_slug).for_each(|slug| put(slug.as_bytes(), &mut bytes));
        bytes
    }

    /// The attribution of a click on the target `choice`, whose request had the query `sent`.
    pub fn attribute(mut self, choice: Choice, sent: &[u8]) -> Option<Attribution> {
        let workspace = Uuid::from_bytes(take_array(&mut self.0)?);
        let mut destinations = take(&mut self.0)?.as_chunks::<18>().0.iter();
        let destination =
            destinations.find_map(|it| Uuid::from_slice(it.strip_prefix(&choice.to_bytes())?).ok());
        let is_sent =
            |slug: &&[u8]| query::first(sent, b"qrc").is_some_and(|it| query::same(it, slug));
        Attribution::new(workspace, destination, items(self.0).find(is_sent).unwrap_or_default())
    }
}
