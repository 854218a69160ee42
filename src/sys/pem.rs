//! Certificate and key files, with errors that name the file.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, bail};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::zeroize::Zeroizing;

/// The certificates in a file. There is at least one.
pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    // The parser's errors quote the file, which may hold a key too.
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    let parsed = parsed.ok().filter(|certificates| !certificates.is_empty());
    parsed.with_context(|| format!("{} holds no valid PEM certificate", path.display()))
}

pub fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(Zeroizing::new(read(path)?).as_bytes()).ok();
    key.with_context(|| format!("{} holds no unencrypted PEM private key", path.display()))
}

/// Reads PEM text, and puts each marker at the start of a line. The parser silently skips other
/// blocks, such as those of files that were joined with `cat`, or pasted from YAML.
fn read(path: &Path) -> anyhow::Result<String> {
    let text = match super::text_file::read(path).map(Zeroizing::new) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!("{} is not PEM text; convert it if it is DER or PKCS#12", path.display())
        }
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let parted = Zeroizing::new(text.replace("----------BEGIN", "-----\n-----BEGIN"));
    let lines = parted.split(['\n', '\u{feff}']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}
