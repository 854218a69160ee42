//! Notes multipart uploads on disk while they are open.
//!
//! The parts of an upload that was never completed are in no listing, but are billed. The note lets
//! the next run abort it even after `kill -9`.

use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sha2::Digest;
use tracing::warn;

use crate::sys::durable::{self, IoContext, if_present};
use crate::sys::task::blocking;

#[derive(Serialize, Deserialize)]
pub struct Upload {
    pub key: String,
    pub id: String,
}

pub struct Journal {
    pub folder: PathBuf,
}

impl Journal {
    /// The note's file, named by a digest: the server chose the ID, so it is unsafe as a name.
    fn path(&self, upload: &Upload) -> PathBuf {
        self.folder.join(hex::encode(sha2::Sha256::digest(&upload.id)))
    }

    pub async fn note(&self, upload: &Upload) -> io::Result<()> {
        let (path, json) = (self.path(upload), serde_json::to_vec(upload)?);
        blocking(move || durable::write(&path, &json)).await
    }

    pub async fn forget(&self, upload: &Upload) -> io::Result<()> {
        let path = self.path(upload);
        blocking(move || durable::remove(&path)).await
    }

    pub async fn unfinished(&self) -> io::Result<Vec<Upload>> {
        let folder = self.folder.clone();
        blocking(move || {
            durable::sweep(&folder)?;
            let entries = if_present(fs::read_dir(&folder)).cannot("list", &folder)?;
            let mut uploads = Vec::new();
            for entry in entries.into_iter().flatten() {
                let path = entry?.path();
                match serde_json::from_slice(&fs::read(&path).cannot("read", &path)?) {
                    Ok(upload) => uploads.push(upload),
                    Err(error) => {
                        warn!("removing the damaged upload note {}: {error}", path.display());
                        durable::remove(&path)?;
                    }
                }
            }
            Ok(uploads)
        })
        .await
    }
}
