//! A bucket with versions, read as it was at one time. Nothing can be written to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use jiff::Timestamp;

use super::fault::Advice;
use super::{Cloud, Options, download};
use crate::store::backend::{Backend, Chunks, Entries, Fault};
use crate::store::versions::{Depth, FileHistory, Version};

const READ_ONLY: &str = "nothing is written with --as-of";

pub struct Past {
    /// `None` for a store that keeps no versions. Nothing is known of its past, so it is empty.
    cloud: Option<Cloud>,
    time: Timestamp,
    /// What the listings so far have found, by key. The past does not change.
    known: Mutex<BTreeMap<String, Version>>,
}

impl Past {
    pub fn new(bucket: Option<&Options>, time: Timestamp) -> Self {
        // Only uploads need a journal.
        let cloud = bucket.map(|options| Cloud::new(options, PathBuf::new()));
        Self { cloud, time, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<String, Version>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn entries(&self, prefix: &str) -> Result<Entries, Fault> {
        let Some(cloud) = &self.cloud else { return Ok(Entries::default()) };
        let mut files = Vec::new();
        let mut note = |history: FileHistory| {
            if let Some(version) = history.at(self.time) {
                files.push(version.object.clone());
                self.known().insert(format!("{prefix}{}", history.name), version.clone());
            }
        };
        let folders = cloud.histories(prefix, Depth::Folder, &mut note).await?;
        Ok(Entries { files, folders })
    }

    async fn version(&self, key: &str) -> Result<Version, Fault> {
        if !self.known().contains_key(key) {
            self.entries(key).await?;
        }
        self.known().get(key).cloned().ok_or_else(Fault::not_found)
    }
}

#[async_trait]
impl Backend for Past {
    fn location(&self, key: &str) -> String {
        self.cloud.as_ref().map_or_else(|| key.to_owned(), |cloud| cloud.location(key))
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault> {
        Ok(super::without_marker(self.entries(&super::prefix_of(folder)).await?))
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        Ok(self.version(key).await?.object.size)
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        let cloud = self.cloud.as_ref().ok_or_else(Fault::not_found)?;
        let (version, path) = (self.version(key).await?, cloud.object(key)?);
        let objects = Arc::clone(&cloud.client().await?.objects);
        let advice = Advice::of(&cloud.options.provider);
        download::start(objects, &path, Some(version.id), advice).await
    }

    async fn put(&self, _key: &str, _size: u64, _chunks: Chunks) -> Result<(), Fault> {
        Err(Fault::other(READ_ONLY))
    }

    async fn delete(&self, _key: &str) -> Result<(), Fault> {
        Err(Fault::other(READ_ONLY))
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        Ok(())
    }
}
