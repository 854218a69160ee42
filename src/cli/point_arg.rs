//! POINT: a snapshot, a place in the change log, or both.

use std::path::{Path, PathBuf};

use super::exit::Usage;
use super::target_arg;
use crate::model::{SnapshotName, Target};

pub const HELP: &str =
    "A snapshot; a revision, \"end\" or a time in the change log; or SNAPSHOT@REVISION";

/// Splits it into a SNAPSHOT and a target. A file that exists wins, as it does for any SNAPSHOT.
pub fn parse(written: &Path) -> Result<(PathBuf, Option<Target>), Usage> {
    let is_snapshot =
        |text: &str| text == "latest" || text.contains('/') || text.parse::<SnapshotName>().is_ok();
    let target = |text: &str| Target::revision(text).or_else(|_| target_arg::time(text));
    let Some(text) = written.to_str().filter(|_| !written.exists()) else {
        return Ok((written.into(), None));
    };
    match text.rsplit_once('@') {
        Some((snapshot, at)) => Ok((snapshot.into(), Some(target(at)?))),
        None if is_snapshot(text) && !text.contains(':') => Ok((written.into(), None)),
        None => {
            let unknown =
                |Usage(why)| Usage(format!("found no snapshot or file called {text}, and {why}"));
            Ok(("latest".into(), Some(target(text).map_err(unknown)?)))
        }
    }
}
