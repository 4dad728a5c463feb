//! `sslmode` and the certificate files, with libpq's meanings.

use std::sync::Arc;

use anyhow::{Context, bail};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    server::ParsedCertificate,
};
use rustls_pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime, pem::PemObject,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

use super::conninfo::Conninfo;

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
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        // Anyone can get a certificate that the system trusts, so without its name it proves nothing.
        checks_name: mode == "verify-full" || (checks_chain && root_file.is_none()),
        roots: checks_chain.then(|| roots(root_file.as_deref())).transpose()?,
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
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
    file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// rustls reads only version 3 certificates, and the recipe in PostgreSQL's manual makes a version 1.
fn public_key(
    certificate: &CertificateDer,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let key = Certificate::from_der(certificate)
        .and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
    key.map(Into::into).map_err(|_| CertificateError::BadEncoding)
}

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without checking whom to.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(own)?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &store,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A self-signed certificate, given as its own root, is refused only for being a CA's.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if roots.contains(own) => {}
            outcome => outcome?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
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
        match algorithms
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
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
