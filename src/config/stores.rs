//! `[stores.<name>]`

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Error, Section};
use crate::model::StoreName;
use crate::settings::Remote;
use crate::store::{self, s3};

pub const KEYS: [&str; 15] = [
    "type",
    "bucket",
    "folder",
    "endpoint",
    "region",
    "access_key",
    "access_key_file",
    "secret_key",
    "secret_key_file",
    "ca_file",
    "skip_tls_verify",
    "addressing",
    "timeout",
    "prune",
    "upload_limit",
];
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
enum Kind {
    S3,
}

pub fn read(stores: &mut Section<'_>) -> Result<BTreeMap<StoreName, Remote>, Error> {
    let mut remotes = BTreeMap::<StoreName, Remote>::new();
    for (name, section) in stores.named_sections::<StoreName>()? {
        if name.is_local() {
            return Err(
                stores.error("local", "is the name of snapshot_dir; give this store another")
            );
        }
        // An unknown type comes first, because it explains its unknown keys.
        let kind = section.choice("type", &[("s3", Kind::S3)])?;
        section.allow(&KEYS)?;
        let options =
            match kind.ok_or_else(|| section.error("type", "is required; write type = \"s3\""))? {
                Kind::S3 => store::Options::S3(Box::new(s3(&section)?)),
            };
        // Their retention would undo each other's uploads.
        if let Some((twin, _)) =
            remotes.iter().find(|(_, other)| other.options.place() == options.place())
        {
            return Err(section.error(
                "folder",
                format!("store {twin} is the same place; give each store a folder of its own"),
            ));
        }
        remotes.insert(
            name,
            Remote {
                options,
                prune: section.flag("prune")?.unwrap_or(true),
                upload_limit: section.parsed("upload_limit")?,
            },
        );
    }
    Ok(remotes)
}

fn s3(section: &Section<'_>) -> Result<s3::Options, Error> {
    let keys = section.pair(
        ("access_key", section.secret("access_key")?),
        ("secret_key", section.secret("secret_key")?),
    )?;
    let styles = [
        ("auto", s3::Addressing::Auto),
        ("path", s3::Addressing::Path),
        ("virtual", s3::Addressing::Virtual),
    ];
    let options = s3::Options {
        bucket: section.parsed("bucket")?.ok_or_else(|| section.error("bucket", "is required"))?,
        folder: section.parsed("folder")?.unwrap_or_default(),
        endpoint: section.with("endpoint", s3::parse_endpoint)?,
        region: section.parsed("region")?,
        keys: keys.map(|(access_key, secret_key)| s3::Keys { access_key, secret_key }),
        ca_file: section.path("ca_file")?,
        skip_tls_verify: section.flag("skip_tls_verify")?.unwrap_or(false),
        addressing: section.choice("addressing", &styles)?.unwrap_or(s3::Addressing::Auto),
        timeout: section.timeout("timeout")?.unwrap_or(DEFAULT_TIMEOUT),
    };
    options.base_url().map_err(|problem| section.error("addressing", problem))?;
    Ok(options)
}
