//! Writes this disk's segments to one store, and confirms each.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use tracing::debug;

use super::Shared;
use crate::changelog::{
    Broken, Listing, Place, Segment, SegmentName, StoredLog, Timeline, subfolder,
};
use crate::model::StoreName;
use crate::store::{self, FaultKind, Store};
use crate::sys::Rate;
use crate::sys::task::blocking;

/// The local store, and the one that is written to, which may be the local one too.
pub struct Sender<'a> {
    pub shared: &'a Shared,
    pub local: Store,
    pub store: Store,
}

/// A segment that a store has just been given.
#[derive(Clone, Copy)]
pub struct Sent {
    pub name: SegmentName,
    pub size: u64,
    pub place: Place,
}

/// How a store came to have a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Put {
    Written,
    /// The write failed, but it has a file of that name and size. It may refuse to replace one.
    WasThere,
}

impl<'a> Sender<'a> {
    /// Reads the store's credentials anew. Each task notes its uploads in a `journal` of its own, or
    /// one would abort what another is sending.
    pub fn open(shared: &'a Shared, name: &StoreName, journal: &str) -> Self {
        let settings = &shared.settings;
        let journals = settings.state_dir.join(Path::new("uploads").join(journal));
        let folder = store::Options::Folder(settings.snapshot_dir.clone());
        let options = settings.stores.get(name).map_or(&folder, |remote| &remote.options);
        Self {
            shared,
            local: Store::open(StoreName::local(), &folder, &journals),
            store: Store::open(name.clone(), options, &journals),
        }
    }

    pub fn name(&self) -> &StoreName {
        self.store.name()
    }

    /// False if the bucket's own rules delete old files instead.
    pub fn is_pruned(&self) -> bool {
        self.shared.settings.stores.get(self.name()).is_none_or(|remote| remote.is_pruned)
    }

    pub fn upload_limit(&self) -> Option<Rate> {
        self.shared.settings.stores.get(self.name())?.upload_limit
    }

    /// Whether the parts of a merged segment stay in the store.
    pub fn keeps_parts(&self) -> bool {
        !self.is_pruned() || self.shared.place(self.name()).refuses_deletes
    }

    pub fn note_refuses_deletes(&self, refuses: bool) {
        self.shared.note(|progress| progress.of(self.name()).refuses_deletes = refuses);
    }

    pub fn local_log<'b>(&'b self, listing: &'b Listing) -> StoredLog<'b> {
        StoredLog { store: &self.local, listing, scratch: &self.shared.settings.scratch }
    }

    pub fn stored_log<'b>(&'b self, listing: &'b Listing) -> StoredLog<'b> {
        StoredLog { store: &self.store, ..self.local_log(listing) }
    }

    pub async fn clear_leftovers(&self) {
        if let Err(error) = self.store.clear_leftovers().await {
            debug!("change log: {error}");
        }
    }

    /// The stretch `wanted` of the local segment `source`. That is all of `source` if no frames start
    /// and end there, as after a rollback. Its checksums are verified, so that rot never spreads.
    pub async fn read(&self, source: SegmentName, wanted: SegmentName) -> anyhow::Result<Segment> {
        ensure!(
            self.may_get(&source),
            Broken(format!(
                "the segment {source} is from before encryption, and stays on this disk"
            ))
        );
        let whole = self.local_log(&Listing::default()).read(source).await?;
        if wanted == source {
            return Ok(whole);
        }
        Ok(blocking(move || whole.stretch(wanted).map(|stretch| stretch.unwrap_or(whole))).await?)
    }

    /// What was recorded before encryption was turned on is not written to a remote store any more.
    pub fn may_get(&self, name: &SegmentName) -> bool {
        name.is_encrypted || self.shared.settings.recipients.is_none() || self.name().is_local()
    }

    /// Where a segment goes that the store does not have yet.
    pub fn place_for_new(&self) -> Place {
        if self.keeps_parts() { Place::Subfolder } else { Place::Top }
    }

    pub async fn put(&self, segment: &Segment, place: Place) -> anyhow::Result<Put> {
        let (key, size) = (place.key_of(&segment.name), segment.size());
        let chunks = store::throttled(segment.chunks(), self.upload_limit());
        match (self.store.put(&key, size, chunks).await, self.store.size(&key).await) {
            (put, Ok(Some(stored))) if stored == size => {
                Ok(if put.is_ok() { Put::Written } else { Put::WasThere })
            }
            // The credentials are put-only.
            (Ok(()), Err(error)) if error.fault.kind == FaultKind::Denied => {
                self.note_refuses_deletes(true);
                Ok(Put::Written)
            }
            // Nor may they replace it. It is from before a restart, and a cloud has it whole.
            (Err(put), Err(look))
                if put.fault.kind.is_taken() && look.fault.kind == FaultKind::Denied =>
            {
                self.note_refuses_deletes(true);
                Ok(Put::WasThere)
            }
            (Err(error), _) | (_, Err(error)) => Err(error.into()),
            (Ok(()), Ok(_)) => {
                bail!("store {} accepted {key}, but does not have all of it", self.name())
            }
        }
    }

    /// Writes a small file, unless the store is known to have one of that name.
    pub async fn provide(&self, key: &str, contents: Vec<u8>) -> Result<(), store::Error> {
        self.store.provide(key, contents, |size| size > 0).await
    }

    /// The description goes before the segments, since it proves whose they are.
    pub async fn describe(&self, timeline: &Timeline) -> Result<(), store::Error> {
        let mut timeline = timeline.clone();
        timeline.cluster_name.clone_from(&self.shared.settings.cluster_name);
        self.provide(&Timeline::key(timeline.id), timeline.to_json()).await
    }

    /// The local description, unless it has just been pruned.
    pub async fn timeline_of(&self, name: &SegmentName) -> anyhow::Result<Option<Timeline>> {
        let key = Timeline::key(name.timeline);
        let json = self.local.read(&key, Timeline::MAX_SIZE).await?;
        let parse = |json: Vec<u8>| Timeline::from_json(&json, name.timeline);
        json.map(parse)
            .transpose()
            .map_err(anyhow::Error::msg)
            .with_context(|| format!("cannot upload {key}"))
    }

    /// Goes before the first segment in a subfolder.
    pub async fn give_notice(&self) -> Result<(), store::Error> {
        for (key, contents) in subfolder::notice_files() {
            self.provide(&key, contents.into()).await?;
        }
        Ok(())
    }
}
