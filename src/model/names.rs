//! Names that end up in file names and object keys.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Two names, a time and every suffix must fit the 255 bytes of a file name.
const MAX_NAME_LENGTH: usize = 100;
/// A bucket allows longer keys, but such a snapshot could not be downloaded.
const MAX_FILE_NAME_LENGTH: usize = 255;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a valid name: use up to {MAX_NAME_LENGTH} letters, digits, '.', '_' and '-', \
     starting with a letter or digit"
)]
pub struct InvalidName(String);

fn is_valid_name(text: &str) -> bool {
    text.len() <= MAX_NAME_LENGTH
        && text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '_' | '-'))
}

// Every record repeats a few names, so they are shared.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(Arc<str>);

        impl From<$name> for String {
            fn from(name: $name) -> Self {
                name.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                if is_valid_name(&text) { Ok(Self(text.into())) } else { Err(InvalidName(text)) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name! {
    /// A scheduled job, or a series of on-demand snapshots.
    JobName
}
name! {
    /// The machine that took a snapshot.
    NodeName
}
name! {
    /// Keeps clusters that share a store apart.
    ClusterName
}
name! {
    /// A place that holds copies: `local`, or one of the configured stores.
    StoreName
}

impl JobName {
    /// The job that runs when the configuration names none. k3s's default is the same.
    pub fn default_job() -> Self {
        Self("etcd-snapshot".into())
    }

    pub fn on_demand() -> Self {
        Self("on-demand".into())
    }
}

impl ClusterName {
    /// The cluster's name where, in cluster scope, it takes the node's place in a snapshot's name.
    pub fn as_node(&self) -> NodeName {
        NodeName(Arc::clone(&self.0))
    }
}

impl StoreName {
    const LOCAL: &str = "local";

    pub fn local() -> Self {
        Self(Self::LOCAL.into())
    }

    pub fn is_local(&self) -> bool {
        &*self.0 == Self::LOCAL
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Zip,
    Zstd,
    None,
}

impl Compression {
    fn suffix(self) -> &'static str {
        match self {
            Self::Zip => ".zip",
            Self::Zstd => ".zst",
            Self::None => "",
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Zip => "zip",
            Self::Zstd => "zstd",
            Self::None => "none",
        })
    }
}

const ENCRYPTED_SUFFIX: &str = ".age";

/// `<job>-<node>-<unix seconds>[.zip|.zst][.age]`. Names sort by time, never as text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SnapshotName {
    taken: Timestamp,
    /// `<job>-<node>`. Both may hold hyphens, so only a manifest says where one ends.
    series: Arc<str>,
    compression: Compression,
    is_encrypted: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a snapshot's name, which has the form <job>-<node>-<unix seconds>[.zip|.zst][.age]"
)]
pub struct InvalidSnapshotName(String);

impl SnapshotName {
    pub fn new(job: &JobName, node: &NodeName, now: Timestamp, compression: Compression) -> Self {
        Self {
            taken: Timestamp::from_second(now.as_second().max(0)).unwrap_or(now),
            series: format!("{job}-{node}").into(),
            compression,
            is_encrypted: false,
        }
    }

    pub fn encrypted(self) -> Self {
        Self { is_encrypted: true, ..self }
    }

    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    pub fn taken(&self) -> Timestamp {
        self.taken
    }

    pub fn is_compressed(&self) -> bool {
        self.compression != Compression::None
    }

    /// The name without its suffix.
    pub fn stem(&self) -> String {
        format!("{}-{}", self.series, self.taken.as_second())
    }

    pub fn has_same_stem(&self, other: &Self) -> bool {
        self.taken == other.taken && self.has_same_series(other)
    }

    /// `<job>-<node>`
    pub fn series(&self) -> &str {
        &self.series
    }

    pub fn has_same_series(&self, other: &Self) -> bool {
        self.series == other.series
    }

    pub fn is_named_for(&self, job: &JobName, node: &NodeName) -> bool {
        self.node_if_job_is(job).as_ref() == Some(node)
    }

    pub fn node_if_job_is(&self, job: &JobName) -> Option<NodeName> {
        self.series.strip_prefix(&*job.0)?.strip_prefix('-')?.parse().ok()
    }

    pub fn job_if_node_is(&self, node: &NodeName) -> Option<JobName> {
        self.series.strip_suffix(&*node.0)?.strip_suffix('-')?.parse().ok()
    }

    fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_FILE_NAME_LENGTH {
            return None;
        }
        let plain = text.strip_suffix(ENCRYPTED_SUFFIX);
        let (text, is_encrypted) = (plain.unwrap_or(text), plain.is_some());
        let (stem, compression) = [Compression::Zip, Compression::Zstd, Compression::None]
            .into_iter()
            .find_map(|kind| Some((text.strip_suffix(kind.suffix())?, kind)))?;
        let (series, digits) = stem.rsplit_once('-')?;
        let seconds: i64 = digits.parse().ok()?;
        let (job, node) = series.split_once('-')?;
        let well_formed = seconds.to_string() == digits
            && !job.is_empty()
            && !node.is_empty()
            && !series.starts_with('.')
            && !series.contains(|c: char| c == '/' || c.is_control());
        let taken = Timestamp::from_second(seconds).ok()?;
        well_formed.then(|| Self { taken, series: series.into(), compression, is_encrypted })
    }
}

impl FromStr for SnapshotName {
    type Err = InvalidSnapshotName;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or_else(|| InvalidSnapshotName(text.to_owned()))
    }
}

impl TryFrom<String> for SnapshotName {
    type Error = InvalidSnapshotName;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<SnapshotName> for String {
    fn from(name: SnapshotName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for SnapshotName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encrypted = if self.is_encrypted { ENCRYPTED_SUFFIX } else { "" };
        write!(f, "{}{}{encrypted}", self.stem(), self.compression.suffix())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshot_names_round_trip() {
        for text in
            ["etcd-snapshot-cp-1-1798174800.zip", "a-b.example-7.zst.age", "a-b-0", "a-b-1.age"]
        {
            assert_eq!(text.parse::<SnapshotName>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_files_are_not_snapshots() {
        for text in [
            "snapshot.db",
            "a-1798174800",
            "a-b-1798174800.zip.part",
            "a-b-01",
            "a-b-+1",
            ".a-b-1",
            "x/a-b-1",
            "a\n-b-1",
            "a-b-99999999999999999",
            &format!("a-{}-1", "b".repeat(252)),
        ] {
            assert!(text.parse::<SnapshotName>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn names_sort_by_time() {
        let [old, new] = ["z-n-99", "a-n-100"].map(|text| text.parse::<SnapshotName>().unwrap());
        assert!(old < new);
    }

    #[test]
    fn names_cannot_leave_their_folder() {
        for text in ["", "..", "a/b", "-a", ".a", "a b", &"a".repeat(101)] {
            assert!(text.parse::<JobName>().is_err(), "{text:?}");
        }
    }
}
