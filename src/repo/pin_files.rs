//! A snapshot's pin files in one store. There is one, unless the store refuses to replace it. Each
//! change then gets an *addendum* beside it, and the files are merged as those of two stores are.

use futures::{StreamExt, TryStreamExt};

use super::index::pins::Pins;
use crate::model::{Pin, PinState, SnapshotName};
use crate::store::{self, Store};

const READS_AT_ONCE: usize = 16;

/// These are few, and may change at any time, so each is read anew.
pub async fn read_all(store: &Store) -> Result<Pins, store::Error> {
    read_files(store, list(store).await?).await
}

/// It lists the folder only if there is a first file, which is rare.
pub async fn read(store: &Store, name: &SnapshotName) -> Result<Option<Pin>, store::Error> {
    let Some(first) = read_file(store, &Pin::key(name)).await? else { return Ok(None) };
    let all = read_files(store, list_for(store, name).await?).await?;
    Ok(Some(all.get(name).map_or(first.clone(), |all| all.merge(&first))))
}

/// `known` is what the store had when it was last listed.
pub async fn write(
    store: &Store,
    (name, pin): (&SnapshotName, &Pin),
    known: Option<&Pin>,
) -> Result<(), store::Error> {
    // No addendum would outrank an unreadable file.
    let can_add = known.is_none_or(|known| known.state != PinState::Unreadable);
    match store.write(&Pin::key(name), pin.to_json()).await {
        Err(error) if error.fault.kind.is_taken() && can_add => {
            store.provide(&pin.addendum_key(name), pin.to_json(), |size| size > 0).await
        }
        result => result,
    }
}

/// The files that hold the snapshot go first, so that what is left never pins it again.
pub async fn delete(store: &Store, name: &SnapshotName) -> Result<(), store::Error> {
    let mut files = Vec::new();
    for (_, key) in list_for(store, name).await? {
        files.extend(read_file(store, &key).await?.map(|pin| (!pin.holds(), key)));
    }
    files.sort();
    for (_, key) in files {
        store.delete(&key).await?;
    }
    Ok(())
}

/// Each file's snapshot and key.
pub async fn list(store: &Store) -> Result<Vec<(SnapshotName, String)>, store::Error> {
    let entry = |file: store::Object| {
        Some((Pin::subject(&file.name)?, format!("{}/{}", Pin::FOLDER, file.name)))
    };
    Ok(store.list(Pin::FOLDER).await?.into_iter().filter_map(entry).collect())
}

async fn list_for(
    store: &Store,
    name: &SnapshotName,
) -> Result<Vec<(SnapshotName, String)>, store::Error> {
    Ok(list(store).await?.into_iter().filter(|(subject, _)| subject == name).collect())
}

async fn read_files(
    store: &Store,
    files: Vec<(SnapshotName, String)>,
) -> Result<Pins, store::Error> {
    let read = async |(name, key): (SnapshotName, String)| {
        Ok(read_file(store, &key).await?.map(|pin| (name, pin)))
    };
    let reads: Vec<_> = files.into_iter().map(read).collect();
    let found: Vec<_> =
        futures::stream::iter(reads).buffered(READS_AT_ONCE).boxed().try_collect().await?;
    let mut pins = Pins::new();
    for (name, pin) in found.into_iter().flatten() {
        pins.entry(name).and_modify(|known| *known = known.merge(&pin)).or_insert(pin);
    }
    Ok(pins)
}

async fn read_file(store: &Store, key: &str) -> Result<Option<Pin>, store::Error> {
    let json = match store.read(key, Pin::MAX_SIZE).await {
        Err(error) if error.fault.kind.is_unreadable() => Some(Vec::new()),
        json => json?,
    };
    Ok(json.map(|json| Pin::from_json(&json)))
}
