//! The settings of `hopd serve` that decide answers, for the commands that ask what those would be.

use std::net::SocketAddr;

use url::Url;

use super::{answers::AnswerFlags, database::DatabaseUrl, files::Files, listen::Https, output};
use crate::{
    files::reload::Loaded,
    link::Moment,
    linkctrl::LinkCtrlSettings,
    manage::{Serving, domains::public_host},
    origin::OriginFlags,
    resolve::{AltSvc, Pipeline, dry_run::DryRun},
    table::HostTable,
    values,
};

#[derive(Debug, clap::Args)]
pub(super) struct ServingFlags {
    #[command(flatten)]
    pub database: DatabaseUrl,

    /// Where the default domain's links are served, such as https://go.example
    #[arg(long, env = "HOPD_PUBLIC_URL", value_name = "URL", value_parser = values::web_url)]
    public_url: Option<Url>,

    #[arg(long, env = "HOPD_REDIS_URL", hide = true)]
    redis_url: Option<String>,

    #[arg(long, env = "HOPD_QUIC_LISTEN", hide = true, value_delimiter = ',', value_parser = values::address)]
    quic_listen: Vec<SocketAddr>,

    #[command(flatten)]
    pub https: Https,
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub answers: AnswerFlags,
    #[command(flatten)]
    pub origins: OriginFlags,
    #[command(flatten)]
    pub linkctrl: LinkCtrlSettings,
}

impl ServingFlags {
    /// A table with everything but the files of links, and the database.
    pub fn empty_table(&self, warn: impl FnMut(String)) -> anyhow::Result<HostTable> {
        let mut table = HostTable { answers: self.answers.settings()?, ..self.files.empty_table() };
        self.files.read_static_dir(&mut table, warn)?;
        Ok(table)
    }

    /// The table with its files.
    pub fn load(&self) -> anyhow::Result<HostTable> {
        let (mut table, mut all) = (self.empty_table(output::warn)?, Vec::new());
        for file in self.files.watched(&mut Default::default())? {
            let (loaded, problems) = file.load();
            let errors =
                problems.iter().filter(|it| it.is_error()).map(|it| it.in_file(file.path()));
            all.push(loaded.ok_or_else(|| anyhow::anyhow!(Vec::from_iter(errors).join("\n")))?);
        }
        Loaded::install(&all, &mut table);
        Ok(table)
    }

    pub fn dry_run(&self, table: HostTable, now: Moment) -> anyhow::Result<DryRun> {
        let origins = self.origins.rules()?.into();
        let pipeline =
            Pipeline { certificates: None, https_redirect: self.https.redirect(), origins };
        let mut run = DryRun::new(table, pipeline, now);
        run.other_hosts.extend(public_host(self.public_url.as_ref()).map(|it| it.as_str().into()));
        Ok(run)
    }

    /// Where visitors reach QUIC.
    pub fn quic_port(&self) -> Option<u16> {
        self.quic_listen.first().map(|it| AltSvc::public_port(it.port(), self.https.tls_port()))
    }

    /// An edit goes ahead even if the files cannot be read, since they may be on the replicas alone.
    pub fn for_edits(&self) -> Serving {
        let loaded = self.load().inspect_err(|error| {
            output::warn(format!("it is not known whether a file answers first: {error:#}"));
        });
        Serving {
            table: loaded.unwrap_or_else(|_| self.files.empty_table()).into(),
            public_host: public_host(self.public_url.as_ref()),
            has_redis: self.redis_url.as_ref().is_some_and(|it| !it.is_empty()),
        }
    }
}
