//! Turns libpq's parameters and environment variables into a tokio-postgres configuration for each
//! host.

use std::{path::PathBuf, sync::Arc};

use anyhow::ensure;
use tokio_postgres::Config;

use super::{
    conninfo::{self, Conninfo},
    distance::Distance,
    passfile,
    require_auth::{Connector, Methods},
    tls,
};

const DEFAULT_SOCKET_DIRECTORY: &str = "/var/run/postgresql";

const VARIABLES: [(&str, &str); 13] = [
    ("PGHOST", "host"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGAPPNAME", "application_name"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
];

/// One of the database's hosts, and how to connect to it.
pub(super) struct Server {
    /// `host:port`, for logs and errors.
    pub name: String,
    pub config: Config,
    pub connector: Connector,
    pub distance: Arc<Distance>,
}

/// Merges the parameters. The connection string overrides the environment, which overrides our
/// defaults.
pub(super) fn read(url: &str) -> anyhow::Result<Conninfo> {
    let mut settings = conninfo::parse(url)?;
    let from_environment =
        VARIABLES.iter().filter_map(|&(name, key)| Some((key, std::env::var(name).ok()?)));
    let application = settings.remove("fallback_application_name").unwrap_or("hopd".into());
    for (key, value) in from_environment.chain([("application_name", application)]) {
        settings.entry(key.into()).or_insert(value);
    }
    // These ask for what we do anyway, or have no effect without Kerberos.
    settings.retain(|key, value| {
        !matches!(
            (key.as_str(), value.as_str()),
            ("client_encoding" | "sslcompression" | "krbsrvname" | "gsslib" | "gssdelegation", _)
                | ("gssencmode", "disable" | "prefer")
                | ("sslsni", "1")
                | ("sslcertmode", "allow")
                | ("replication", "false" | "off" | "no" | "0")
                | ("min_protocol_version", "3.0")
                | ("max_protocol_version", _)
        )
    });
    if let Some(count) = settings.remove("keepalives_count") {
        settings.insert("keepalives_retries".into(), count);
    }
    Ok(settings)
}

/// Whether a host that accepts writes is wanted, as it is by default. hopd looks for that itself, since
/// it makes do with another if there is none.
pub(super) fn take_wish_to_write(settings: &mut Conninfo) -> bool {
    const KEY: &str = "target_session_attrs";
    let wants_writable = settings.get(KEY).is_none_or(|it| it == "read-write" || it == "primary");
    if wants_writable {
        settings.remove(KEY);
    }
    wants_writable
}

pub(super) fn dbname(settings: &Conninfo) -> &str {
    settings.get("dbname").or(settings.get("user")).map_or("", String::as_str)
}

pub(super) fn hosts(mut settings: Conninfo) -> anyhow::Result<Vec<Server>> {
    // An address with no name is not the default socket, on which TLS would be off.
    if settings.get("host").is_none_or(String::is_empty)
        && let Some(addresses) = settings.remove("hostaddr")
    {
        settings.insert("host".into(), addresses);
    }
    let tls = tls::configure(&mut settings)?;
    let methods = settings.remove("require_auth").filter(|it| !it.is_empty());
    let methods = methods.as_deref().map(Methods::parse).transpose()?;
    let passwords = passwords(&mut settings)?;
    let [names, ports] = ["host", "port"].map(|key| settings.remove(key).unwrap_or_default());
    let ports: Vec<_> =
        ports.split(',').map(|port| if port.is_empty() { "5432" } else { port }).collect();
    ensure!(
        ports.len() == 1 || ports.len() == names.split(',').count(),
        "give one port, or one for each host"
    );
    let server = |(name, port): (&str, &&str)| {
        let name = if name.is_empty() { DEFAULT_SOCKET_DIRECTORY } else { name };
        let mut own = settings.clone();
        own.extend([("host".into(), name.into()), ("port".into(), (*port).into())]);
        if name.starts_with('/') && !own.contains_key("hostaddr") {
            ensure!(methods.is_none(), "hopd cannot apply require_auth to a Unix socket");
            own.insert("sslmode".into(), "disable".into());
        }
        let user =
            own.get("user").cloned().or_else(|| std::env::var("USER").ok()).unwrap_or_default();
        let host = if name == DEFAULT_SOCKET_DIRECTORY { "localhost" } else { name };
        let password =
            passfile::password(&passwords, [host, port, own.get("dbname").unwrap_or(&user), &user]);
        own.extend(password.map(|it| ("password".into(), it)));
        let mut config = conninfo::write(&own).parse()?;
        let connector = Connector::new(tls.clone(), methods.clone(), &mut config);
        Ok(Server { name: format!("{name}:{port}"), config, connector, distance: Arc::default() })
    };
    names.split(',').zip(ports.iter().cycle()).map(server).collect()
}

/// The text of the password file, unless a password is given. As in libpq, the file need not exist.
fn passwords(settings: &mut Conninfo) -> anyhow::Result<String> {
    let named = settings.remove("passfile").map(PathBuf::from);
    Ok(match named {
        _ if settings.get("password").is_some_and(|it| !it.is_empty()) => String::new(),
        Some(path) if path.is_file() => passfile::read(&path)?,
        Some(_) => String::new(),
        None => std::env::home_dir()
            .and_then(|it| passfile::read(&it.join(".pgpass")).ok())
            .unwrap_or_default(),
    })
}
