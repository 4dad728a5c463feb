//! Adding links.

use std::collections::HashSet;

use serde_json::Value;
use uuid::Uuid;

use super::{
    Fields, LinkView,
    aliases::random_paths,
    edit::{check_source, hosts_of, written},
    exists,
};
use crate::{
    database::{batch, native::links},
    link::{
        Host, Moment,
        fields::{Field, FieldSet, Patch},
    },
    manage::{Editor, Error, Pace, domains::DomainIndex, trial::Trial},
};

/// Without a source, the link gets a random alias. `host` is its domain, unless its source names one.
pub async fn add(
    editor: &Editor<'_>,
    patch: Patch,
    host: Option<&Host>,
) -> Result<LinkView, Error> {
    let mut link = Addition::new(editor, host).insert(vec![patch], |_, why| why).await?.remove(0);
    Trial::of_one(editor, &mut link).await?;
    Ok(link)
}

/// Like [`add`], for many links, of which only a batch is in memory at a time. `added` is called with
/// each in turn. An error says which link it is about, counting from zero.
pub async fn add_all(
    editor: &Editor<'_>,
    mut all: impl Iterator<Item = Result<Fields, Error>>,
    host: Option<&Host>,
    mut added: impl FnMut(LinkView) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut addition, mut trial) = (Addition::new(editor, host), Trial::begin(editor).await?);
    loop {
        let (first, mut batch, mut weight) = (addition.paths.len(), Vec::new(), 0);
        let name = |index: usize| format!("links[{}]", first + index);
        while weight < batch::MAX_WEIGHT
            && let Some(fields) = all.next().transpose()?
        {
            weight += size_of::<Patch>() + fields.values().map(batch::weight).sum::<usize>();
            let patch = Patch::from_object(&fields);
            batch.push(patch.map_err(|why| Error::from(why).about(&name(batch.len())))?);
        }
        if batch.is_empty() {
            let Some(closed) = trial.finish().await?.into_iter().next() else { return Ok(()) };
            return Err(Error::from(closed.why).about(&format!("links[{}]", closed.place)));
        }
        let mut links = addition.insert(batch, |index, why| why.about(&name(index))).await?;
        trial.warn(&mut links, first).await?;
        links.into_iter().try_for_each(&mut added)?;
    }
}

/// What the links of one call share.
struct Addition<'a> {
    editor: &'a Editor<'a>,
    host: Option<&'a Host>,
    now: Value,
    /// The domain and key of each link so far.
    paths: HashSet<(Uuid, String)>,
}

impl<'a> Addition<'a> {
    fn new(editor: &'a Editor<'a>, host: Option<&'a Host>) -> Self {
        let now = Moment::now().timestamp().to_string().into();
        Self { editor, host, now, paths: HashSet::new() }
    }

    async fn insert(
        &mut self,
        mut patches: Vec<Patch>,
        describe: impl Fn(usize, Error) -> Error,
    ) -> Result<Vec<LinkView>, Error> {
        let (transaction, host) = (&self.editor.transaction, self.host);
        let mut domain_index = DomainIndex::of(transaction, host).await?;
        domain_index.include(transaction, hosts_of(&patches)).await?;
        let unnamed = Vec::from_iter(patches.iter_mut().filter(|it| !it.has_source()));
        if !unnamed.is_empty() {
            let paths =
                random_paths(transaction, domain_index.find(host)?.id, unnamed.len()).await?;
            for (patch, path) in unnamed.into_iter().zip(paths) {
                patch.values.source.path = path;
            }
        }
        let (mut rows, mut notes, mut pace) = (Vec::new(), Vec::new(), Pace::default());
        for (index, mut patch) in patches.into_iter().enumerate() {
            patch.put_on(host);
            check_source(&patch, self.editor.serving).map_err(|why| describe(index, why))?;
            let LinkView { mut row, warnings, change } =
                written(None, patch, &domain_index).map_err(|why| describe(index, why))?;
            if !self.paths.insert((row.domain_id, row.lookup_key.clone())) {
                let why = format!("{} is given twice", row.source());
                return Err(describe(index, Error::conflict(why)));
            }
            if row.columns.get(Field::CreatedAt).is_null() {
                row.columns.set(Field::CreatedAt, self.now.clone());
            }
            rows.push(row);
            notes.push((warnings, change));
            pace.keep().await;
        }
        if let Some(&index) = links::insert(transaction, &rows).await?.first() {
            return Err(describe(index, Error::Conflict(exists(&rows[index]))));
        }
        links::set_counts(transaction, &rows, FieldSet::default()).await?;
        let view = |(row, (warnings, change))| LinkView { row, warnings, change };
        Ok(rows.into_iter().zip(notes).map(view).collect())
    }
}
