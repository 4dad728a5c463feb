//! Adding links.

use std::collections::HashSet;

use serde_json::Value;
use uuid::Uuid;

use super::{
    Fields, LinkView, aliases::random_paths, canonical, exists, host_in, put_on_host, to_row,
    warnings,
};
use crate::{
    database::{Transaction, batch, native::links},
    link::{
        Host, Moment,
        fields::{Field, FieldSet},
    },
    manage::{Error, Pace, domains::DomainIndex},
};

/// Without a source, the link gets a random alias. `host` is its domain, unless its source names one.
pub async fn add(
    transaction: &Transaction<'_>,
    fields: Fields,
    host: Option<&Host>,
) -> Result<LinkView, Error> {
    let in_full = |_, error| match error {
        Error::Conflict(why) => Error::Conflict(why + "; change it with `hopd link set`"),
        other => other,
    };
    Ok(Addition::new(transaction, host).insert(vec![fields], in_full).await?.remove(0))
}

/// Like [`add`], for many links, of which only a batch is in memory at a time. `added` is called with
/// each in turn. An error says which link it is about, counting from zero.
pub async fn add_all(
    transaction: &Transaction<'_>,
    mut all: impl Iterator<Item = Result<Fields, Error>>,
    host: Option<&Host>,
    mut added: impl FnMut(LinkView) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut addition = Addition::new(transaction, host);
    loop {
        let (first, mut batch, mut weight) = (addition.paths.len(), Vec::new(), 0);
        while weight < batch::MAX_WEIGHT
            && let Some(fields) = all.next().transpose()?
        {
            weight += fields.values().map(batch::weight).sum::<usize>();
            batch.push(fields);
        }
        if batch.is_empty() {
            return Ok(());
        }
        let describe = |index, error: Error| error.about(&format!("links[{}]", first + index));
        addition.insert(batch, describe).await?.into_iter().try_for_each(&mut added)?;
    }
}

/// What the links of one call share.
struct Addition<'a> {
    transaction: &'a Transaction<'a>,
    host: Option<&'a Host>,
    now: Value,
    /// The domain and key of each link so far.
    paths: HashSet<(Uuid, String)>,
}

impl<'a> Addition<'a> {
    fn new(transaction: &'a Transaction<'a>, host: Option<&'a Host>) -> Self {
        Self {
            transaction,
            host,
            now: Moment::now().timestamp().to_string().into(),
            paths: HashSet::new(),
        }
    }

    async fn insert(
        &mut self,
        all: Vec<Fields>,
        describe: impl Fn(usize, Error) -> Error,
    ) -> Result<Vec<LinkView>, Error> {
        let (transaction, host) = (self.transaction, self.host);
        let mut domain_index = DomainIndex::of(transaction, host).await?;
        let all = all
            .into_iter()
            .enumerate()
            .map(|(index, it)| canonical(it).map_err(|why| describe(index, why)));
        let mut all = all.collect::<Result<Vec<_>, _>>()?;
        domain_index.include(transaction, Vec::from_iter(all.iter().filter_map(host_in))).await?;
        let source = Field::Source.name();
        let unnamed =
            Vec::from_iter(all.iter_mut().filter(|it| it.get(source).is_none_or(Value::is_null)));
        if !unnamed.is_empty() {
            let paths =
                random_paths(transaction, domain_index.find(host)?.id, unnamed.len()).await?;
            for (fields, path) in unnamed.into_iter().zip(paths) {
                fields.insert(source.into(), path.into());
            }
        }
        if let Some(host) = host {
            all.iter_mut().for_each(|fields| put_on_host(fields, host.as_str()));
        }
        let (mut rows, mut all_warnings, mut pace) = (Vec::new(), Vec::new(), Pace::default());
        for (index, fields) in all.into_iter().enumerate() {
            let mut row = to_row(&domain_index, &fields).map_err(|why| describe(index, why))?;
            row.check_limits(None).map_err(|why| describe(index, Error::Invalid(why)))?;
            if !self.paths.insert((row.domain_id, row.lookup_key.clone())) {
                return Err(describe(
                    index,
                    Error::Conflict(format!("{} is given twice", row.source())),
                ));
            }
            if row.columns.get(Field::CreatedAt).is_null() {
                row.columns.set(Field::CreatedAt, self.now.clone());
            }
            rows.push(row);
            all_warnings.push(warnings(&domain_index, &fields, &fields));
            pace.keep().await;
        }
        if let Some(&index) = links::insert(transaction, &rows).await?.first() {
            return Err(describe(index, Error::Conflict(exists(&rows[index]))));
        }
        links::set_counts(transaction, &rows, FieldSet::default()).await?;
        Ok(rows
            .into_iter()
            .zip(all_warnings)
            .map(|(row, warnings)| LinkView { row, warnings })
            .collect())
    }
}
