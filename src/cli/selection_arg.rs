//! The arguments that pick Kubernetes objects, as kubectl takes them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tracing::warn;

use super::exit::Usage;
use crate::kubernetes::{LabelSelector, NamespaceName, Resources, Root, Selection, Wanted};
use crate::restore::inspect::Objects;
use crate::sys::text;

const DEFAULT_ROOT: &str = "/registry";
const OBJECTS: &str = "Kubernetes objects";
/// What kubectl means by `all`, among the built-in kinds.
const ALL: &str =
    "pods,rc,services,daemonsets,deployments,replicasets,statefulsets,hpa,cronjobs,jobs";

#[derive(Clone, clap::Args)]
pub struct SelectionArg {
    /// Such as "deploy/web", "cm,secrets" or "pod web-1 web-2"
    #[arg(value_name = "KIND[/NAME]")]
    pub objects: Vec<String>,
    /// Only this namespace; may be repeated
    #[arg(long, short, help_heading = OBJECTS)]
    pub namespace: Vec<NamespaceName>,
    /// Every namespace
    #[arg(long, short = 'A', conflicts_with = "namespace", help_heading = OBJECTS)]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as app=web
    #[arg(long, short = 'l', help_heading = OBJECTS)]
    pub selector: Option<LabelSelector>,
    /// The API server's own --etcd-prefix
    #[arg(long, default_value = DEFAULT_ROOT, value_name = "PREFIX", help_heading = OBJECTS)]
    pub etcd_prefix: Root,
    /// The API server's keys for encryption at rest, unless the snapshot includes them
    #[arg(long, value_name = "FILE", help_heading = OBJECTS)]
    pub encryption_config: Option<PathBuf>,
}

impl SelectionArg {
    /// Whether it leaves out the keys that are no objects.
    pub fn is_given(&self) -> bool {
        !self.objects.is_empty()
            || !self.namespace.is_empty()
            || self.all_namespaces
            || self.selector.is_some()
    }

    /// Each kind as it was typed, with any name.
    pub fn kinds(&self) -> Result<Vec<(&str, Option<&str>)>, Usage> {
        let Some((first, names)) = self.objects.split_first() else { return Ok(Vec::new()) };
        if self.objects.iter().any(|word| word.contains('/')) {
            let pairs = self.objects.iter().map(|word| {
                word.split_once('/')
                    .filter(|(kind, _)| !kind.is_empty())
                    .map(|(kind, name)| (kind, Some(name)))
            });
            let advice = "write each object as KIND/NAME, or one KIND and then the names";
            return pairs.collect::<Option<_>>().ok_or_else(|| Usage(advice.to_owned()));
        }
        let mut names: Vec<_> = names.iter().map(|name| Some(name.as_str())).collect();
        names.resize(names.len().max(1), None);
        let kinds =
            first.split(',').flat_map(|kind| if kind == "all" { ALL } else { kind }.split(','));
        Ok(kinds.flat_map(|kind| names.iter().map(move |name| (kind, *name))).collect())
    }

    /// A built-in kind wins, as in kubectl. Any other is looked for in `points`. It blocks.
    pub fn resolve(&self, points: &[&Objects]) -> anyhow::Result<Selection> {
        let (kinds, built_in, mut all) =
            (self.kinds()?, Resources::built_in(), Resources::built_in());
        if self.has_custom_kinds()? {
            points.iter().try_for_each(|point| point.add_resources(&self.etcd_prefix, &mut all))?;
        }
        let wanted = |(kind, name): (&str, Option<&str>)| {
            let resource = built_in.find(kind).or_else(|_| all.find(kind)).map_err(Usage)?;
            Ok(Wanted { resource, name: name.map(str::to_owned) })
        };
        let wanted = kinds.into_iter().map(wanted).collect::<Result<_, Usage>>()?;
        Ok(Selection { wanted, namespaces: self.namespace.clone() })
    }

    /// Whether a kind is not built in, so that only a backup can say what it means.
    pub fn has_custom_kinds(&self) -> Result<bool, Usage> {
        let built_in = Resources::built_in();
        Ok(self.kinds()?.iter().any(|(kind, _)| built_in.find(kind).is_err()))
    }

    /// As kubectl does, unless there is -n or -A.
    pub fn use_the_default_namespace(&mut self) {
        if self.namespace.is_empty() && !self.all_namespaces {
            self.namespace.push(NamespaceName::default());
        }
    }

    /// The same selection as arguments, with -A unless it has a namespace.
    pub fn words(&self) -> Vec<String> {
        let mut words = self.objects.clone();
        words.extend(self.namespace.iter().flat_map(|name| ["-n".to_owned(), name.to_string()]));
        words.extend((self.is_given() && self.namespace.is_empty()).then(|| "-A".to_owned()));
        words.extend(self.selector.iter().map(|labels| format!("--selector={labels}")));
        words
    }

    /// The arguments that say where the objects are, and how to decrypt them.
    pub fn decoding_words(&self) -> impl Iterator<Item = String> {
        let root = Some(&self.etcd_prefix).filter(|root| **root != Root::from(DEFAULT_ROOT));
        let file = self.encryption_config.as_deref().map(text::absolute_path);
        let root = root.map(|root| format!("--etcd-prefix={root}"));
        root.into_iter().chain(file.map(|file| format!("--encryption-config={file}")))
    }
}

/// Warns once of each kind and field that is newer than this program.
pub fn warn_of(unknown: &BTreeSet<String>) {
    for what in unknown {
        warn!(
            "this version does not know {}, so it is shown undecoded, as unknownField and a number; upgrade etcd-snapshotd to see it",
            text::escaped(what.as_bytes())
        );
    }
}
