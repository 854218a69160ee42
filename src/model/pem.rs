//! Certificate and key files, with errors that name the file.

use std::path::Path;

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::{ExposeSecret, SecretString};

use super::Secret;

pub struct Certificates {
    pub text: String,
    pub parsed: Vec<CertificateDer<'static>>,
}

impl Certificates {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text =
            super::text::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        // The parser's errors quote the file, which may hold a key too.
        let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        let parsed = parsed.ok().filter(|certificates| !certificates.is_empty());
        let parsed =
            parsed.with_context(|| format!("{} holds no valid PEM certificate", path.display()))?;
        Ok(Self { text, parsed })
    }
}

pub fn read_key(path: &Path) -> anyhow::Result<SecretString> {
    let key = Secret::File(path.to_owned()).read()?;
    ensure!(
        PrivateKeyDer::from_pem_slice(key.expose_secret().as_bytes()).is_ok(),
        "{} holds no unencrypted PEM private key",
        path.display()
    );
    Ok(key)
}
