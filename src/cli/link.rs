//! `hopd link`.

use serde_json::{Value, json};

use super::{
    database::DatabaseUrl,
    field_flags::FieldFlags,
    output::{self, Output},
};
use crate::{
    database::{LinkPage, Store, postgres::Timeouts},
    link::{Host, Moment, Scheme, Source},
    manage::{
        domains::DomainIndex,
        links::{self, Fields, LinkView},
    },
    values::{self, Usage},
};

#[derive(Debug, clap::Args)]
pub(super) struct LinkCommand {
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
        #[arg(id = "link", value_name = "SOURCE", value_parser = Source::parse_any)]
        link: Source,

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
    /// Remove a link
    Rm {
        #[arg(value_parser = Source::parse_any)]
        source: Source,
    },
}

impl LinkCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        self.database.with(async |store| self.action.run(store, self.output).await).await
    }
}

impl Action {
    async fn run(self, store: &mut Store, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { positionals, host, flags } => {
                let fields = with_positionals(flags.fields()?, positionals)?;
                if host.is_some() && fields.contains_key("source") {
                    return Err(Usage(
                        "--host is for a random alias; write a source as https://host/path".into(),
                    )
                    .into());
                }
                show(
                    links::add(store, Timeouts::COMMAND_EDIT, fields, host.as_ref()).await?,
                    output,
                )
            }
            Self::Get { source } => {
                show(links::show(&store.begin(Timeouts::COMMAND).await?, &source).await?, output)
            }
            Self::Set { link, flags } => {
                let fields = flags.fields()?;
                if fields.is_empty() {
                    return Err(Usage(
                        "nothing to change: give a field, such as --target URL".into(),
                    )
                    .into());
                }
                show(links::set(store, Timeouts::COMMAND_EDIT, &link, fields).await?, output)
            }
            Self::Sign { source, expires_in, base_url } => {
                let expires = Moment::now() + expires_in;
                let mut url = links::sign(store, &source, expires).await?;
                links::show(&store.begin(Timeouts::COMMAND).await?, &source)
                    .await?
                    .warnings
                    .into_iter()
                    .for_each(output::warn);
                if let Some(base) = base_url {
                    let local = Scheme::split_url(&url).map_or(url.as_str(), |(_, _, local)| local);
                    url = [base.trim_end_matches('/'), local].concat();
                }
                output.summary(&json!({ "url": url, "expires_at": Moment(expires.seconds() * 1_000_000).timestamp() }), &url)
            }
            Self::Rm { source } => {
                let row = links::remove(store, Timeouts::COMMAND_EDIT, &source).await?;
                output.summary(&row.to_public_object(), &format!("removed {}", row.source()))
            }
            Self::List { host, tag } => {
                let transaction = store.begin(Timeouts::COMMAND).await?;
                let domain_index = DomainIndex::read(&transaction).await?;
                let domain = host
                    .map(|host| domain_index.find(Some(&host)).map(|row| row.id))
                    .transpose()?;
                let mut listing = output.listing(&["source", "status", "state", "target"]);
                let page = LinkPage { domain, tag, ..LinkPage::default() };
                links::for_each(&transaction, page, |rows| {
                    listing.print(rows.iter().map(|row| row.to_public_object().into()))
                })
                .await?;
                listing.finish()
            }
        }
    }
}

fn show(LinkView { row, warnings }: LinkView, output: Output) -> anyhow::Result<()> {
    warnings.into_iter().for_each(output::warn);
    output.record(&row.to_public_object())
}

/// Adds the positional arguments to the fields. A lone argument is the target, unless the link
/// already has one or needs none, in which case it is the source.
fn with_positionals(mut fields: Fields, positionals: Vec<String>) -> Result<Fields, Usage> {
    let needs_target =
        !["target", "split", "fallback"].iter().any(|name| fields.contains_key(*name))
            && fields.get("status").is_none_or(|status| status != "410");
    let names = match positionals.len() {
        0 if needs_target => {
            return Err(Usage(
                "give a target, as in `hopd link add promo https://example.com/`".into(),
            ));
        }
        1 if needs_target => &["target"][..],
        _ => &["source", "target"],
    };
    fields.extend(
        names.iter().map(|&name| name.to_owned()).zip(positionals.into_iter().map(Value::from)),
    );
    Ok(fields)
}
