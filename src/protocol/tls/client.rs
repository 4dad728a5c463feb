//! Checking the certificates of the servers that hopd connects to: PostgreSQL, Redis, origins and
//! the certificate authority.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme, SupportedProtocolVersion,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    server::ParsedCertificate,
};
use rustls_pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use x509_cert::{
    Certificate,
    der::{Decode, Encode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::SubjectAltName,
};

/// What a server's certificate must prove.
#[derive(Debug)]
pub struct Trust {
    /// The trusted root certificates. With `None`, the connection is encrypted but the server is
    /// not authenticated.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    pub checks_name: bool,
}

impl Trust {
    pub fn builder(
        self,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().flatten().cloned());
        let verifier =
            Verifier { trust: self, store, algorithms: provider.signature_verification_algorithms };
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(versions)?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
    }
}

/// The system's certificate authorities, or those in the file that `SSL_CERT_FILE` names.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// The configuration for all but PostgreSQL. It verifies the server's name, and its chain against
/// [`system_roots`].
pub fn client_config() -> anyhow::Result<Arc<ClientConfig>> {
    let roots = system_roots();
    anyhow::ensure!(
        !roots.is_empty(),
        "there are no certificate authorities: install ca-certificates, or set SSL_CERT_FILE"
    );
    let trust = Trust { roots: Some(roots), checks_name: true };
    Ok(Arc::new(trust.builder(rustls::DEFAULT_VERSIONS)?.with_no_client_auth()))
}

/// Extracts the public key without rustls, which reads only X.509 version 3 certificates. The
/// instructions in PostgreSQL's manual produce version 1.
fn public_key(
    certificate: &CertificateDer,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let key = Certificate::from_der(certificate)
        .and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
    key.map(Into::into).map_err(|_| CertificateError::BadEncoding)
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    store: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Verifies a server certificate that the operator has itself listed as a root, such as a
    /// self-signed one. rustls would refuse what `openssl req -x509` produces, because that is
    /// marked as a CA certificate and has only a common name.
    fn verify_pinned(
        &self,
        end_entity: &CertificateDer,
        name: &ServerName,
        now: UnixTime,
    ) -> Result<(), Error> {
        let details = Certificate::from_der(end_entity)
            .map_err(|_| CertificateError::BadEncoding)?
            .tbs_certificate;
        let [start, end] = [details.validity.not_before, details.validity.not_after]
            .map(|it| it.to_unix_duration().as_secs());
        if now.as_secs() < start {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > end {
            return Err(CertificateError::Expired.into());
        }
        if !self.trust.checks_name {
            return Ok(());
        }
        if !matches!(details.get::<SubjectAltName>(), Ok(None)) {
            return verify_server_name(&ParsedCertificate::try_from(end_entity)?, name);
        }
        let mut common_names =
            details.subject.0.iter().flat_map(|it| it.0.iter()).filter(|it| it.oid == COMMON_NAME);
        if common_names.any(|it| it.value.value().eq_ignore_ascii_case(name.to_str().as_bytes())) {
            Ok(())
        } else {
            Err(CertificateError::NotValidForName.into())
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.trust.roots {
            None => {}
            Some(roots) if roots.contains(end_entity) => {
                self.verify_pinned(end_entity, name, now)?
            }
            Some(_) => {
                let (parsed, algorithms) =
                    (ParsedCertificate::try_from(end_entity)?, self.algorithms.all);
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.store,
                    intermediates,
                    now,
                    algorithms,
                )?;
                if self.trust.checks_name {
                    verify_server_name(&parsed, name)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(cert)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key)
            .map_err(|_| CertificateError::BadEncoding)?;
        let mut algorithms = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, all)| *all);
        if algorithms
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
        {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &public_key(cert)?,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
