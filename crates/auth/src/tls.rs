//! TLS settings for both ends, from PEM files.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier, WantsVersions};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use weir_types::{Error, Result, bail, error};

/// A certificate chain, and its private key.
#[derive(Debug, Clone, Copy)]
pub struct Identity<'a> {
    pub certificate: &'a Path,
    pub key: &'a Path,
}

/// The server's own.
pub struct Certificate(CertificateDer<'static>);

impl Certificate {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self(certificates(path)?.swap_remove(0)))
    }

    pub fn is_for(&self, host: &str) -> bool {
        let parts = ParsedCertificate::try_from(&self.0).ok().zip(host.try_into().ok());
        parts.is_some_and(|(parsed, name)| rustls::client::verify_server_name(&parsed, &name).is_ok())
    }
}

/// With `client_ca`, a client may show a certificate that it has signed. None has to.
pub fn for_server(identity: Identity, client_ca: Option<&Path>) -> Result<ServerConfig> {
    let verifier = match client_ca {
        Some(path) => {
            let verifier = WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), provider());
            verifier.allow_unauthenticated().build().map_err(|cause| unusable(path, cause))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder = usual(ServerConfig::builder_with_provider).with_client_cert_verifier(verifier);
    let config = builder.with_single_cert(certificates(identity.certificate)?, private_key(identity.key)?);
    config.map_err(|cause| unusable(identity.key, cause))
}

/// Without `ca`, it trusts what the system does.
pub fn for_client(ca: Option<&Path>, identity: Option<Identity>) -> Result<ClientConfig> {
    let trusted = ca.map(roots).transpose()?.unwrap_or_else(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let builder = usual(ClientConfig::builder_with_provider).with_root_certificates(trusted);
    let mut config = match identity {
        Some(Identity { certificate, key }) => builder
            .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
            .map_err(|cause| unusable(key, cause))?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}

/// The one common name of the subject. A certificate with several names nobody.
pub fn common_name(certificate: &CertificateDer) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let [name] = parsed.subject().iter_common_name().collect::<Vec<_>>()[..] else { return None };
    Some(name.as_str().ok()?.into())
}

#[expect(deprecated, reason = "`ring` has no post-quantum key exchange, but the binary already holds it for S3")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn usual<Side: ConfigSide>(
    begin: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    begin(provider()).with_safe_default_protocol_versions().expect("`ring` has TLS 1.2 and 1.3")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let certificates: Vec<_> = read.map_err(|cause| unusable(path, cause))?;
    if certificates.is_empty() {
        bail!(BadRequest, "{} holds no certificate in PEM", path.display());
    }
    Ok(certificates)
}

fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(|cause| unusable(path, cause))?;
    Ok(roots)
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .map_err(|cause| unusable(path, format_args!("{cause}; it must be a private key in PEM, with no password")))
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    error!(BadRequest, "cannot use {}: {cause}", path.display())
}
