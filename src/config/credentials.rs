//! Paths to systemd's credentials, which exist only while the service runs.

use std::path::{Path, PathBuf};

use crate::sys::UNIT;

/// How people write the folder: as in a unit, or as in a shell.
const PREFIXES: [&str; 3] = ["%d/", "$CREDENTIALS_DIRECTORY/", "${CREDENTIALS_DIRECTORY}/"];
/// Where `LoadCredential=NAME` finds them, and so where a command outside the service can.
const STORES: [&str; 3] = ["/etc/credstore", "/run/credstore", "/usr/lib/credstore"];

/// The file for the credential that `text` names, if it names one.
pub fn resolve(text: &str) -> Option<PathBuf> {
    let real = format!("/run/credentials/{UNIT}.service/");
    let name = PREFIXES.iter().chain([&&*real]).find_map(|prefix| text.strip_prefix(prefix))?;
    let loaded = std::env::var_os("CREDENTIALS_DIRECTORY").map(PathBuf::from);
    let mut files =
        loaded.into_iter().chain(STORES.map(PathBuf::from)).map(|folder| folder.join(name));
    Some(files.find(|file| file.exists()).unwrap_or_else(|| Path::new(STORES[0]).join(name)))
}
