//! The domains of an import.

use super::{ImportReport, Mode};
use crate::{
    database::{DomainRow, Transaction, native},
    link::{
        DomainRecord, Host, WrittenDomain,
        fields::{Cause, Remark},
    },
    manage::{
        Error,
        domains::{self, DomainIndex, Takeover},
    },
};

pub(super) async fn import(
    transaction: &Transaction<'_>,
    given: Vec<(usize, WrittenDomain)>,
    mode: Mode,
    report: &mut ImportReport,
) -> Result<(), Error> {
    if given.is_empty() {
        return Ok(());
    }
    native::domains::lock(transaction).await?;
    let domain_index = DomainIndex::read(transaction).await?;
    for (line, written) in given {
        let host = Host::parse(&written.over(None)?.domain)?;
        let old = domain_index.find(Some(&host)).ok();
        let record = written.over(old.map(|it| &it.record))?;
        let takeover = Takeover::new(mode.replace || record.released, None);
        if takeover.needs_confirming(transaction, &host).await? {
            let consequence = Remark::from(Cause::Takeover(host.as_str().into()));
            report.refuse(line, format!("{consequence}; --replace confirms that"));
            continue;
        }
        if let Some(old) = old
            && !mode.replace
            && let Some(loss) = loss(transaction, old, &record).await?
        {
            let why = format!("the domain {} {loss}; --replace overwrites it", record.domain);
            report.refuse(line, why);
            continue;
        }
        domains::put(transaction, &record).await?;
        report.domains += 1;
    }
    Ok(())
}

/// Describes what would be lost if `new` replaced `old`. `None` if nothing would.
async fn loss(
    transaction: &Transaction<'_>,
    old: &DomainRow,
    new: &DomainRecord,
) -> Result<Option<&'static str>, Error> {
    let settings = |it: &DomainRecord| DomainRecord { id: None, ..it.clone().without_secret() };
    let as_added = DomainRecord {
        domain: new.domain.clone(),
        verified: old.record.verified && new.verified,
        ..DomainRecord::default()
    };
    let (has_links, has_signed_links) = native::domains::has_links(transaction, old.id).await?;
    let is_in_use = has_links || settings(&old.record) != as_added;
    let changes_key = new.id.is_some_and(|id| id != old.id)
        || new.secret().is_some_and(|it| Some(it) != old.record.secret());
    Ok(if is_in_use && settings(&old.record) != settings(new) {
        Some("has other settings here")
    } else {
        (has_signed_links && changes_key).then_some("has signed links under another key here")
    })
}
