//! The types of store, and the keys that each one takes.

use super::{Error, Section};

const EVERY_STORE: &[&str] = &["type", "timeout", "prune", "upload_limit"];
const CLOUD: &[&str] = &["folder", "endpoint", "ca_file", "skip_tls_verify"];
const S3_AND_OSS: &[&str] = &[
    "bucket",
    "region",
    "access_key",
    "access_key_file",
    "secret_key",
    "secret_key_file",
    "session_token",
    "session_token_file",
    "addressing",
    "storage_class",
];
const S3: &[&str] =
    &["profile", "checksum", "sse", "sse_kms_key_id", "sse_customer_key", "sse_customer_key_file"];
const AZURE: &[&str] = &[
    "account",
    "container",
    "account_key",
    "account_key_file",
    "sas_token",
    "sas_token_file",
    "tenant_id",
    "client_id",
    "client_secret",
    "client_secret_file",
];
const GCS: &[&str] = &["bucket", "service_account", "service_account_file"];
const DIR: &[&str] = &["path", "folder", "min_free_space"];
const COMMAND: &[&str] = &["put", "get", "list", "delete", "env", "env_file", "pass_env"];

const KINDS: [(&str, Kind); 6] = [
    ("s3", Kind::S3),
    ("azure", Kind::Azure),
    ("gcs", Kind::Gcs),
    ("oss", Kind::Oss),
    ("dir", Kind::Dir),
    ("command", Kind::Command),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    S3,
    Azure,
    Gcs,
    Oss,
    Dir,
    Command,
}

impl Kind {
    /// The section's type, once its keys are known to be that type's.
    pub fn of(section: &Section<'_>) -> Result<Self, Error> {
        // An unknown type comes first, because it explains its unknown keys.
        let Some(kind) = section.choice("type", &KINDS)? else {
            section.allow(&all_keys())?;
            let problem = format!("is required; write one of: {}", names(|_| true).join(", "));
            return Err(section.error("type", problem));
        };
        let keys = kind.keys();
        for key in section.keys().iter().filter(|key| !keys.contains(&key.as_str())) {
            let owners = names(|other| other.keys().contains(&key.as_str()));
            if !owners.is_empty() {
                let own = keys.iter().filter(|key| !EVERY_STORE.contains(key));
                let problem = format!(
                    "belongs to type {}, and this store's type is {}, which takes: {}",
                    owners.join(" or "),
                    names(|other| other == kind).concat(),
                    own.copied().collect::<Vec<_>>().join(", "),
                );
                return Err(section.error(key, problem));
            }
        }
        section.allow(&keys).map(|()| kind)
    }

    /// The key to change, for the store to be somewhere else.
    pub fn place_key(self) -> &'static str {
        match self {
            Self::Dir => "path",
            Self::Command => "list",
            Self::S3 | Self::Azure | Self::Gcs | Self::Oss => "folder",
        }
    }

    fn keys(self) -> Vec<&'static str> {
        match self {
            Self::S3 => [EVERY_STORE, S3_AND_OSS, CLOUD, S3].concat(),
            Self::Azure => [EVERY_STORE, AZURE, CLOUD].concat(),
            Self::Gcs => [EVERY_STORE, GCS, CLOUD].concat(),
            Self::Oss => [EVERY_STORE, S3_AND_OSS, CLOUD].concat(),
            Self::Dir => [EVERY_STORE, DIR].concat(),
            Self::Command => [EVERY_STORE, COMMAND].concat(),
        }
    }
}

fn names(matches: impl Fn(Kind) -> bool) -> Vec<&'static str> {
    KINDS.into_iter().filter(|(_, kind)| matches(*kind)).map(|(name, _)| name).collect()
}

pub fn all_keys() -> Vec<&'static str> {
    let mut keys: Vec<_> = KINDS.iter().flat_map(|(_, kind)| kind.keys()).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}
