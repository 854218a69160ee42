//! Puts back the files that a bucket with versions had at one time. Nothing is deleted.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use super::pin_files;
use crate::changelog::{self, FailedRange};
use crate::evidence;
use crate::model::{DrillReport, Included, Manifest, Pin, PinState, SnapshotName};
use crate::store::{self, Depth, Fault, FileHistory, Store};

const COPIES_AT_ONCE: usize = 4;
const FOLDERS: [&str; 6] = [
    Manifest::FOLDER,
    Included::FOLDER,
    Pin::FOLDER,
    DrillReport::FOLDER,
    changelog::FOLDER,
    evidence::FOLDER,
];

/// How a file differs from what it was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Difference {
    Deleted,
    Overwritten,
    /// It was written later, and it stays.
    Newer,
    /// A snapshot that was written later and then deleted. Only a later time brings it back.
    Missed,
}

impl Difference {
    pub fn is_put_back(self) -> bool {
        matches!(self, Self::Deleted | Self::Overwritten)
    }
}

/// One of our files that is not as it was.
#[derive(Debug, Serialize)]
pub struct ChangedFile {
    pub key: String,
    pub difference: Difference,
    /// As it was, unless it was written later.
    pub size: u64,
    /// Why it could not be put back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What is written instead of the old version.
    #[serde(skip)]
    renewed: Option<Pin>,
}

impl ChangedFile {
    fn of(history: &FileHistory, time: Timestamp) -> Option<Self> {
        let (difference, version) = match (history.at(time), history.current()) {
            (Some(then), None) => (Difference::Deleted, then),
            (Some(then), Some(now)) if !then.equals(now) => (Difference::Overwritten, then),
            (None, Some(now)) => (Difference::Newer, now),
            (None, None) if is_snapshot(&history.name) => {
                (Difference::Missed, history.written_after(time)?)
            }
            _ => return None,
        };
        let (key, size) = (history.name.clone(), version.object.size);
        Some(Self { key, difference, size, error: None, renewed: None })
    }

    pub fn is_snapshot(&self) -> bool {
        is_snapshot(&self.key)
    }

    fn pin_subject(&self) -> Option<SnapshotName> {
        Pin::subject(self.key.strip_prefix(Pin::FOLDER)?.strip_prefix('/')?)
    }

    /// Never lifts a pin. One that is put back is set anew, since its old file would lose to a later
    /// `unpin` that a node remembers. `last` is its newest version that can be read.
    fn plan_pin(&mut self, then: Option<&Pin>, now: Option<&Pin>, last: Option<&Pin>) {
        let is_set = |pin: &Pin| matches!(pin.state, PinState::Alarm | PinState::Pinned);
        let stays = now.is_some_and(is_set) || then.is_some_and(|pin| !pin.holds());
        if self.difference == Difference::Overwritten && stays {
            self.difference = Difference::Newer;
        } else {
            self.renewed =
                then.filter(|pin| is_set(pin)).map(|pin| pin.renewed(last, Timestamp::now()));
        }
    }

    fn role(&self) -> Role {
        match self.key.split_once('/') {
            Some((Pin::FOLDER, _)) => Role::Pin,
            Some((Manifest::FOLDER, _)) => Role::Manifest,
            Some((changelog::FOLDER, name)) if name.strip_suffix(".json").is_some() => {
                Role::Description
            }
            Some((changelog::FOLDER, name)) if name.parse::<FailedRange>().is_err() => {
                Role::Segment
            }
            _ => Role::Other,
        }
    }
}

/// What a file is, in the order in which files are put back.
///
/// Daemons may be running. They prune a snapshot that has its manifest but not its pin, and segments
/// that have no snapshot. They remove a description that has nothing to describe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Pin,
    /// A snapshot, its included files, a drill's report, evidence or a failed range.
    Other,
    Manifest,
    Segment,
    Description,
}

fn is_snapshot(key: &str) -> bool {
    !key.contains('/') && key.parse::<SnapshotName>().is_ok()
}

/// Our files that differ from what they were at `time`, in the order in which to put them back.
/// `as_of` opens the store as it was at a time.
pub async fn plan(
    store: &Store,
    as_of: impl Fn(Timestamp) -> Store,
    time: Timestamp,
) -> Result<Vec<ChangedFile>, store::Error> {
    let (mut files, mut pins) = (Vec::new(), Vec::new());
    let mut note = |history: FileHistory| {
        let folder = history.name.split_once('/').map(|(folder, _)| folder);
        let is_ours = is_snapshot(&history.name) || folder.is_some_and(|it| FOLDERS.contains(&it));
        let Some(file) = ChangedFile::of(&history, time).filter(|_| is_ours) else { return };
        match file.pin_subject().filter(|_| file.difference.is_put_back()) {
            Some(name) => pins.push((file, name, history)),
            None => files.push(file),
        }
    };
    store.histories(Depth::Tree, &mut note).await?;
    let past = as_of(time);
    for (mut file, name, history) in pins {
        let (then, now) =
            tokio::try_join!(pin_files::read(&past, &name), pin_files::read(store, &name))?;
        let (mut last, mut times) = (now.clone(), history.write_times());
        while last.as_ref().is_none_or(|pin| pin.state == PinState::Unreadable)
            && let Some(written) = times.next()
        {
            last = pin_files::read(&as_of(written), &name).await?;
        }
        file.plan_pin(then.as_ref(), now.as_ref(), last.as_ref());
        files.push(file);
    }
    files.sort_by_key(ChangedFile::role);
    Ok(files)
}

/// Copies each file from `past` to `store`. One that fails stops no other, unless it is a pin.
pub async fn apply(past: &Store, store: &Store, files: &mut [ChangedFile]) {
    let mut lacks_a_pin = false;
    for group in files.chunk_by_mut(|a, b| a.role() == b.role()) {
        let are_pins = group[0].role() == Role::Pin;
        let put_back = async |file: &mut ChangedFile| {
            file.error = if lacks_a_pin {
                Some("a pin could not be put back, and must come first".to_owned())
            } else {
                copy(past, store, file).await.err().map(|error| error.to_string())
            };
        };
        let wanted = group.iter_mut().filter(|file| file.difference.is_put_back());
        stream::iter(wanted).for_each_concurrent(COPIES_AT_ONCE, put_back).await;
        lacks_a_pin |= are_pins && group.iter().any(|file| file.error.is_some());
    }
}

async fn copy(past: &Store, store: &Store, file: &ChangedFile) -> Result<(), store::Error> {
    let key = &file.key;
    let size = if let Some(json) = file.renewed.as_ref().map(Pin::to_json) {
        let size = json.len() as u64;
        store.write(key, json).await?;
        size
    } else {
        store.put(key, file.size, past.get(key).await?).await?;
        file.size
    };
    if store.size(key).await? == Some(size) {
        return Ok(());
    }
    Err(store.error(
        "upload",
        key,
        Fault::other("the store accepted it, but does not have all of it"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_put_back_before_what_protects_it() {
        let keys =
            [".pins/a.json", "a", ".manifests/a.json", ".changelog/segment", ".changelog/t.json"];
        let file = |key: &str| ChangedFile {
            key: key.into(),
            difference: Difference::Deleted,
            size: 0,
            error: None,
            renewed: None,
        };
        assert!(keys.map(|key| file(key).role()).is_sorted_by(|a, b| a < b));
    }
}
