//! TLS for clients: whom to trust as a server, and which certificate to present.
//!
//! It accepts what Go accepts, since etcd's certificates were made for Go's clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tracing::debug;

use super::Certificate;
use crate::sys::pem;

/// Which server certificates to accept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust<'a> {
    System,
    /// The system's CAs, and the certificates in this file.
    Also(&'a Path),
    /// Only the certificates in this file.
    Only(&'a Path),
    Anyone,
}

/// `identity` is the files of a client certificate and of its key. The server's certificate may
/// hold `other_name` instead of the name that the handshake asks for.
pub fn config(
    trust: Trust<'_>,
    identity: Option<(&Path, &Path)>,
    other_name: Option<ServerName<'static>>,
) -> anyhow::Result<ClientConfig> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let (mut roots, mut listed) = (RootCertStore::empty(), Vec::new());
    if let Trust::System | Trust::Also(_) = trust {
        let system = rustls_native_certs::load_native_certs();
        for error in &system.errors {
            debug!("cannot load some of the system's CAs: {error}");
        }
        roots.add_parsable_certificates(system.certs);
    }
    if let Trust::Also(path) | Trust::Only(path) = trust {
        listed = pem::certificates(path)?;
        let (added, _) = roots.add_parsable_certificates(listed.iter().cloned());
        ensure!(added > 0, "cannot use any CA in {}", path.display());
    }
    let verifier = Verifier {
        roots: (trust != Trust::Anyone).then_some(roots),
        listed,
        other_name,
        algorithms: provider.signature_verification_algorithms,
    };
    let identity = identity.map(|(cert, key)| load_identity(cert, key, &provider)).transpose()?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(identity)),
        None => builder.with_no_client_auth(),
    })
}

/// The key is compared with the certificate here, because rustls cannot parse one of version 1.
fn load_identity(
    cert: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> anyhow::Result<SingleCertAndKey> {
    let chain = pem::certificates(cert)?;
    let own = chain.first().and_then(Certificate::parse);
    let own = own.with_context(|| format!("{} holds no X.509 certificate", cert.display()))?;
    if let Some(weakness) = own.weakness() {
        bail!("{} {weakness}", cert.display());
    }
    let signer = provider.key_provider.load_private_key(pem::read_key(key)?);
    let signer = signer.with_context(|| format!("cannot use the key in {}", key.display()))?;
    ensure!(
        signer.public_key().is_none_or(|public| public.as_ref() == own.public_key()),
        "key_file is not the key of cert_file"
    );
    Ok(CertifiedKey::new(chain, signer).into())
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<RootCertStore>,
    /// The certificates in the operator's file. A server may present one of these itself.
    listed: Vec<CertificateDer<'static>>,
    other_name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let weakness = |der: &CertificateDer<'_>| Certificate::parse(der)?.weakness();
        if let Some(weakness) = weakness(own) {
            return Err(Error::General(format!("the server's certificate {weakness}")));
        }
        let parsed = ParsedCertificate::try_from(own)?;
        let is_listed = self.listed.contains(own)
            && Certificate::parse(own)
                .is_some_and(|own| own.is_valid_at(now) && own.allows_servers());
        if !is_listed {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
            .map_err(|error| {
                match intermediates.iter().chain(&self.listed).find_map(weakness) {
                    Some(weakness) => Error::General(format!("{error}; a CA {weakness}")),
                    None => error,
                }
            })?;
        }
        if self.other_name.as_ref().is_none_or(|other| verify_server_name(&parsed, other).is_err())
        {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
