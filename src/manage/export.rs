//! Writing one consistent state of the database to a file.

use std::io::Write;

use tokio_postgres::{Client, IsolationLevel, Transaction};

use super::links::{Fields, for_each};
use crate::{
    database::{
        native::{self, links::LinkPage, migrations},
        postgres::Timeouts,
    },
    files::dialects::spreadsheet,
    link::{
        Schema,
        fields::{Draft, Field, HIDDEN_PASSWORD},
    },
    linkctrl::{paths, tables::signing_secrets},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Domains and links with their secrets: a backup
    Jsonl,
    /// Links without secrets, for a spreadsheet
    Csv,
    /// The same, with tabs
    Tsv,
}

/// `warn` hears of what an import would not bring back.
pub async fn export(
    client: &mut Client,
    format: Format,
    out: &mut impl Write,
    attached: &paths::Settings,
    warn: impl Fn(String),
) -> anyhow::Result<()> {
    let transaction = client
        .build_transaction()
        .isolation_level(IsolationLevel::RepeatableRead)
        .read_only(true)
        .start()
        .await?;
    transaction.batch_execute(&Timeouts::COMMAND.sql()).await?;
    let attached = (migrations::kind(&transaction).await? == Schema::LinkCtrl).then_some(attached);
    if format == Format::Jsonl {
        write_domains(&transaction, attached.is_some(), out, &warn).await?;
        let write = |link| Ok(writeln!(out, "{}", serde_json::to_string(&link)?)?);
        return each_link(&transaction, attached, &warn, write).await;
    }
    let mut rows = spreadsheet::Writer::new(out, if format == Format::Csv { b',' } else { b'\t' })?;
    let write = |mut link: Fields| {
        link.entry(Field::PasswordHash.name()).and_modify(|hash| *hash = HIDDEN_PASSWORD.into());
        Ok(rows.write(&link)?)
    };
    each_link(&transaction, attached, &warn, write).await?;
    Ok(rows.finish()?)
}

async fn write_domains(
    transaction: &Transaction<'_>,
    is_attached: bool,
    out: &mut impl Write,
    warn: impl Fn(String),
) -> anyhow::Result<()> {
    let secrets = if is_attached { signing_secrets(transaction).await? } else { Vec::new() };
    for mut domain in native::domains::all(transaction).await? {
        // LinkCtrl has a secret for each workspace, and we have one for each domain.
        for (_, secret, links) in secrets.iter().filter(|(id, ..)| *id == domain.id) {
            if domain.record.signing_secret.get_or_insert(secret.clone()) != secret {
                warn(format!(
                    "{links} signed links on {} are of another workspace than most, and their URLs must be signed again",
                    domain.record.domain
                ));
            }
        }
        writeln!(out, "{}", serde_json::to_string(&domain.record)?)?;
    }

    Ok(())
}

async fn each_link(
    transaction: &Transaction<'_>,
    attached: Option<&paths::Settings>,
    warn: impl Fn(String),
    mut write: impl FnMut(Fields) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for_each(transaction, LinkPage::default(), |rows| {
        for row in rows {
            let mut link = row.to_object();
            match attached {
                Some(settings) => link["status"] = (settings.status as u16).into(),
                // Clicks outlive their link, and come back with its id.
                None => _ = link.insert(Field::LinkId.name().into(), row.id.to_string().into()),
            }
            for why in Draft::from_object(&link).finish().err().iter().flatten() {
                warn(format!("import will refuse {}: {why}", row.source()));
            }
            write(link)?;
        }
        Ok(())
    })
    .await
}
