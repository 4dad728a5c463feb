//! `hopd explain`.

use std::net::IpAddr;

use super::{output::Output, serving::ServingFlags};
use crate::{
    database::postgres::Timeouts,
    http::TrustedProxies,
    link::Moment,
    resolve::dry_run::{Explanation, Question, Reader},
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
    output: Output,

    #[command(flatten)]
    serving: ServingFlags,
}

impl Explain {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.serving.database.linkctrl = self.serving.linkctrl.clone();
        let ServingFlags { database, files, origins, .. } = &self.serving;
        let explanation = if database.parse()?.is_some() {
            database
                .with(async |store| {
                    self.explain(Some((&store.begin(Timeouts::COMMAND).await?).into())).await
                })
                .await?
        } else if files.links.is_empty()
            && files.static_dir.is_none()
            && origins.rules()?.is_empty()
        {
            let why = "nothing to ask: give --links FILE, --database-url URL or --origin URL";
            return Err(Usage(why.into()).into());
        } else {
            self.explain(None).await?
        };
        let Explanation { tier, source, file, line, steps, response, .. } = &explanation;
        let location =
            file.as_ref().zip(*line).map(|(file, line)| format!("{}:{line}", file.display()));
        let by = location.as_deref().or(tier.as_deref()).unwrap_or("no entry");
        self.output.summary(
            &explanation,
            &source.as_ref().map_or(by.into(), |source| format!("{by}: {source}")),
        )?;
        for step in steps {
            self.output.note(&format!("  {step}"))?;
        }
        self.output.note("")?;
        response.iter().try_for_each(|line| self.output.note(line))
    }

    async fn explain(&self, reader: Option<Reader<'_>>) -> anyhow::Result<Explanation> {
        let (serving, table) = (&self.serving, self.serving.load()?);
        let mut run = serving.dry_run(table, self.at.unwrap_or_else(Moment::now))?;
        if let Some(reader) = reader {
            run.read_domains(reader).await?;
        }
        let question = Question {
            url: &self.url,
            headers: &self.headers,
            own_host: serving.linkctrl.linkctrl_host.as_deref().unwrap_or("localhost"),
            client: self.client_ip,
            proxies: &TrustedProxies(serving.https.trusted_proxy.clone()),
            pages: &serving.answers.pages()?,
        };
        run.explain(reader, question).await
    }
}
