//! Reads the Kubernetes objects of one point, with the keys for encryption at rest.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use anyhow::{Context, anyhow};
use tracing::debug;

use super::OpenKeyspace;
use crate::db::{Entries, Entry, Keyspace};
use crate::kubernetes::encryption::{AtRestKeys, Unreadable};
use crate::kubernetes::{Extent, Object, Resource, Resources, Root, Undecodable};
use crate::node::api_server;
use crate::repo::included;
use crate::restore::resolve::ResolvedSnapshot;
use crate::sys::durable::IoContext;
use crate::sys::{text, text_file};

/// The objects of one point. Its methods block.
pub struct Objects {
    pub keyspace: Keyspace,
    pub revision: u64,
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
    /// Whether it is no object at all, rather than one that is damaged or locked.
    pub fn is_foreign(&self) -> bool {
        matches!(self.cause, Unreadable::Undecodable(Undecodable::Foreign))
    }
}

impl Objects {
    /// Without `key_file`, the keys are those that were included beside the snapshot, and those of
    /// this machine's API server, which may have got a new one since.
    pub async fn new(opened: OpenKeyspace, key_file: Option<&Path>) -> anyhow::Result<Self> {
        let OpenKeyspace { keyspace, revision, resolved } = opened;
        let (mut keys, mut problems) = (AtRestKeys::default(), Vec::new());
        if let Some(path) = key_file {
            add_file(&mut keys, path)?;
        } else {
            let included = included_keys(&resolved).await.map(|found| keys = found);
            let local = api_server::encryption_file().map(|path| add_file(&mut keys, &path));
            let errors = [included].into_iter().chain(local).filter_map(Result::err);
            problems.extend(errors.map(|error| format!("{error:#}")));
        }
        Ok(Self { keyspace, revision, keys, problems })
    }

    /// For a command that will decode nothing that is encrypted.
    pub fn without_keys(OpenKeyspace { keyspace, revision, .. }: OpenKeyspace) -> Self {
        Self { keyspace, revision, keys: AtRestKeys::default(), problems: Vec::new() }
    }

    pub fn entries(&self, is_wanted: impl Fn(&[u8]) -> bool) -> io::Result<Entries> {
        self.keyspace.entries(self.revision, is_wanted)
    }

    /// The outer error is the database's, and the inner one concerns only this value.
    pub fn read(
        &self,
        (key, entry): (&[u8], &Entry),
        extent: Extent,
    ) -> io::Result<Result<Object, BadValue>> {
        // Another program's JSON may lie under the same prefix, and may be secret.
        let if_typed = |object: Object| {
            object.has_a_kind().then_some(object).ok_or(Undecodable::Foreign.into())
        };
        let object = self.keys.read(key, &self.keyspace.value(entry)?, extent).and_then(if_typed);
        let with_revision = |mut object: Object| {
            object.set_revision(entry.mod_revision);
            object
        };
        Ok(object.map(with_revision).map_err(|cause| {
            let mut advice = String::new();
            if cause.needs_a_key() {
                advice.extend(self.problems.iter().flat_map(|problem| ["; ", problem]));
                advice += "; give the API server's file with --encryption-config";
            }
            BadValue { key: text::escaped(key), cause, advice }
        }))
    }

    /// The resources that have a key here, even a deleted one.
    pub fn stored_resources(&self, root: &Root) -> io::Result<BTreeSet<Resource>> {
        let mut stored = BTreeSet::new();
        self.keyspace.changes(|_, change| {
            stored.extend(root.parse(&change.key).as_ref().map(Resource::of));
        })?;
        Ok(stored)
    }

    /// Adds the resources that have a definition or an object here.
    pub fn add_resources(&self, root: &Root, resources: &mut Resources) -> io::Result<()> {
        for resource in self.stored_resources(root)? {
            resources.add_stored(resource);
        }
        let definitions = Resource::definitions();
        for (key, entry) in
            self.entries(|key| root.parse(key).is_some_and(|it| definitions.has(&it)))?
        {
            match self.read((&key, &entry), Extent::Whole)? {
                Ok(definition) => resources.add_definition(&definition),
                Err(error) => debug!("{error}; its objects are found only by their plural"),
            }
        }
        Ok(())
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
