//! Finds the resource that a kind means, in any of kubectl's spellings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Object, ObjectKey, schema};
use crate::sys::PROGRAM;

const SHORT_NAMES: [(&str, &str); 27] = [
    ("cj", "cronjobs"),
    ("cm", "configmaps"),
    ("crd", "customresourcedefinitions"),
    ("crds", "customresourcedefinitions"),
    ("csr", "certificatesigningrequests"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("ep", "endpoints"),
    ("ev", "events"),
    ("hpa", "horizontalpodautoscalers"),
    ("ing", "ingresses"),
    ("limits", "limitranges"),
    ("netpol", "networkpolicies"),
    ("no", "nodes"),
    ("ns", "namespaces"),
    ("pc", "priorityclasses"),
    ("pdb", "poddisruptionbudgets"),
    ("po", "pods"),
    ("pv", "persistentvolumes"),
    ("pvc", "persistentvolumeclaims"),
    ("quota", "resourcequotas"),
    ("rc", "replicationcontrollers"),
    ("rs", "replicasets"),
    ("sa", "serviceaccounts"),
    ("sc", "storageclasses"),
    ("sts", "statefulsets"),
    ("svc", "services"),
];
/// The built-in kinds that are stored like custom resources.
const GROUPED: [(&str, &str); 2] = [
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
];

/// A kind of object, as its keys name it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    group: Option<String>,
    plural: String,
}

impl Resource {
    pub fn of(key: &ObjectKey<'_>) -> Self {
        Self { group: key.group.map(str::to_owned), plural: key.resource.to_owned() }
    }

    pub fn definitions() -> Self {
        Self { group: Some(GROUPED[0].0.to_owned()), plural: plural_of(GROUPED[0].1) }
    }

    pub fn plural(&self) -> &str {
        &self.plural
    }

    pub fn has(&self, key: &ObjectKey<'_>) -> bool {
        (self.group.as_deref(), self.plural.as_str()) == (key.group, key.resource)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        self.group.as_ref().map_or(Ok(()), |group| write!(f, ".{group}"))
    }
}

/// The resources that a kind may mean, and their names.
#[derive(Default)]
pub struct Resources(BTreeMap<Resource, Names>);

#[derive(Default)]
struct Names {
    /// Beside the plural, and whatever that is the plural of.
    others: BTreeSet<String>,
    /// The API groups that serve it.
    groups: BTreeSet<String>,
}

pub(super) fn plural_of(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o']) => format!("{stem}ies"),
        _ if kind.ends_with("ss") => kind + "es",
        _ if kind.ends_with('s') => kind,
        _ => kind + "s",
    }
}

impl Resources {
    pub fn built_in() -> Self {
        let mut all = Self::default();
        let plain = schema::kinds().map(|(group, kind)| (None, group, kind));
        let grouped = GROUPED.map(|(group, kind)| (Some(group.to_owned()), group, kind));
        for (in_key, group, kind) in plain.chain(grouped) {
            let plural = plural_of(kind);
            let short = SHORT_NAMES.iter().filter(|(_, long)| *long == plural);
            let short: Vec<_> = short.map(|(short, _)| (*short).to_owned()).collect();
            let names = all.add(Resource { group: in_key, plural });
            names.groups.insert(group.to_owned());
            names.others.extend(short);
        }
        all
    }

    fn add(&mut self, resource: Resource) -> &mut Names {
        let groups = resource.group.iter().cloned().collect();
        self.0.entry(resource).or_insert(Names { others: BTreeSet::new(), groups })
    }

    /// Adds one that has keys, since its definition may be gone, or its kind newer than the table.
    pub fn add_stored(&mut self, resource: Resource) {
        self.add(resource);
    }

    /// Adds what a `CustomResourceDefinition` defines.
    pub fn add_definition(&mut self, definition: &Object) {
        let (group, names) =
            (&definition.value()["spec"]["group"], &definition.value()["spec"]["names"]);
        let Some((group, plural)) = group.as_str().zip(names["plural"].as_str()) else { return };
        let others = names["shortNames"].as_array().into_iter().flatten();
        let others =
            others.chain([&names["singular"], &names["kind"]]).filter_map(|it| it.as_str());
        let resource = Resource { group: Some(group.to_owned()), plural: plural.to_owned() };
        self.add(resource).others.extend(others.map(str::to_lowercase));
    }

    /// Reads `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`. The error says what to write instead.
    pub fn find(&self, kind: &str) -> Result<Resource, String> {
        let kind = kind.to_lowercase();
        let (name, group) = kind.split_once('.').unwrap_or((&kind, ""));
        let without_version = group.split_once('.').filter(|(version, _)| is_version(version));
        let group = without_version.map_or(group, |(_, group)| group);
        let is_meant = |(resource, names): &(&Resource, &Names)| {
            let plural = &resource.plural;
            (plural == name || *plural == plural_of(name) || names.others.contains(name))
                && (group.is_empty() || names.groups.contains(group))
        };
        match self.0.iter().filter(is_meant).map(|(it, _)| it).collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            [] => {
                let distance = |it: &&Resource| strsim::levenshtein(&it.plural, &plural_of(name));
                let near =
                    self.0.keys().min_by_key(distance).filter(|it| distance(it) <= name.len() / 4);
                let advice = near.map_or(
                    format!(
                        "`{PROGRAM} keys latest --prefix /registry/ --depth 2` shows what there is"
                    ),
                    |near| format!("did you mean {near}?"),
                );
                Err(format!("the backup has no kind {kind:?}; {advice}"))
            }
            ref several => {
                let names: Vec<_> = several.iter().map(ToString::to_string).collect();
                Err(format!("{kind:?} is ambiguous; write {}", names.join(" or ")))
            }
        }
    }
}

fn is_version(text: &str) -> bool {
    text.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::{Extent, Root};

    #[test]
    fn built_in_kinds_are_found_as_kubectl_spells_them() {
        let (all, root) = (Resources::built_in(), Root::from("/registry"));
        for (kinds, path) in [
            ("deploy Deployment deployments.apps deployment.v1.apps", "deployments/a/b"),
            ("no node nodes", "minions/a"),
            ("ing ingress ingresses.networking.k8s.io", "ingress/a/b"),
            ("ep Endpoints", "services/endpoints/a/b"),
            ("netpol networkpolicy", "networkpolicies/a/b"),
            ("crd CustomResourceDefinition", "apiextensions.k8s.io/customresourcedefinitions/a.b"),
        ] {
            let key = format!("/registry/{path}");
            let key = root.parse(key.as_bytes()).unwrap();
            assert!(kinds.split(' ').all(|kind| all.find(kind).unwrap().has(&key)), "{kinds}");
        }
        assert!(SHORT_NAMES.iter().all(|(short, long)| all.find(short).unwrap().plural == *long));
        assert!(all.find("services.serving.knative.dev").is_err());
        assert!(all.find("configmpa").unwrap_err().contains("did you mean configmaps?"));
    }

    #[test]
    fn a_name_that_two_definitions_share_needs_its_group() {
        let mut all = Resources::default();
        for group in ["a.io", "b.io"] {
            let names =
                serde_json::json!({"plural": "mice", "kind": "Mouse", "shortNames": [&group[..1]]});
            let json = serde_json::json!({"spec": {"group": group, "names": names}}).to_string();
            all.add_definition(&Object::decode(json.as_bytes(), Extent::Whole).unwrap());
        }
        assert!(all.find("mouse").unwrap_err().contains("mice.a.io or mice.b.io"));
        for kind in ["b", "Mouse.b.io", "mice.v1alpha1.b.io"] {
            assert_eq!(all.find(kind).unwrap().to_string(), "mice.b.io");
        }
    }
}
