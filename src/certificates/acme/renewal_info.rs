//! Asks the authority when a certificate should be renewed (RFC 9773).

use std::time::Duration;

use instant_acme::{Account, CertificateIdentifier, Error};
use tracing::debug;
use x509_cert::{der::Decode, ext::pkix::AuthorityKeyIdentifier};

use super::{Acme, failure::Failure, record::Record};
use crate::{certificates::certificate::Certificate, link::Moment};

impl Acme {
    pub(super) async fn check_renewal(
        &self,
        account: &Account,
        mut record: Record,
    ) -> Result<(), Failure> {
        let Some(issued) = &mut record.issued else { return Ok(()) };
        let answer = match identifier(&issued.pair.certificate) {
            Some(id) => account.renewal_info(&id).await,
            None => Err(Error::Str("the certificate's authority key identifier")),
        };
        match answer {
            Ok((info, retry_after)) => {
                let window = [info.suggested_window.start, info.suggested_window.end];
                let window = window.map(|it| Moment::from_seconds(it.unix_timestamp()));
                issued.suggest(window, retry_after, rand::random(), Moment::now());
            }
            Err(error) => {
                debug!(name = record.name, "no renewal information: {error}");
                match Failure::from(error) {
                    Failure::Authority(it) | Failure::Internal(it) => {
                        issued.check_again_soon(it.retry_after, Moment::now())
                    }
                    _ => issued.check_failed(Moment::now()),
                }
                return self.save(&mut record).await.and(Err(Failure::Unfinished(Duration::ZERO)));
            }
        }
        self.save(&mut record).await
    }
}

/// How the authority refers to a certificate: by its issuer's key and its serial number.
pub(super) fn identifier(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    let details =
        x509_cert::Certificate::from_der(certificate.key.cert.first()?).ok()?.tbs_certificate;
    let issuer_key = details.get::<AuthorityKeyIdentifier>().ok()??.1.key_identifier?;
    Some(CertificateIdentifier::new(
        issuer_key.as_bytes().into(),
        details.serial_number.as_bytes().into(),
    ))
}
