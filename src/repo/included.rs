//! The files that `include` names, as an encrypted tar beside each snapshot.

use std::io::{Cursor, Read};

use anyhow::{Context as _, bail};
use tracing::warn;

use super::Repository;
use crate::archive::{self, Keys, UnpackError};
use crate::model::{Included, JobName, Record, Sha256};
use crate::settings::Encryption;
use crate::store::{self, Store};

pub const LOST: &str = "its included files are missing or damaged";
/// With tar's and age's own records.
const MAX_STORED_SIZE: usize = 32 << 20;
/// The manifest and the index repeat these.
const MAX_REASONS: usize = 10;

/// Blocks. A file that cannot be read is worth a warning, but not the snapshot.
pub fn pack(encryption: &Encryption, job: &JobName) -> anyhow::Result<Option<(Vec<u8>, Included)>> {
    if encryption.include.is_empty() {
        return Ok(None);
    }
    let archive::Bundle { tar, mut left_out } = archive::bundle(&encryption.include)?;
    left_out.truncate(MAX_REASONS);
    for why in &left_out {
        warn!(%job, "job {job}: {why}");
    }
    let file = encryption.recipients.encrypt(&tar)?;
    let info = Included { size: file.len() as u64, sha256: Sha256::of(&file), left_out };
    Ok(Some((file, info)))
}

/// The file beside one copy, unless it is missing or has changed.
pub async fn read(store: &Store, copy: &Record) -> Result<Option<Vec<u8>>, store::Error> {
    let Some(expected) = &copy.info.included else { return Ok(None) };
    let file = store.read(&Included::key(&copy.name), MAX_STORED_SIZE).await?;
    Ok(file.filter(|file| Sha256::of(file) == expected.sha256))
}

/// Gives `store` the file, if the snapshot has one and that store does not.
pub async fn send(local: &Store, store: &Store, copy: &Record) -> Result<(), store::Error> {
    let (key, Some(expected)) = (Included::key(&copy.name), &copy.info.included) else {
        return Ok(());
    };
    let Some(file) = read(local, copy).await? else {
        warn!(
            "{} goes to store {} without its included files, which are missing or damaged here",
            copy.name,
            store.name()
        );
        return Ok(());
    };
    // A store with locks would refuse it a second time. Put-only keys cannot ask.
    if store.size(&key).await.is_ok_and(|size| size == Some(expected.size)) {
        return Ok(());
    }
    store.write(&key, file).await
}

/// Checks that the included files lie beside this copy, and decrypt if there is any key.
pub async fn check(store: &Store, copy: &Record, keys: &Keys) -> anyhow::Result<()> {
    if copy.info.included.is_some() {
        let file = read(store, copy).await?.context(LOST)?;
        if !keys.is_empty() {
            decrypt(&file, copy, keys).context("cannot open its included files")?;
        }
    }
    Ok(())
}

fn decrypt(file: &[u8], copy: &Record, keys: &Keys) -> anyhow::Result<Vec<u8>> {
    let mut tar = Vec::new();
    match keys.open(Cursor::new(file)) {
        Err(UnpackError::Locked) => bail!(keys.explain_lock(&copy.info.recipients)),
        reader => reader?.read_to_end(&mut tar)?,
    };
    Ok(tar)
}

/// The tar, from beside `copy` or else from any other copy.
pub async fn export(repo: &Repository, copy: &Record, keys: &Keys) -> anyhow::Result<Vec<u8>> {
    let info = copy.info.included.as_ref().context("it was saved without `include`")?;
    for why in &info.left_out {
        warn!("when it was saved: {why}");
    }
    let mut stores: Vec<_> = repo.stores().collect();
    stores.sort_by_key(|store| *store.name() != copy.store);
    for store in stores {
        match read(store, copy).await {
            Ok(Some(file)) => return decrypt(&file, copy, keys),
            Ok(None) => warn!("store {} has no intact copy of the included files", store.name()),
            Err(error) => warn!("{error}"),
        }
    }
    bail!("no store gave them; try another snapshot")
}
