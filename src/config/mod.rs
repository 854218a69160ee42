//! The configuration file and the environment, turned into valid [`Settings`].

mod changelog;
mod credentials;
mod document;
mod encryption;
mod error;
mod etcd;
mod jobs;
mod keep;
mod metrics;
mod nesting;
mod review;
mod section;
mod stores;

use std::path::{Path, PathBuf};

pub use self::document::Document;
pub use self::error::{Error, suggest};
use self::section::Section;
use crate::archive::Threads;
use crate::evidence::Actor;
use crate::model::versioned::FormatError;
use crate::model::{NodeName, StoreName};
use crate::node::discover;
use crate::settings::Settings;
use crate::sys::Instance;
use crate::sys::space::Reserve;

pub const DEFAULT_PATH: &str = "/etc/etcd-snapshotd.toml";
/// The version of the file's format. A file need not state it.
const VERSION: u64 = 1;
const DEFAULT_STATE_DIR: &str = "/var/lib/etcd-snapshotd";
const DEFAULT_RESERVE: Reserve = Reserve::Bytes(1 << 30);

/// Valid settings, and the document that they came from, for errors that name a line.
pub struct Config {
    pub settings: Settings,
    pub document: Document,
}

impl Config {
    /// Loads the `named` file, which must exist, or else the default one, which need not.
    ///
    /// The files that the settings name are left alone, since a blank machine lacks etcd's
    /// certificates and must still be able to list. [`Self::check_files`] reads them.
    pub fn load(named: Option<&Path>) -> Result<Self, Error> {
        Self::from_document(Document::read(named)?)
    }

    /// Validates `document`, and discovers the local etcd anew.
    pub fn from_document(document: Document) -> Result<Self, Error> {
        Ok(Self { settings: settings(Section::root(&document), document.path())?, document })
    }

    pub fn path(&self) -> &Path {
        self.document.path()
    }
}

fn settings(mut root: Section<'_>, path: &Path) -> Result<Settings, Error> {
    // The version comes first, since a newer format explains whatever keys are unknown.
    root.with("version", check_version)?;
    root.remove("version");
    root.allow(&TOP_LEVEL_KEYS)?;
    let state_dir = match root.path("state_dir")? {
        Some(folder) => folder,
        None => default_state_dir(path).map_err(|problem| root.error("state_dir", problem))?,
    };
    let cluster_name = root.parsed("cluster_name")?;
    let snapshot_dir = root.path("snapshot_dir")?.unwrap_or_else(|| state_dir.join("snapshots"));
    let min_free_space = root.parsed("min_free_space")?.unwrap_or(DEFAULT_RESERVE);
    let stores = stores::read(&mut root.section("stores")?, &snapshot_dir, min_free_space)?;
    if !stores.is_empty() && cluster_name.is_none() {
        let problem =
            "is required once a store is configured: it separates the clusters that share a store";
        return Err(root.error("cluster_name", problem));
    }
    let store_names: Vec<StoreName> = stores.keys().cloned().collect();
    let local_etcd = discover();
    let (etcd, etcd_origin) = etcd::read(&root.section("etcd")?, &local_etcd)?;
    Ok(Settings {
        as_of: None,
        actor: Actor::User,
        node_name: match root.parsed("node_name")? {
            Some(name) => name,
            None => host_name().map_err(|problem| root.error("node_name", problem))?,
        },
        cluster_name,
        snapshot_dir,
        scratch_dir: root.path("scratch_dir")?.unwrap_or_else(|| state_dir.join("scratch")),
        state_dir,
        min_free_space,
        compression_threads: (root.count("compression_threads")?)
            .map_or_else(|| Ok(Threads::default()), Threads::new)
            .map_err(|problem| root.error("compression_threads", problem))?,
        etcd,
        local_etcd,
        etcd_origin,
        etcd_binary: root.path("etcd_binary")?,
        encryption: encryption::read(&mut root)?,
        metrics: metrics::read(&root.section("metrics")?)?,
        jobs: jobs::read(&mut root.section("jobs")?, &store_names)?,
        stores,
    })
}

const TOP_LEVEL_KEYS: [&str; 13] = [
    "node_name",
    "cluster_name",
    "state_dir",
    "snapshot_dir",
    "scratch_dir",
    "min_free_space",
    "compression_threads",
    "etcd_binary",
    "etcd",
    "encryption",
    "jobs",
    "stores",
    "metrics",
];

fn check_version(text: &str) -> Result<(), String> {
    match text.parse() {
        Ok(1..=VERSION) => Ok(()),
        Ok(newer) if newer > VERSION => Err(format!("the file {}", FormatError::Newer(newer))),
        _ => Err(format!("is the version of this file's format; write {VERSION}, or remove it")),
    }
}

/// Refuses an instance's file without `--instance`, which would use the plain service's state.
fn default_state_dir(config: &Path) -> Result<PathBuf, String> {
    if let Some(instance) = Instance::current() {
        return Ok(instance.state_dir());
    }
    let named = config.file_stem().and_then(|stem| stem.to_str()?.parse::<Instance>().ok());
    match named.filter(|it| it.config_path() == config && it.state_dir().exists()) {
        Some(instance) => Err(format!(
            "this file is that of etcd-snapshotd@{instance}, which has its own state; give --instance {instance} instead of --config"
        )),
        None => Ok(DEFAULT_STATE_DIR.into()),
    }
}

/// An instance's name is part of it, so that each instance has series of its own.
fn host_name() -> Result<NodeName, String> {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let name = Instance::current().map_or(host.to_string(), |it| format!("{host}-{it}"));
    name.parse()
        .map_err(|error| format!("must be set, since the host name cannot be used: {error}"))
}

#[cfg(test)]
mod tests;
