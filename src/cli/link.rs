//! `hopd link`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};
use url::Url;

use super::{
    database::{DatabaseCommand, edit},
    field_flags::FieldFlags,
    output::{self, Output},
};
use crate::{
    database::{Store, postgres::Timeouts},
    link::{
        Host, Moment, Scheme, Source, Status,
        fields::{Cause, Field, FieldSet, Patch},
    },
    manage::{
        self, Editor, Error, Serving,
        links::{
            self, LinkFilter, LinkView, bulk,
            history::{Cursor, Event, History},
            list,
            qr::{self, ImageFormat},
        },
    },
    values::{self, Usage},
};

const HISTORY_PAGE: usize = 1000;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Action {
    /// Add a link; given only a target, it gets a random alias
    #[command(override_usage = "hopd link add [SOURCE] TARGET [OPTIONS]")]
    Add {
        /// Such as promo or https://go.example/promo, and the URL that it leads to
        #[arg(value_name = "[SOURCE] TARGET", num_args = 0..=2)]
        positionals: Vec<String>,

        /// The domain for a random alias
        #[arg(long, value_name = "NAME", value_parser = Host::parse)]
        host: Option<Host>,

        #[command(flatten)]
        flags: FieldFlags,
    },
    /// Show a link
    Get {
        #[arg(value_parser = Source::parse_any)]
        source: Source,
    },
    /// List or search links, with their clicks
    List(LinkFilter),
    /// Change a link, or many; an empty value puts a field back to its default
    Set {
        #[command(flatten)]
        selection: Selection,

        #[command(flatten)]
        flags: FieldFlags,
    },
    /// Print a URL that opens a link with --require-signature, for a time
    Sign {
        #[arg(value_parser = Source::parse_any)]
        source: Source,

        #[arg(long, value_name = "TIME", value_parser = values::duration, default_value = "1h")]
        expires_in: std::time::Duration,

        /// Where the link is served, such as https://go.example, in place of its own host if any
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
    },
    /// Remove a link, or many
    Rm(Selection),
    /// Show who changed a link, when and how
    History {
        #[arg(value_parser = Source::parse_any)]
        source: Source,
    },
    /// Undo a link's last edit, or bring back a removed link with its clicks
    Restore {
        #[arg(value_parser = Source::parse_any)]
        source: Source,

        /// Go back to this version of its history
        #[arg(long, value_name = "N")]
        version: Option<usize>,
    },
    /// Draw a QR code of a link's short URL
    Qr {
        #[arg(value_parser = Source::parse_any)]
        source: Source,

        /// The file to write, whose name ends in .svg or .png
        #[arg(long = "output", value_name = "FILE")]
        file: PathBuf,

        /// Where the default domain's links are served, such as https://go.example
        #[arg(long, env = "HOPD_PUBLIC_URL", value_name = "URL", value_parser = values::web_url)]
        public_url: Option<Url>,
    },
}

/// One link, or all those of a tag or a domain.
#[derive(Debug, clap::Args)]
#[group(required = true)]
pub(super) struct Selection {
    #[arg(id = "link", value_name = "SOURCE", value_parser = Source::parse_any, conflicts_with_all = ["where_tag", "where_host"])]
    link: Option<Source>,

    /// Every link with this tag, in any case
    #[arg(long, value_name = "TAG")]
    where_tag: Option<String>,

    /// Every link of this domain, or with --where-tag those that also have the tag
    #[arg(long, value_name = "NAME", value_parser = Host::parse)]
    where_host: Option<Host>,
}

impl Selection {
    fn filter(self) -> LinkFilter {
        LinkFilter { host: self.where_host, tag: self.where_tag, search: None }
    }
}

/// `serving` may load files, so only a write calls it.
pub(super) async fn run(
    command: DatabaseCommand<Action>,
    serving: impl FnOnce() -> anyhow::Result<Serving>,
) -> anyhow::Result<()> {
    let writes =
        matches!(command.action, Action::Add { .. } | Action::Set { .. } | Action::Restore { .. });
    let serving = if writes { serving()? } else { Serving::default() };
    command.run(async |action, store, output| action.run(store, &serving, output).await).await
}

impl Action {
    async fn run(self, store: &mut Store, serving: &Serving, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { positionals, host, flags } => {
                let patch = with_positionals(flags.patch()?, &positionals)?;
                if host.is_some() && patch.named.contains(Field::Source) {
                    let why = "--host is for a random alias; write a source as https://host/path";
                    return Err(Usage(why.into()).into());
                }
                let add = async |it: &Editor| links::add(it, patch, host.as_ref()).await;
                match manage::edit(store, serving, Timeouts::COMMAND_EDIT, add).await {
                    Err(Error::Conflict(why)) if matches!(why.cause, Cause::Exists(_)) => {
                        anyhow::bail!("{why}; change it with `hopd link set`")
                    }
                    added => show(added?, output),
                }
            }
            Self::Get { source } => {
                show(links::show(&store.begin(Timeouts::COMMAND).await?, &source).await?, output)
            }
            Self::Set { selection, flags } => {
                let patch = flags.patch()?;
                if patch.named == FieldSet::default() && !patch.keeps_password {
                    let why = "nothing to change: give a field, such as --target URL";
                    return Err(Usage(why.into()).into());
                }
                let decide = |_: &_| Ok(patch.clone());
                if let Some(source) = &selection.link {
                    let set = async |it: &Editor| links::edit(it, source, decide).await;
                    let link = manage::edit(store, serving, Timeouts::COMMAND_EDIT, set).await?;
                    return show(link, output);
                }
                let filter = selection.filter();
                let set = async |it: &Editor| bulk::edit_all(it, &filter, decide).await;
                let bulk::Edited { changed, warnings } =
                    manage::edit(store, serving, Timeouts::COMMAND_EDIT, set).await?;
                warnings.into_iter().for_each(output::warn);
                output.summary(&json!({ "changed": changed }), &format!("links changed: {changed}"))
            }
            Self::Sign { source, expires_in, base_url } => {
                let expires = Moment::now() + expires_in;
                let mut url = links::sign(store, &source, expires).await?;
                let link = links::show(&store.begin(Timeouts::COMMAND).await?, &source).await?;
                link.warnings.into_iter().for_each(output::warn);
                if let Some(base) = base_url {
                    let local = Scheme::split_url(&url).map_or(url.as_str(), |(_, _, local)| local);
                    url = [base.trim_end_matches('/'), local].concat();
                }
                output.summary(&json!({ "url": url, "expires_at": Moment(expires.seconds() * 1_000_000).timestamp() }), &url)
            }
            Self::Rm(Selection { link: Some(source), .. }) => {
                let row = edit(store, async |it| links::remove(it, &source).await).await?;
                output.summary(&row.to_public_object(), &format!("removed {}", row.source()))
            }
            Self::Rm(selection) => {
                let filter = selection.filter();
                let removed = edit(store, async |it| bulk::remove_all(it, &filter).await).await?;
                output.summary(&json!({ "removed": removed }), &format!("links removed: {removed}"))
            }
            Self::List(filter) => {
                let transaction = store.begin(Timeouts::COMMAND).await?;
                let mut listing =
                    output.listing(&["source", "status", "state", "target", "clicks"]);
                let mut page = filter.first_page(&transaction).await?;
                while let rows @ [_, ..] = &list::next_page(&transaction, &mut page).await?[..] {
                    listing.print(
                        list::items(&transaction, rows).await?.into_iter().map(Value::from),
                    )?;
                }
                listing.finish()
            }
            Self::History { source } => {
                let transaction = store.begin_snapshot(Timeouts::COMMAND).await?;
                let (history, mut cursor) =
                    (History::of(&transaction, &source).await?, Cursor::default());
                let mut listing = output.listing(&["version", "at", "by", "action", "changes"]);
                while let events @ [.., last] =
                    &history.after(cursor, HISTORY_PAGE).await?.items[..]
                {
                    listing.print(
                        events.iter().map(|it| if output.json { json!(it) } else { in_brief(it) }),
                    )?;
                    cursor = last.cursor();
                }
                listing.finish()
            }
            Self::Restore { source, version } => {
                let restore = async |it: &Editor| links::restore(it, &source, version).await;
                show(manage::edit(store, serving, Timeouts::COMMAND_EDIT, restore).await?, output)
            }
            Self::Qr { source, file, public_url } => {
                let format = image_format(&file)?;
                let transaction = store.begin(Timeouts::COMMAND).await?;
                let image = qr::of_link(&transaction, &source, public_url.as_ref(), format).await?;
                image.warnings.into_iter().for_each(output::warn);
                std::fs::write(&file, image.bytes)
                    .with_context(|| format!("cannot write {}", file.display()))?;
                output.summary(
                    &json!({ "url": image.url.as_str() }),
                    &format!("wrote {}, which leads to {}", file.display(), image.url),
                )
            }
        }
    }
}

fn show(LinkView { row, warnings, .. }: LinkView, output: Output) -> anyhow::Result<()> {
    warnings.into_iter().for_each(output::warn);
    output.record(&row.to_public_object())
}

/// An event as a row of a table.
fn in_brief(event: &Event) -> Value {
    let change = |(name, values): (&String, &Value)| {
        format!("{name}: {} → {}", output::cell(&values["from"]), output::cell(&values["to"]))
    };
    let mut row = json!(event);
    row["at"] = event.at.strftime("%F %T UTC").to_string().into();
    row["changes"] = match row["link"].get("target") {
        Some(target) if event.changes.is_empty() => {
            format!("target: {}", output::cell(target)).into()
        }
        _ => Vec::from_iter(event.changes.iter().map(change)).join("; ").into(),
    };
    row
}

fn image_format(file: &Path) -> Result<ImageFormat, Usage> {
    let extension = file.extension().unwrap_or_default().to_string_lossy();
    clap::ValueEnum::from_str(&extension, true)
        .map_err(|_| Usage("end the name of --output in .svg or .png".into()))
}

/// Adds the positional arguments to the patch. A lone argument is the target, unless the link
/// already has one or needs none, in which case it is the source.
fn with_positionals(mut patch: Patch, positionals: &[String]) -> anyhow::Result<Patch> {
    let needs_target = patch.values.status != Status::Gone
        && ![Field::Target, Field::Split, Field::Fallback]
            .into_iter()
            .any(|it| patch.named.contains(it));
    let fields = match positionals.len() {
        0 if needs_target => {
            let why = "give a target, as in `hopd link add promo https://example.com/`";
            return Err(Usage(why.into()).into());
        }
        1 if needs_target => &[Field::Target][..],
        _ => &[Field::Source, Field::Target],
    };
    let values = Vec::from_iter(positionals.iter().map(|it| json!(it)));
    patch.set_all(fields.iter().copied().zip(&values)).map_err(Error::from)?;
    Ok(patch)
}
