//! Turns stored values into Kubernetes objects, with the keys for encryption at rest.

use std::path::Path;

use anyhow::{Context, anyhow};

use crate::kubernetes::encryption::{AtRestKeys, Unreadable};
use crate::kubernetes::{Extent, Object, Undecodable};
use crate::node::api_server;
use crate::repo::included;
use crate::restore::resolve::ResolvedSnapshot;
use crate::sys::durable::IoContext;
use crate::sys::{text, text_file};

/// Reads objects. The default one has no keys.
#[derive(Default)]
pub struct Decoder {
    keys: AtRestKeys,
    /// Why a file that may have had more keys was not read.
    problems: Vec<String>,
}

/// A value that gives no object.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {key}: {cause}{advice}")]
pub struct BadValue {
    key: String,
    cause: Unreadable,
    advice: String,
}

impl BadValue {
    /// Whether another `EncryptionConfiguration` could help.
    pub fn needs_a_key(&self) -> bool {
        self.cause.needs_a_key()
    }

    /// Whether it is no object at all, rather than one that is damaged or locked.
    pub fn is_foreign(&self) -> bool {
        matches!(self.cause, Unreadable::Undecodable(Undecodable::Foreign))
    }
}

impl Decoder {
    /// Without `key_file`, the keys are those that were included beside the snapshot, and those of
    /// this machine's API server, which may have got a new one since.
    pub async fn new(snapshot: &ResolvedSnapshot, key_file: Option<&Path>) -> anyhow::Result<Self> {
        let (mut keys, mut problems) = (AtRestKeys::default(), Vec::new());
        if let Some(path) = key_file {
            add_file(&mut keys, path)?;
        } else {
            let included = included_keys(snapshot).await.map(|found| keys = found);
            let local = api_server::encryption_file().map(|path| add_file(&mut keys, &path));
            let errors = [included].into_iter().chain(local).filter_map(Result::err);
            problems.extend(errors.map(|error| format!("{error:#}")));
        }
        Ok(Self { keys, problems })
    }

    pub fn decode(&self, key: &[u8], value: &[u8], extent: Extent) -> Result<Object, BadValue> {
        // Another program's JSON may lie under the same prefix, and may be secret.
        let if_typed = |object: Object| {
            object.has_a_kind().then_some(object).ok_or(Undecodable::Foreign.into())
        };
        self.keys.read(key, value, extent).and_then(if_typed).map_err(|cause| {
            let mut advice = String::new();
            if cause.needs_a_key() {
                advice.extend(self.problems.iter().flat_map(|problem| ["; ", problem]));
                advice += "; give the API server's file with --encryption-config";
            }
            BadValue { key: text::escaped(key), cause, advice }
        })
    }

    /// Whether the value is an object that is being deleted, as far as it can be read.
    pub fn is_terminating(&self, key: &[u8], value: &[u8]) -> bool {
        self.keys.read(key, value, Extent::Metadata).is_ok_and(|object| object.is_terminating())
    }
}

fn add_file(keys: &mut AtRestKeys, path: &Path) -> anyhow::Result<()> {
    let file = text_file::read(path).cannot("read", path)?;
    keys.add(&file).map_err(|problem| anyhow!("cannot use {}: {problem}", path.display()))
}

async fn included_keys(resolved: &ResolvedSnapshot) -> anyhow::Result<AtRestKeys> {
    let stored = resolved.repo().zip(resolved.record().filter(|copy| copy.info.included.is_some()));
    let Some((repo, copy)) = stored else { return Ok(AtRestKeys::default()) };
    let tar = included::export(repo, copy, &resolved.keys).await;
    included::at_rest_keys(&tar.context("cannot read the snapshot's included files")?)
}
