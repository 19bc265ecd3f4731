//! TLS between nodes. It hides the traffic, and the greeting says who is at the other end.
//!
//! So no certificate is checked, and a worker makes its own.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConnectionCommon, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use std::sync::Arc;
use weir_auth::tls::{provider, usual};
use weir_types::{Result, error};

/// A node offers this beside HTTP/2, and a listener that is part of a cluster picks it.
pub const PROTOCOL: &[u8] = b"weir-node";
pub(crate) const SERVER_NAME: &str = "weir-node";

/// The same at both ends of one connection, and at no other.
pub fn binding<Side>(connection: &ConnectionCommon<Side>) -> Result<Vec<u8>> {
    let exported = connection.export_keying_material(vec![0; 32], b"EXPORTER-Channel-Binding", None);
    exported.map_err(|cause| error!(Unavailable, "{cause}"))
}

pub fn for_worker() -> Result<ServerConfig> {
    let failed = |cause: &dyn std::error::Error| error!(Internal, "cannot make a certificate: {cause}");
    let own = rcgen::generate_simple_self_signed([SERVER_NAME.into()]).map_err(|cause| failed(&cause))?;
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let builder = usual(ServerConfig::builder_with_provider).with_no_client_auth();
    builder.with_single_cert(vec![own.cert.into()], key.into()).map_err(|cause| failed(&cause))
}

/// Only in TLS 1.3 is every binding unique.
pub(crate) fn for_caller() -> Arc<ClientConfig> {
    let verifier = Arc::new(AnyCertificate(provider().signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13]);
    let builder = builder.expect("`ring` has TLS 1.3").dangerous().with_custom_certificate_verifier(verifier);
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![PROTOCOL.into(), b"h2".into()];
    config.into()
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
