//! The operator's four programs, and what they are told.

use std::collections::BTreeMap;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::sys::Secret;
use crate::sys::program::Program;

pub const KEY: &str = "{key}";
pub const SIZE: &str = "{size}";

#[derive(Debug, Clone)]
pub struct Options {
    /// Stores its stdin under `{key}`.
    pub put: Program,
    /// Writes `{key}` to stdout.
    pub get: Program,
    /// Prints `SIZE KEY` for every file in the store.
    pub list: Program,
    pub delete: Program,
    pub env: BTreeMap<String, Secret>,
    /// The daemon's own variables that the programs get too.
    pub pass_env: Vec<String>,
    /// How long a program may make no progress.
    pub timeout: Duration,
}

impl Options {
    /// Identifies the store by a digest of `list`: it goes in the index, and may hold a secret.
    pub fn place(&self) -> String {
        let words = [self.list.name(), &self.list.arguments().join("\0")].join("\0");
        format!("command:{}", hex::encode(Sha256::digest(words)))
    }
}

/// Fills in the placeholders. The key goes last, so that nothing in it is taken for one.
pub fn fill(program: &Program, key: &str, size: Option<u64>) -> Program {
    program.map_arguments(|argument| match size {
        Some(size) => argument.replace(SIZE, &size.to_string()).replace(KEY, key),
        None => argument.replace(KEY, key),
    })
}
