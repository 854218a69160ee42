//! The private keys that open encrypted files.

use std::io::{BufRead, Seek};
use std::path::{Path, PathBuf};

use age::DecryptError;
use age::stream::StreamReader;
use anyhow::{Context, anyhow, bail, ensure};
use secrecy::zeroize::Zeroizing;

use super::{UnpackError, age_header};
use crate::sys::{text, text_file};

type Identity = Box<dyn age::Identity + Send + Sync>;

/// The private keys for decrypting, and the errors of the key files that could not be read.
#[derive(Default)]
pub struct Keys {
    identities: Vec<Identity>,
    /// Why a configured file gave none.
    problems: Vec<String>,
}

impl Keys {
    /// Reads key files. Only a bad `given` one is an error: a node saves without `configured` ones.
    pub fn load(given: &[PathBuf], configured: &[PathBuf]) -> anyhow::Result<Self> {
        let mut keys = Self::default();
        for path in given {
            keys.identities.extend(read(path)?);
        }
        for path in configured {
            match read(path) {
                Ok(identities) => keys.identities.extend(identities),
                Err(error) => keys.problems.push(format!("{error:#}")),
            }
        }
        Ok(keys)
    }

    pub fn is_empty(&self) -> bool {
        self.identities.is_empty()
    }

    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// The message for a file that is encrypted to `recipients`, and that none of the keys opens.
    pub fn explain_lock(&self, recipients: &[String]) -> String {
        let to = match recipients {
            [] => String::new(),
            _ => format!(" to {}", text::one_line(&recipients.join(" and "))),
        };
        let problem = if self.is_empty() {
            "no private key was given"
        } else {
            "none of the given private keys matches"
        };
        let problems = self.problems.iter().map(|problem| format!(" ({problem})"));
        let problems = problems.collect::<Vec<_>>().concat();
        format!(
            "it is encrypted{to}, and {problem}{problems}; give one with --identity FILE, or set identity_file in [encryption]"
        )
    }

    /// Reads an age file's header, and returns a reader that decrypts the rest.
    pub fn open<R: BufRead + Seek>(&self, mut file: R) -> Result<StreamReader<R>, UnpackError> {
        age_header::check(&mut file)?;
        let identities = self.identities.iter().map(|identity| &**identity as &dyn age::Identity);
        let opened = age::Decryptor::new_buffered(file).and_then(|file| file.decrypt(identities));
        opened.map_err(|error| match error {
            DecryptError::NoMatchingKeys => UnpackError::Locked,
            DecryptError::Io(error) if error.raw_os_error().is_some() => error.into(),
            error => UnpackError::damaged("age", text::one_line(&error.to_string())),
        })
    }
}

/// True if `text` holds a private key. Messages show paths, so a key must never pass for one.
pub fn is_private_key(text: &str) -> bool {
    let text = text.to_uppercase();
    text.contains("AGE-SECRET-KEY-") || text.contains("PRIVATE KEY--")
}

fn read(path: &Path) -> anyhow::Result<Vec<Identity>> {
    ensure!(
        !is_private_key(&path.to_string_lossy()),
        "--identity takes the name of a file, not the key itself"
    );
    let read = || parse(&Zeroizing::new(text_file::read(path)?));
    read().with_context(|| format!("cannot use the identity file {}", path.display()))
}

fn parse(text: &str) -> anyhow::Result<Vec<Identity>> {
    // Keys that went through a password manager or a YAML file come back indented.
    let text = Zeroizing::new(
        text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>(),
    );
    ensure!(
        !text.starts_with("age1") && !text.starts_with("ssh-"),
        "it holds a public key, and this needs the private one"
    );
    ensure!(
        !text.starts_with("-----BEGIN AGE ENCRYPTED"),
        "it has a passphrase; pass it as --identity <(age -d FILE)"
    );
    if text.starts_with("-----BEGIN") {
        return match age::ssh::Identity::from_buffer(text.as_bytes(), None) {
            Ok(key @ age::ssh::Identity::Unencrypted(_)) => Ok(vec![Box::new(key)]),
            Ok(age::ssh::Identity::Encrypted(_)) => {
                bail!("it has a passphrase; remove that from a copy with `ssh-keygen -p -f COPY`")
            }
            _ => bail!("it is not an Ed25519 or RSA key in OpenSSH's format"),
        };
    }
    let identities = age::IdentityFile::from_buffer(text.as_bytes())?.into_identities();
    let identities = identities.map_err(|error| anyhow!(error.to_string()))?;
    ensure!(!identities.is_empty(), "it holds no key");
    Ok(identities)
}
