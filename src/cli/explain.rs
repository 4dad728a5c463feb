//! `hopd explain`.

use std::{net::IpAddr, sync::Arc};

use super::{
    answers::AnswerFlags,
    database::DatabaseUrl,
    files::Files,
    output::{self, Output},
};
use crate::{
    database::{Transaction, postgres::Timeouts},
    link::{Domain, Moment},
    linkctrl::LinkCtrlSettings,
    origin::OriginFlags,
    resolve::explain::{Explanation, Question, explain, request_for},
    table::{DomainState, Domains},
    values::Usage,
};

#[derive(Debug, clap::Args)]
// Here `--header` is a header of the request.
#[command(mut_arg("header", |it| it.long("answer-header")))]
pub(super) struct Explain {
    /// Such as https://go.example/promo?a=1, or just /promo
    url: String,

    /// A request header, such as "Accept-Language: de"; may be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,

    /// The visitor's address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    client_ip: IpAddr,

    /// The time of the request [default: now]
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    at: Option<Moment>,

    #[command(flatten)]
    files: Files,

    #[command(flatten)]
    answers: AnswerFlags,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    origins: OriginFlags,
    #[command(flatten)]
    linkctrl: LinkCtrlSettings,
}

impl Explain {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.database.linkctrl = self.linkctrl.clone();
        let explanation = match self.database.parse()? {
            Some(_) => {
                self.database
                    .with(async |store| {
                        self.explain(Some(&store.begin(Timeouts::COMMAND).await?)).await
                    })
                    .await?
            }
            None if self.files.links.is_empty() && self.origins.rules()?.is_empty() => {
                return Err(Usage(
                    "nothing to ask: give --links FILE, --database-url URL or --origin URL".into(),
                )
                .into());
            }
            None => self.explain(None).await?,
        };
        let Explanation { tier, source, file, line, steps, response, .. } = &explanation;
        let location =
            file.as_ref().zip(*line).map(|(file, line)| format!("{}:{line}", file.display()));
        let by = location.as_deref().or(tier.as_deref()).unwrap_or("no entry");
        self.output.summary(
            &explanation,
            &source.as_ref().map_or(by.into(), |source| format!("{by}: {source}")),
        )?;
        let rest = steps
            .iter()
            .map(|step| format!("  {step}"))
            .chain([String::new()])
            .chain(response.iter().cloned());
        rest.filter(|_| !self.output.json).try_for_each(|line| self.output.summary(&(), &line))
    }

    async fn explain(&self, database: Option<&Transaction<'_>>) -> anyhow::Result<Explanation> {
        let (mut table, watched) = (self.files.empty_table(), self.files.watched()?);
        table.answers = self.answers.settings()?;
        self.files.read_static_dir(&mut table, output::warn)?;
        for (index, file) in watched.iter().enumerate() {
            let (loaded, problems) = file.load();
            let errors = || {
                problems
                    .iter()
                    .filter(|it| it.is_error())
                    .map(|it| it.in_file(&file.path))
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            loaded.ok_or_else(|| anyhow::anyhow!(errors()))?.install(index, &mut table);
        }
        if let Some(transaction) = database {
            let (schema, id) = (transaction.schema, transaction.schema.check(transaction).await?);
            let all: Vec<Domain> =
                schema.domains(transaction).await?.into_iter().map(Into::into).collect();
            table.database = DomainState::Read(Arc::new(Domains::new(
                id,
                schema.serving_policy(),
                &all,
                &table,
            )));
        }
        let own_host = self.linkctrl.linkctrl_host.as_deref().unwrap_or("localhost");
        let (scheme, request) = request_for(&self.url, &self.headers, own_host)?;
        let question = Question {
            request: request.as_bytes(),
            scheme,
            client: self.client_ip,
            at: self.at.unwrap_or_else(Moment::now),
        };
        explain(
            &table,
            &self.origins.rules()?,
            &watched.into_iter().map(|file| file.path).collect::<Vec<_>>(),
            database,
            question,
        )
        .await
    }
}
