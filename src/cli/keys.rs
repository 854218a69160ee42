//! `keys`

use std::ffi::OsString;
use std::num::NonZeroUsize;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::exit::Exit;
use super::keyspace_arg::{KeyspaceArg, shown_value};
use super::output::{Cell, Layout, Output, cell, table};
use super::session::Session;
use super::target_arg::TargetArg;
use crate::db::{Entries, Entry, Keyspace};
use crate::restore::inspect::sums;
use crate::sys::text;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    view: KeyspaceArg,
    #[command(flatten)]
    target: TargetArg,
    /// Only keys that begin with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: OsString,
    /// Sum up by the first N slash-separated parts after the prefix, largest first
    #[arg(long, value_name = "N", conflicts_with = "values")]
    depth: Option<NonZeroUsize>,
    /// Show the values too, which may be secrets
    #[arg(long)]
    values: bool,
}

/// A live key, apart from its name.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    pub size: u64,
    create_revision: u64,
    pub mod_revision: u64,
    version: u64,
    /// In hexadecimal, as etcdctl takes it.
    lease: Option<String>,
    pub value: Option<String>,
}

impl Shown {
    /// With its value only if there are `values` to read it from.
    pub fn new(entry: &Entry, values: Option<&Keyspace>, output: Output) -> std::io::Result<Self> {
        let &Entry { size, create_revision, mod_revision, version, lease, .. } = entry;
        let value = values.map(|keyspace| keyspace.value(entry)).transpose()?;
        Ok(Self {
            size,
            create_revision,
            mod_revision,
            version,
            lease: (lease != 0).then(|| format!("{lease:x}")),
            value: value.map(|value| shown_value(&value, output)),
        })
    }
}

#[derive(Serialize)]
struct Key {
    key: String,
    #[serde(flatten)]
    shown: Shown,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sum {
    prefix: String,
    keys: u64,
    size: u64,
    old_versions: u64,
    old_size: u64,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let prefix = args.prefix.as_encoded_bytes();
    let opened = args.view.open(args.target.target()?, session).await?;
    let revision = opened.revision;
    // A replay does not know which old versions etcd had compacted by then.
    let is_replayed = opened.resolved.after_base.as_ref().is_some_and(|it| it.log_reader.is_some());
    let (keyspace, entries) = opened.entries(prefix).await?;
    match args.depth {
        Some(depth) => {
            let history = (!is_replayed).then_some((&keyspace, revision));
            print_sums(sums::by_prefix(&entries, history, (prefix, depth.get()))?, session.output)?;
        }
        None => print_keys(&entries, args.values.then_some(&keyspace), session.output)?,
    }
    let size = text::bytes(entries.values().map(|entry| entry.size).sum());
    tracing::info!("{} keys with {size} of values at revision {revision}", entries.len());
    Ok(Exit::Done)
}

fn print_keys(entries: &Entries, values: Option<&Keyspace>, output: Output) -> anyhow::Result<()> {
    let key = |(key, entry): (&Vec<u8>, _)| {
        Ok(Key { key: text::escaped(key), shown: Shown::new(entry, values, output)? })
    };
    let keys = entries.iter().map(key).collect::<std::io::Result<Vec<_>>>()?;
    let row = |Key { key, shown }: &Key| {
        let Shown { size, mod_revision, lease, value, .. } = shown;
        [
            Cell::from(key),
            size.into(),
            mod_revision.into(),
            cell(lease.as_ref()).into(),
            cell(value.as_ref()).into(),
        ]
    };
    let header =
        [Some("KEY"), Some("BYTES"), Some("REVISION"), Some("LEASE"), values.and(Some("VALUE"))];
    output.print(&keys, || Layout::WIDE.table(header, keys.iter().map(row)))
}

fn print_sums(sums: Vec<(Vec<u8>, sums::Sum)>, output: Output) -> anyhow::Result<()> {
    let sum = |(prefix, sums::Sum { keys, size, old_versions, old_size }): (Vec<u8>, _)| Sum {
        prefix: text::escaped(&prefix),
        keys,
        size,
        old_versions,
        old_size,
    };
    let sums: Vec<_> = sums.into_iter().map(sum).collect();
    let row = |sum: &Sum| {
        let [size, old_size] = [sum.size, sum.old_size].map(text::bytes);
        [sum.prefix.clone(), sum.keys.to_string(), size, sum.old_versions.to_string(), old_size]
    };
    let header = ["PREFIX", "KEYS", "SIZE", "OLD VERSIONS", "OLD SIZE"];
    output.print(&sums, || table(header, sums.iter().map(row)))
}
