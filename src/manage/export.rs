//! Writing one consistent state of the database to a file.

use std::io::Write;

use super::links::{Fields, LinkFilter, list};
use crate::{
    database::{Store, Transaction, postgres::Timeouts},
    files::dialects::spreadsheet,
    link::fields::{Draft, Field, HIDDEN_PASSWORD},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    /// Domains and links with their secrets
    Jsonl,
    /// Links without secrets, for a spreadsheet
    Csv,
    /// The same, with tabs
    Tsv,
}

/// `warn` is called for anything that an import of the file would not restore.
pub async fn export(
    store: &mut Store,
    format: ExportFormat,
    out: &mut impl Write,
    warn: impl Fn(String),
) -> anyhow::Result<()> {
    let transaction = store.begin_snapshot(Timeouts::COMMAND).await?;
    if format == ExportFormat::Jsonl {
        let (domains, warnings) = transaction.schema.export_domains(&transaction).await?;
        warnings.into_iter().for_each(&warn);
        for domain in domains {
            writeln!(out, "{}", serde_json::to_string(&domain.record)?)?;
        }
        let write = |link| Ok(writeln!(out, "{}", serde_json::to_string(&link)?)?);
        return each_link(&transaction, &warn, write).await;
    }
    let delimiter = if format == ExportFormat::Csv { b',' } else { b'\t' };
    let mut rows = spreadsheet::SpreadsheetWriter::new(out, delimiter)?;
    let write = |mut link: Fields| {
        link.entry(Field::PasswordHash.name()).and_modify(|hash| *hash = HIDDEN_PASSWORD.into());
        Ok(rows.write(&link)?)
    };
    each_link(&transaction, &warn, write).await?;
    Ok(rows.finish()?)
}

async fn each_link(
    transaction: &Transaction<'_>,
    warn: impl Fn(String),
    mut write: impl FnMut(Fields) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut page = LinkFilter::default().first_page(transaction).await?;
    while let rows @ [_, ..] = &list::next_page(transaction, &mut page).await?[..] {
        for row in rows {
            let link = transaction.schema.export_link(row);
            for why in Draft::from_object(&link).finish().err().iter().flatten() {
                warn(format!("import will refuse {}: {why}", row.source()));
            }
            write(link)?;
        }
    }
    Ok(())
}
