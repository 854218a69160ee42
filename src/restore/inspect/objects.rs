//! Reads the Kubernetes objects of one point.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tracing::debug;

use super::{BadValue, Decoder, OpenKeyspace};
use crate::db::{Entries, Entry, Keyspace};
use crate::kubernetes::{Extent, Object, Resource, Resources, Root};

/// The objects of one point. Its methods block.
pub struct Objects {
    pub keyspace: Keyspace,
    pub revision: u64,
    pub decoder: Arc<Decoder>,
}

impl Objects {
    /// See [`Decoder::new`] for `key_file`.
    pub async fn new(opened: OpenKeyspace, key_file: Option<&Path>) -> anyhow::Result<Self> {
        let decoder = Decoder::new(&opened.resolved, key_file).await?.into();
        Ok(Self { decoder, ..Self::without_keys(opened) })
    }

    /// For a command that will decode nothing that is encrypted.
    pub fn without_keys(OpenKeyspace { keyspace, revision, .. }: OpenKeyspace) -> Self {
        Self { keyspace, revision, decoder: Arc::default() }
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
        let object = self.decoder.decode(key, &self.keyspace.value(entry)?, extent);
        Ok(object.map(|mut object| {
            object.set_revision(entry.mod_revision);
            object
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

    /// Adds the resources that have a definition or an object here, even a deleted one.
    pub fn add_resources(&self, root: &Root, resources: &mut Resources) -> io::Result<()> {
        for resource in self.stored_resources(root)? {
            resources.add_stored(resource);
        }
        let definitions = Resource::definitions();
        self.keyspace.changes(|_, change| {
            if change.is_deletion()
                || root.parse(&change.key).is_none_or(|it| !definitions.has(&it))
            {
                return;
            }
            match self.decoder.decode(&change.key, &change.value, Extent::Whole) {
                Ok(definition) => resources.add_definition(&definition),
                Err(error) => debug!("{error}; its objects are found only by their plural"),
            }
        })
    }
}
