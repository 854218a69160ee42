//! `[stores.<name>]`

mod cloud;
mod command;
mod kind;
mod review;
mod s3;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use self::kind::Kind;
pub use self::kind::all_keys;
use super::{Error, Section};
use crate::model::StoreName;
use crate::settings::Remote;
use crate::store::{self, dir};
use crate::sys::space::Reserve;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

pub fn read(
    stores: &mut Section<'_>,
    snapshot_dir: &Path,
    reserve: Reserve,
) -> Result<BTreeMap<StoreName, Remote>, Error> {
    let mut remotes = BTreeMap::<StoreName, Remote>::new();
    let local = store::Options::Folder(snapshot_dir.to_owned());
    for (name, mut section) in stores.named_sections::<StoreName>()? {
        if name.is_local() {
            return Err(stores.error("local", "is reserved for snapshot_dir; rename this store"));
        }
        let kind = Kind::of(&section)?;
        let options = options(kind, &mut section, snapshot_dir, reserve)?;
        // Their retention would undo each other's uploads.
        let twin = (remotes.iter().map(|(name, other)| (name.clone(), &other.options)))
            .chain([(StoreName::local(), &local)])
            .find(|(_, other)| other.place() == options.place());
        if let Some((twin, _)) = twin {
            let problem =
                format!("store {twin} is the same place; give each store a folder of its own");
            return Err(section.error(kind.place_key(), problem));
        }
        let prune = section.flag("prune")?.unwrap_or(true);
        let upload_limit = section.parsed("upload_limit")?;
        remotes.insert(name, Remote { options, prune, upload_limit });
    }
    Ok(remotes)
}

fn options(
    kind: Kind,
    section: &mut Section<'_>,
    snapshot_dir: &Path,
    reserve: Reserve,
) -> Result<store::Options, Error> {
    let timeout = section.timeout("timeout")?.unwrap_or(DEFAULT_TIMEOUT);
    let cloud = match kind {
        Kind::S3 => cloud::s3(section, timeout)?,
        Kind::Oss => cloud::oss(section, timeout)?,
        Kind::Azure => cloud::azure(section, timeout)?,
        Kind::Gcs => cloud::gcs(section, timeout)?,
        Kind::Command => {
            return Ok(store::Options::Command(command::read(section, timeout)?.into()));
        }
        Kind::Dir => {
            return Ok(store::Options::Dir(dir::Options {
                path: section.required("path", Section::path)?,
                folder: section.parsed("folder")?.unwrap_or_default(),
                min_free_space: section.parsed("min_free_space")?.unwrap_or(reserve),
                snapshot_dir: snapshot_dir.to_owned(),
                timeout,
            }));
        }
    };
    Ok(store::Options::Cloud(cloud.into()))
}
