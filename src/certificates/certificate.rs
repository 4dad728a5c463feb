//! A certificate chain with its key, ready for handshakes.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use rustls::{crypto::aws_lc_rs::default_provider, sign::CertifiedKey};
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::{
    der::Decode,
    ext::pkix::{SubjectAltName, name::GeneralName},
};

use crate::link::Moment;

#[derive(Debug)]
pub(super) struct Certificate {
    pub key: Arc<CertifiedKey>,
    /// Its DNS names, in lower case. The wildcard `*.example.com` is stored as `.example.com`.
    /// Its IP addresses follow, spelled as hosts are.
    pub names: Vec<String>,
    pub valid_from: Moment,
    pub expires_at: Moment,
}

impl Certificate {
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> anyhow::Result<Self> {
        let leaf = chain.first().context("it holds no PEM certificate")?;
        let mut names: Vec<_> = webpki::EndEntityCert::try_from(leaf)?
            .valid_dns_names()
            .map(|name| name.trim_start_matches('*').to_ascii_lowercase())
            .collect();
        let details = x509_cert::Certificate::from_der(leaf).map_err(anyhow::Error::msg)?;
        if let Ok(Some((_, SubjectAltName(all)))) = details.tbs_certificate.get() {
            names.extend(all.iter().filter_map(address));
        }
        let validity = details.tbs_certificate.validity;
        let [valid_from, expires_at] =
            [validity.not_before, validity.not_after].map(|it| Moment(0) + it.to_unix_duration());
        let key = CertifiedKey::from_der(chain, key, &default_provider())
            .context("its key is another's, or of an unsupported kind")?;
        Ok(Self { key: Arc::new(key), names, valid_from, expires_at })
    }

    pub fn lifetime(&self) -> Duration {
        self.expires_at.since(self.valid_from)
    }

    pub fn covers(&self, host: &str) -> bool {
        exact_then_wildcard(host).any(|wanted| self.names.iter().any(|name| name == wanted))
    }
}

fn address(name: &GeneralName) -> Option<String> {
    let GeneralName::IpAddress(octets) = name else { return None };
    match *octets.as_bytes() {
        [a, b, c, d] => Some(Ipv4Addr::new(a, b, c, d).to_string()),
        ref longer => Some(format!("[{}]", Ipv6Addr::from(<[u8; 16]>::try_from(longer).ok()?))),
    }
}

pub(super) fn is_address(host: &str) -> bool {
    host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok()
}

/// Certificates by each of their names. The empty name holds the certificate for clients that send
/// no SNI.
pub(super) type ByName = HashMap<String, Arc<Certificate>>;

pub(super) fn find<'a>(by_name: &'a ByName, name: &str) -> Option<&'a Arc<Certificate>> {
    exact_then_wildcard(name).find_map(|name| by_name.get(name))
}

/// The certificate that a visitor to `host` gets, if it covers that host. A visitor to an address
/// sends no SNI (RFC 6066, 3).
pub(super) fn for_handshake<'a>(by_name: &'a ByName, host: &str) -> Option<&'a Arc<Certificate>> {
    if is_address(host) {
        by_name.get("").filter(|it| it.covers(host))
    } else {
        find(by_name, host)
    }
}

/// The names by which a certificate can cover `host`.
fn exact_then_wildcard(host: &str) -> impl Iterator<Item = &str> {
    [host].into_iter().chain(host.find('.').map(|dot| &host[dot..]))
}

#[cfg(test)]
impl Certificate {
    /// A self-signed certificate that is valid from one day after 1970 to another.
    pub fn for_days(name: &str, from: u32, to: u32) -> Self {
        let key = rcgen::KeyPair::generate().unwrap();
        let signed = rcgen::CertificateParams::new([name.to_owned()]).unwrap().self_signed(&key);
        let [valid_from, expires_at] = [from, to].map(|day| Moment(0) + super::DAY * day);
        Self {
            valid_from,
            expires_at,
            ..Self::new(vec![signed.unwrap().into()], key.into()).unwrap()
        }
    }
}
