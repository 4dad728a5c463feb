//! `hopd serve`: its settings, turned into a daemon's configuration.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::{answers::AnswerFlags, files::Files, listen::Network, stores::StoreFlags};
use crate::{
    access_log::AccessLogFlags,
    admin::{ManageFlags, Token},
    certificates::AcmeFlags,
    clicks::ClickFlags,
    daemon,
    http::{self, TrustedProxies},
    linkctrl::LinkCtrlSettings,
    log,
    origin::OriginFlags,
    protocol::http1::MAX_HEADERS,
    system::cores::Cores,
    values::{self, Usage},
    worker::{self, Driver},
};

/// An alias, since clap would treat a field of type `Vec` as a repeatable flag.
type CpuList = Vec<usize>;

#[derive(Debug, clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    pub files: Files,

    #[command(flatten)]
    answers: AnswerFlags,

    #[command(flatten)]
    access_log: AccessLogFlags,

    #[command(flatten)]
    stores: StoreFlags,

    #[command(flatten)]
    origins: OriginFlags,
    #[command(flatten)]
    linkctrl: LinkCtrlSettings,
    #[command(flatten)]
    clicks: ClickFlags,

    #[command(flatten)]
    network: Network,

    #[command(flatten)]
    manage: ManageFlags,

    #[command(flatten)]
    acme: AcmeFlags,

    #[command(flatten)]
    cpus: CpuFlags,

    #[command(flatten)]
    limits: LimitFlags,

    #[command(flatten)]
    logging: LogFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "CPUs")]
struct CpuFlags {
    /// The CPUs that each get a worker, such as 2-5,8 [default: all but the backend's]
    #[arg(long, env = "HOPD_CORES", value_name = "LIST", value_parser = Cores::parse_list)]
    cores: Option<CpuList>,

    /// The CPU for everything else [default: the first without a worker]
    #[arg(long, env = "HOPD_BACKEND_CORE", value_name = "CPU", value_parser = Cores::parse_cpu)]
    backend_core: Option<usize>,

    /// Insist on a driver [default: io_uring where it works, else epoll]
    #[arg(long, env = "HOPD_DRIVER", value_name = "NAME")]
    driver: Option<Driver>,

    /// Keep each worker polling for this long after its last visitor, or `always`; this uses its whole CPU [default: off]
    #[arg(long, env = "HOPD_BUSY_POLL", value_name = "TIME", value_parser = polling_time)]
    busy_poll: Option<Duration>,
}

fn polling_time(text: &str) -> Result<Duration, String> {
    match text.trim().to_lowercase().as_str() {
        "always" => Ok(Duration::MAX),
        "0" | "off" => Ok(Duration::ZERO),
        time if humantime::parse_duration(time) == Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => values::duration(text).map_err(|why| format!("{why}, or always, or off")),
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The longest path and query; past it, 414
    #[arg(long, env = "HOPD_MAX_REQUEST_TARGET", value_name = "SIZE")]
    #[arg(value_parser = values::bytes, default_value = "16KiB")]
    max_request_target: usize,

    /// The longest request line and headers together; past it, 431
    #[arg(long, env = "HOPD_MAX_HEAD", value_name = "SIZE")]
    #[arg(value_parser = values::bytes, default_value = "64KiB")]
    max_head: usize,

    /// The most headers in a request; past it, 431
    #[arg(long, env = "HOPD_MAX_HEADERS", value_name = "COUNT", default_value_t = 128)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_HEADERS as i64))]
    max_headers: u16,

    /// The longest body; past it, 413
    #[arg(long, env = "HOPD_MAX_BODY", value_name = "SIZE")]
    #[arg(value_parser = values::bytes, default_value = "16KiB")]
    max_body: usize,

    /// The time for a whole request to arrive, or for an answer to be read
    #[arg(long, env = "HOPD_REQUEST_TIMEOUT", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "10s")]
    request_timeout: Duration,

    /// The time that a connection stays open between requests
    #[arg(long, env = "HOPD_IDLE_TIMEOUT", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "75s")]
    idle_timeout: Duration,

    /// Past this many, the longest idle is closed [default: from the descriptor limit]
    #[arg(long, env = "HOPD_MAX_CONNECTIONS", value_name = "COUNT")]
    max_connections: Option<std::num::NonZeroUsize>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
struct LogFlags {
    /// How log lines are written to standard error
    #[arg(long, env = "HOPD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: log::LogFormat,

    /// error, warn, info or debug
    #[arg(long, env = "HOPD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        let inherited = daemon::Inherited::take()?;
        let Self { network, cpus, limits, .. } = self;
        let (stores, origins) = (self.stores.config(self.linkctrl)?, self.origins.rules()?);
        if self.files.links.is_empty()
            && stores.backend.is_none()
            && origins.is_empty()
            && self.files.static_dir.is_none()
        {
            let why = "nothing to serve: give --links FILE, --database-url URL or --origin URL";
            return Err(Usage(why.into()).into());
        }
        // A mistake in the list is one of usage, and is found before the log starts.
        self.files.check_usage()?;
        let (files, acme) =
            (Box::new(self.files.clone()), self.acme.config(self.manage.dns_server)?);
        let mut table = self.files.empty_table();
        table.answers = self.answers.settings()?;
        let cores = Cores::plan(cpus.cores, cpus.backend_core)?;
        log::start(self.logging.log_format, self.logging.log_level, cores.helpers())?;
        let static_dir = self.files.read_static_dir(&mut table, |it| tracing::warn!("{it}"))?;
        let config = daemon::Config {
            static_dir,
            access_log: self.access_log,
            files,
            stores,
            clicks: self.clicks,
            origins: origins.into(),
            pages: self.answers.pages()?,
            table,
            listen: network.listen(),
            acme,
            admin_token: network.token.read()?.as_deref().map(Token::new).transpose()?,
            manage: self.manage,
            trusted_proxies: TrustedProxies(network.https.trusted_proxy),
            cores,
            driver: cpus.driver,
            max_connections: limits.max_connections.map(Into::into),
            worker: worker::Settings {
                limits: http::Limits {
                    target_bytes: limits.max_request_target,
                    head_bytes: limits.max_head,
                    headers: limits.max_headers.into(),
                    body_bytes: limits.max_body,
                },
                timeouts: http::Timeouts {
                    request: limits.request_timeout,
                    idle: limits.idle_timeout,
                },
                busy_poll: cpus.busy_poll.unwrap_or_default(),
                ..worker::Settings::default()
            },
        };
        daemon::run(config, inherited)
    }
}
