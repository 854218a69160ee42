//! The index in memory. It is read again only when another process has written it. All of this blocks.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use tracing::warn;

use super::file::{IndexFile, LoadError, Version};
use super::ledger::Ledger;
use super::{Event, Index};
use crate::changelog::LogProgress;
use crate::repo::IndexState;
use crate::settings::Settings;

pub struct Cache {
    settings: Arc<Settings>,
    file: IndexFile,
    index: Index,
    /// Of the file that `index` was read from or written to.
    version: Option<Version>,
    /// As it stands in its own file.
    ledger: Option<Ledger>,
    /// They are in `index`, and are applied again if the file changes.
    unsaved: Vec<Event>,
    /// Why the file must not be written.
    read_error: Option<LoadError>,
    /// A cache on a full disk must not stop an upload, nor the prune that would make room.
    state: IndexState,
}

impl Cache {
    /// An empty index that is never written, for reading the stores as they once were.
    pub fn detached(settings: Arc<Settings>) -> Self {
        let (file, mut index) = (IndexFile::new(&settings.state_dir), Index::default());
        index.align(&settings);
        let (version, ledger, unsaved, read_error) = Default::default();
        let state = IndexState::Detached;
        Self { settings, file, index, version, ledger, unsaved, read_error, state }
    }

    pub fn open(settings: Arc<Settings>) -> Result<Self, LoadError> {
        let file = IndexFile::new(&settings.state_dir);
        let (loaded, read_error) = match file.load() {
            Ok(loaded) => (loaded, None),
            Err(error @ LoadError::Newer { .. }) => return Err(error),
            Err(error @ LoadError::Damaged { .. }) => {
                warn!("{error}; rebuilding it from the stores");
                (None, None)
            }
            // The first write reports it.
            Err(error @ LoadError::Io(_)) => (None, Some(error)),
        };
        let (index, version, ledger, unsaved) = Default::default();
        let state = IndexState::Saved;
        let mut cache = Self { settings, file, index, version, ledger, unsaved, read_error, state };
        cache.adopt(loaded)?;
        Ok(cache)
    }

    pub fn state(&self) -> IndexState {
        self.state
    }

    pub fn current(&mut self) -> Index {
        if self.state == IndexState::Detached {
            return self.index.clone();
        }
        self.reload();
        Index { log: LogProgress::load(&self.settings.state_dir), ..self.index.clone() }
    }

    pub fn note(&mut self, event: Event) {
        self.reload();
        let now = Timestamp::now();
        for warning in self.index.apply(event.clone(), &self.settings, now) {
            warn!("{warning}");
        }
        self.index.recompute(&self.settings, now);
        self.unsaved.push(event);
    }

    pub fn save(&mut self) {
        if !self.unsaved.is_empty() {
            self.change_and_save(|_| {});
        }
    }

    /// Records `event` only if the index is as it was at `updated_at`, and returns the index.
    pub fn record_if_unchanged(&mut self, event: Event, updated_at: Timestamp) -> Index {
        self.change_and_save(|cache| {
            if cache.index.updated_at == updated_at {
                cache.note(event);
            }
        });
        self.index.clone()
    }

    fn change_and_save(&mut self, change: impl FnOnce(&mut Self)) {
        if self.state == IndexState::Detached {
            return change(self);
        }
        let lock = self.file.lock();
        self.reload();
        change(self);
        if self.state == IndexState::Unwritable || self.unsaved.is_empty() {
            return;
        }
        if let Err(error) = lock.and_then(|_lock| self.write()) {
            warn!("continuing without saving the index: {error}");
            self.state = IndexState::Unwritable;
        }
    }

    fn write(&mut self) -> io::Result<()> {
        if let Some(error) = self.read_error.take() {
            return Err(io::Error::other(error));
        }
        let ledger = Ledger::from(&self.index);
        if !self.ledger.take().is_some_and(|written| ledger.says_the_same_as(written)) {
            self.file.save_ledger(&ledger)?;
        }
        self.index.updated_at = Timestamp::now();
        (self.version, self.ledger) = (Some(self.file.save(&self.index)?), Some(ledger));
        self.unsaved.clear();
        Ok(())
    }

    /// What is in memory stays if the file has been removed or damaged, since it is the better one.
    fn reload(&mut self) {
        if self.state != IndexState::Saved || self.file.version() == self.version {
            return;
        }
        self.read_error = match self.file.load() {
            Ok(None) | Err(LoadError::Damaged { .. }) => None,
            loaded => loaded.and_then(|loaded| self.adopt(loaded)).err(),
        };
    }

    /// The ledger counts if the index is lost, or if the write that followed the ledger's failed.
    fn adopt(&mut self, loaded: Option<(Index, Version)>) -> Result<(), LoadError> {
        self.ledger = self.file.load_ledger()?;
        let (index, version) = loaded.unzip();
        let is_ahead =
            |ledger: &Ledger| index.as_ref().is_none_or(|index| index.updated_at == ledger.follows);
        (self.index, self.version) = match self.ledger.clone().filter(is_ahead) {
            Some(ledger) => (ledger.restore_into(index.unwrap_or_default()), version),
            None => (index.unwrap_or_default(), version),
        };

        let now = Timestamp::now();
        self.index.align(&self.settings);
        self.index.recompute(&self.settings, now);
        for event in &self.unsaved {
            self.index.apply(event.clone(), &self.settings, now);
            self.index.recompute(&self.settings, now);
        }
        Ok(())
    }
}
