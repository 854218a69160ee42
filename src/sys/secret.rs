//! A password or key, given in the configuration or in a file of its own.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use secrecy::{SecretString, zeroize::Zeroizing};

/// A password or key, or the file that holds it.
#[derive(Debug, Clone)]
pub enum Secret {
    Inline(SecretString),
    File(PathBuf),
}

impl Secret {
    /// The secret's value. A file is read anew each time, so that rotating it needs no reload.
    pub fn read(&self) -> anyhow::Result<SecretString> {
        match self {
            Self::Inline(secret) => Ok(secret.clone()),
            Self::File(path) => {
                let text = super::text_file::read(path)
                    .map(Zeroizing::new)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                let secret = text.trim_end_matches(['\r', '\n']);
                ensure!(!secret.is_empty(), "{} is empty", path.display());
                Ok(secret.into())
            }
        }
    }
}
