//! SELECTION: Kubernetes objects, a prefix, or exact keys.

use std::ffi::OsString;
use std::sync::Arc;

use super::selection_arg::SelectionArg;
use crate::db::KeyFilter;
use crate::restore::inspect::{Objects, Scope};

#[derive(Clone, clap::Args)]
pub struct ScopeArg {
    #[command(flatten)]
    pub selection: SelectionArg,
    /// Only keys that begin with this
    #[arg(long)]
    prefix: Option<OsString>,
    /// Only this key; may be repeated
    #[arg(long, conflicts_with = "prefix")]
    key: Vec<OsString>,
}

impl From<SelectionArg> for ScopeArg {
    fn from(selection: SelectionArg) -> Self {
        Self { selection, prefix: None, key: Vec::new() }
    }
}

impl ScopeArg {
    /// A kind that is not built in is looked for in `points`. It blocks.
    pub fn resolve(&self, points: &[&Objects]) -> anyhow::Result<Scope> {
        let selection = &self.selection;
        Ok(Scope {
            root: selection.etcd_prefix.clone(),
            objects: selection.is_given().then(|| selection.resolve(points)).transpose()?,
            labels: selection.selector.clone(),
            prefix: self.prefix.clone().unwrap_or_default().into_encoded_bytes(),
            keys: self.key.iter().cloned().map(OsString::into_encoded_bytes).collect(),
        })
    }

    /// The keys of the Namespaces, definitions and volumes.
    pub fn dependencies(&self) -> KeyFilter {
        let root = self.selection.etcd_prefix.clone();
        Arc::new(move |key| root.is_dependency(key))
    }

    /// The same selection as arguments, if any was given.
    pub fn words(&self) -> Vec<String> {
        let flag = |name: &str, value: &OsString| format!("--{name}={}", value.display());
        let mut words = self.selection.words();
        words.extend(self.prefix.iter().map(|prefix| flag("prefix", prefix)));
        words.extend(self.key.iter().map(|key| flag("key", key)));
        words
    }
}
