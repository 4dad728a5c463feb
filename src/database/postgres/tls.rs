//! `sslmode` and the certificate files, with libpq's meanings.

use anyhow::{Context, bail};
use rustls::version::{TLS12, TLS13};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::conninfo::Conninfo;
use crate::protocol::tls::{Trust, system_roots};

/// Takes the TLS keys out of `conninfo`, and leaves an `sslmode` that tokio-postgres knows.
pub(super) fn configure(conninfo: &mut Conninfo) -> anyhow::Result<MakeRustlsConnect> {
    let [mode, root_file, cert_file, key_file] =
        ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|key| conninfo.remove(key));
    let uses_system_roots = root_file.as_deref() == Some("system");
    let mode = mode.as_deref().unwrap_or(if uses_system_roots { "verify-full" } else { "prefer" });
    let (negotiation, checks_chain) = match mode {
        "disable" => ("disable", false),
        "allow" | "prefer" => ("prefer", root_file.is_some()),
        "require" => ("require", root_file.is_some()),
        "verify-ca" | "verify-full" => ("require", true),
        _ => bail!("sslmode is not disable, allow, prefer, require, verify-ca or verify-full"),
    };
    conninfo.insert("sslmode".into(), negotiation.into());

    let root_file = root_file.filter(|_| !uses_system_roots);
    let trust = Trust {
        // Anyone can get a certificate that the system's roots trust, so such a certificate proves
        // nothing unless its host name is checked.
        checks_name: mode == "verify-full" || (checks_chain && root_file.is_none()),
        roots: checks_chain.then(|| roots(root_file.as_deref())).transpose()?,
    };
    let [oldest, newest] =
        ["ssl_min_protocol_version", "ssl_max_protocol_version"].map(|key| conninfo.remove(key));
    let is_allowed = |name: &str| {
        oldest.as_deref().is_none_or(|it| it <= name)
            && newest.as_deref().is_none_or(|it| name <= it)
    };
    let versions =
        [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter().filter(|(name, _)| is_allowed(name));
    let config = trust
        .builder(&Vec::from_iter(versions.map(|(_, it)| it)))
        .context("hopd speaks only TLSv1.2 and TLSv1.3")?;
    let mut config = match (cert_file, key_file) {
        (None, None) => config.with_no_client_auth(),
        (Some(cert), Some(key)) => {
            let key =
                PrivateKeyDer::from_pem_file(&key).with_context(|| format!("cannot read {key}"))?;
            config.with_client_auth_cert(certificates(&cert)?, key)?
        }
        _ => bail!("sslcert and sslkey go together"),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn certificates(path: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {path}"))
}

fn roots(file: Option<&str>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    file.map_or_else(|| Ok(system_roots()), certificates)
}
