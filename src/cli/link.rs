//! `hopd link`.

use serde_json::Value;
use tokio_postgres::Client;

use super::{Usage, database::DatabaseUrl, output::Output};
use crate::{
    link::{Host, Source},
    manage::{
        domains::Directory,
        links::{self, Fields},
    },
    store::postgres::links::Page,
};

#[derive(Debug, clap::Args)]
pub(super) struct Link {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add a link; given only a target, it gets a random alias
    #[command(override_usage = "hopd link add [SOURCE] TARGET [OPTIONS]")]
    Add {
        /// Such as promo or https://go.example/promo, and the URL that it leads to
        #[arg(value_name = "[SOURCE] TARGET", num_args = 0..=2)]
        places: Vec<String>,

        /// The domain for a random alias
        #[arg(long, value_name = "NAME", value_parser = Host::parse)]
        host: Option<Host>,

        #[command(flatten)]
        flags: FieldFlags,
    },
    /// Show a link
    Get {
        #[arg(value_parser = Source::parse)]
        source: Source,
    },
    /// List links
    List {
        /// Only those of this domain
        #[arg(long, value_name = "NAME", value_parser = Host::parse)]
        host: Option<Host>,

        /// Only those with this tag
        #[arg(long)]
        tag: Option<String>,
    },
    /// Change a link; an empty value puts a field back to its default
    Set {
        #[arg(id = "link", value_name = "SOURCE", value_parser = Source::parse)]
        link: Source,

        #[command(flatten)]
        flags: FieldFlags,
    },
    /// Remove a link
    Rm {
        #[arg(value_parser = Source::parse)]
        source: Source,
    },
}

/// Text, to be read by the code that reads files.
#[derive(Debug, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Fields")]
struct FieldFlags {
    /// Where the link is visited
    #[arg(long, value_name = "PATH")]
    source: Option<String>,

    /// Where it leads
    #[arg(long, value_name = "URL")]
    target: Option<String>,

    /// 301, 302, 303, 307, 308, or 410 with no target [default: 302]
    #[arg(long)]
    status: Option<String>,

    /// active, disabled or archived
    #[arg(long)]
    state: Option<String>,

    /// Not found before this time, such as 2030-01-31T18:00:00+01:00
    #[arg(long, value_name = "TIME")]
    starts_at: Option<String>,

    /// Gone from this time on
    #[arg(long, value_name = "TIME")]
    expires_at: Option<String>,

    /// Where it leads once expired
    #[arg(long, value_name = "URL")]
    expired_target: Option<String>,

    /// Add the visitor's query to the target [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    forward_query: Option<String>,

    /// Also answer paths below the source [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    forward_path: Option<String>,

    /// For your own use
    #[arg(long)]
    title: Option<String>,

    /// For your own use, separated by commas
    #[arg(long, alias = "tag")]
    tags: Option<String>,

    /// [default: now]
    #[arg(long, value_name = "TIME")]
    created_at: Option<String>,
}

impl FieldFlags {
    fn fields(&self) -> anyhow::Result<Fields> {
        let mut fields: Fields = serde_json::from_value(serde_json::to_value(self)?)?;
        fields.retain(|_, value| !value.is_null());
        Ok(fields)
    }
}

impl Link {
    pub async fn run(self) -> anyhow::Result<()> {
        self.database.with(async |client| self.action.run(client, self.output).await).await
    }
}

impl Action {
    async fn run(self, client: &mut Client, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { places, host, flags } => {
                let fields = with_places(flags.fields()?, places)?;
                if host.is_some() && fields.contains_key("source") {
                    return Err(Usage(
                        "--host is for a random alias; write a source as https://host/path".into(),
                    )
                    .into());
                }
                output.record(&links::add(client, fields, host.as_ref()).await?.to_object())
            }
            Self::Get { source } => output.record(&links::get(client, &source).await?.to_object()),
            Self::Set { link, flags } => {
                let fields = flags.fields()?;
                if fields.is_empty() {
                    return Err(Usage(
                        "nothing to change: give a field, such as --target URL".into(),
                    )
                    .into());
                }
                output.record(&links::set(client, &link, fields).await?.to_object())
            }
            Self::Rm { source } => {
                let row = links::remove(client, &source).await?;
                output.summary(&row.to_object(), &format!("removed {}", row.source()))
            }
            Self::List { host, tag } => {
                let directory = Directory::read(client).await?;
                let domain =
                    host.map(|host| directory.find(Some(&host)).map(|row| row.id)).transpose()?;
                let mut listing = output.listing(&["source", "status", "state", "target"]);
                let page = Page { domain, tag, ..Page::default() };
                links::for_each(client, page, |rows| {
                    listing.print(rows.iter().map(|row| row.to_object().into()))
                })
                .await?;
                listing.finish()
            }
        }
    }
}

/// A lone argument is the target, unless the link has one or needs none.
fn with_places(mut fields: Fields, places: Vec<String>) -> Result<Fields, Usage> {
    let needs_target =
        !fields.contains_key("target") && fields.get("status").is_none_or(|status| status != "410");
    let names = match places.len() {
        0 if needs_target => {
            return Err(Usage(
                "give a target, as in `hopd link add promo https://example.com/`".into(),
            ));
        }
        1 if needs_target => &["target"][..],
        _ => &["source", "target"],
    };
    fields
        .extend(names.iter().map(|&name| name.to_owned()).zip(places.into_iter().map(Value::from)));
    Ok(fields)
}
