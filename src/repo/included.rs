//! The files that `include` names, as an encrypted tar beside each snapshot.

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context as _, bail};
use tracing::{debug, warn};

use super::Repository;
use crate::archive::{self, Keys, UnpackError};
use crate::kubernetes::encryption::AtRestKeys;
use crate::model::{Included, JobName, Record, Sha256};
use crate::node::api_server;
use crate::settings::Encryption;
use crate::store::{self, Store};
use crate::sys::text_file;

pub const NO_CONTROL_PLANE: &str = "include_control_plane finds no control plane on this machine";
pub const LOST: &str = "its included files are missing or damaged";
/// With tar's and age's own records.
const MAX_STORED_SIZE: usize = 32 << 20;
/// The manifest and the index repeat these.
const MAX_REASONS: usize = 10;

/// Blocks. A file that cannot be read is worth a warning, but not the snapshot.
pub fn pack(encryption: &Encryption, job: &JobName) -> anyhow::Result<Option<(Vec<u8>, Included)>> {
    let paths = encryption.included();
    if paths.is_empty() {
        if encryption.include_control_plane {
            warn!(%job, "job {job}: {NO_CONTROL_PLANE}");
        }
        return Ok(None);
    }
    let archive::Bundle { tar, mut left_out } = archive::bundle(&paths)?;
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
    store.provide(&key, file, |size| size == expected.size).await
}

/// Checks that the included files lie beside this copy, and decrypt if there is any key. Returns their
/// tar, or else nothing.
pub async fn check(store: &Store, copy: &Record, keys: &Keys) -> anyhow::Result<Vec<u8>> {
    if copy.info.included.is_some() {
        let file = read(store, copy).await?.context(LOST)?;
        if !keys.is_empty() {
            return decrypt(&file, copy, keys).context("cannot open its included files");
        }
    }
    Ok(Vec::new())
}

/// The keys in each of the tar's files that is an `EncryptionConfiguration`.
pub fn at_rest_keys(tar: &[u8]) -> anyhow::Result<AtRestKeys> {
    let mut keys = AtRestKeys::default();
    for file in archive::bundled_files(tar)? {
        let text = text_file::decode(&file.contents).map_err(|error| error.to_string());
        if let Err(problem) = text.and_then(|text| keys.add(&text)) {
            debug!(
                "the included {} has no keys for encryption at rest: {problem}",
                file.path.display()
            );
        }
    }
    Ok(keys)
}

/// Fails if a copy lacks a file without which this machine's control plane cannot be rebuilt.
/// Without a key, it can only go by what the manifest says.
pub async fn check_it_can_rebuild(
    repo: &Repository,
    copy: &Record,
    keys: &Keys,
) -> anyhow::Result<()> {
    let encryption = repo.settings().encryption.as_ref();
    let Some(encryption) =
        encryption.filter(|it| it.include_control_plane || !it.include.is_empty())
    else {
        return Ok(());
    };
    let needed = api_server::irreplaceable_files();
    let advice = if encryption.include_control_plane {
        "save a new snapshot to the same series"
    } else {
        "set include_control_plane = true in [encryption], and save a new snapshot to the same series"
    };
    if needed.is_empty() && !encryption.include_control_plane {
        return Ok(());
    }
    let info = copy.info.included.as_ref();
    let info = info.with_context(|| {
        format!("it has no included files, so it cannot rebuild a control plane; {advice}")
    })?;
    if let Some(why) = info.left_out.first().filter(|_| encryption.include_control_plane) {
        bail!("its included files are not complete: {why}");
    }
    if !keys.is_empty() {
        let file = read(repo.store(&copy.store)?, copy).await?.context(LOST)?;
        let files = archive::bundled_files(&decrypt(&file, copy, keys)?)?;
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(path) =
            needed.iter().find(|path| files.iter().all(|file| real(&file.path) != real(path)))
        {
            bail!("it cannot rebuild the control plane without {}; {advice}", path.display());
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
