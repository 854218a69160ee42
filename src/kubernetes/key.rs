//! Where objects lie in etcd: `/registry/[GROUP/]RESOURCE/[NAMESPACE/]NAME`.

use std::fmt;
use std::str::FromStr;

/// The built-in resources whose folder is not their name.
const FOLDERS: [(&str, &str); 6] = [
    ("controllers", "replicationcontrollers"),
    ("ingress", "ingresses"),
    ("minions", "nodes"),
    ("podsecuritypolicy", "podsecuritypolicies"),
    ("services/endpoints", "endpoints"),
    ("services/specs", "services"),
];

const NAMESPACES: &str = "namespaces/";
const DEFINITIONS: &str = "apiextensions.k8s.io/customresourcedefinitions/";
const VOLUMES: &str = "persistentvolumes/";

/// The API server's `--etcd-prefix`, between slashes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Root(String);

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&str> for Root {
    fn from(prefix: &str) -> Self {
        let parts = prefix.split('/').filter(|part| !part.is_empty());
        Self(parts.fold("/".to_owned(), |root, part| root + part + "/"))
    }
}

/// What a key says about its object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ObjectKey<'a> {
    /// Most built-in resources have none in their keys.
    pub group: Option<&'a str>,
    /// In the plural, as in the API's paths.
    pub resource: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl Root {
    /// `None` unless `key` is shaped like an object's.
    pub fn parse<'a>(&self, key: &'a [u8]) -> Option<ObjectKey<'a>> {
        let path = str::from_utf8(key).ok()?.strip_prefix(&self.0)?;
        let renamed = FOLDERS.iter().find_map(|(folder, resource)| {
            Some((*resource, path.strip_prefix(folder)?.strip_prefix('/')?))
        });
        let (first, rest) = renamed.or_else(|| path.split_once('/'))?;
        // Only an API group has a dot.
        let group = Some(first).filter(|first| first.contains('.'));
        let (resource, rest) = if group.is_some() { rest.split_once('/')? } else { (first, rest) };
        let (namespace, name) =
            rest.split_once('/').map_or((None, rest), |(namespace, name)| (Some(namespace), name));
        (!name.contains('/')).then_some(ObjectKey { group, resource, namespace, name })
    }

    /// Whether `prefix` goes beyond the root, and so picks among the kinds.
    pub fn is_narrowed_by(&self, prefix: &[u8]) -> bool {
        prefix.len() > self.0.len()
    }

    fn key(&self, folder: &str, name: &str) -> Vec<u8> {
        format!("{}{folder}{name}", self.0).into_bytes()
    }

    pub fn namespace_key(&self, name: &str) -> Vec<u8> {
        self.key(NAMESPACES, name)
    }

    pub fn volume_key(&self, name: &str) -> Vec<u8> {
        self.key(VOLUMES, name)
    }

    /// The key of the Namespace that the object lies in.
    pub fn namespace_of(&self, key: &[u8]) -> Option<Vec<u8>> {
        Some(self.namespace_key(self.parse(key)?.namespace?))
    }

    /// The key that the object's `CustomResourceDefinition` has, if there is one.
    pub fn definition_of(&self, key: &[u8]) -> Option<Vec<u8>> {
        let ObjectKey { group, resource, .. } = self.parse(key)?;
        Some(self.key(DEFINITIONS, &format!("{resource}.{}", group?)))
    }

    /// The keys of the objects whose deletion deletes this one: its Namespace and its definition.
    pub fn containers_of(&self, key: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
        self.namespace_of(key).into_iter().chain(self.definition_of(key))
    }

    fn is_in(&self, folder: &str, key: &[u8]) -> bool {
        key.strip_prefix(self.0.as_bytes()).is_some_and(|path| path.starts_with(folder.as_bytes()))
    }

    /// Whether it is a Namespace or a definition.
    pub fn is_container(&self, key: &[u8]) -> bool {
        self.is_in(NAMESPACES, key) || self.is_in(DEFINITIONS, key)
    }

    /// Whether it is of a kind that other objects need: one of those, or a volume.
    pub fn is_dependency(&self, key: &[u8]) -> bool {
        self.is_container(key) || self.is_in(VOLUMES, key)
    }
}

impl ObjectKey<'_> {
    /// Whether it is of this built-in resource.
    pub fn is(&self, resource: &str) -> bool {
        self.group.is_none() && self.resource == resource
    }

    /// Whether it is a lease or an event, which a healthy cluster writes all the time.
    pub fn is_routine(&self) -> bool {
        ["events", "leases", "masterleases", "peerserverleases"].iter().any(|it| self.is(it))
    }

    /// Whether it lies in the namespace `name`, or is that Namespace itself.
    pub(super) fn belongs_to(&self, name: &str) -> bool {
        let is_namespace =
            (self.group, self.resource, self.namespace) == (None, "namespaces", None);
        self.namespace.or(is_namespace.then_some(self.name)) == Some(name)
    }
}

#[derive(Debug, Clone)]
pub struct NamespaceName(pub(super) String);

impl Default for NamespaceName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl FromStr for NamespaceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        (!text.is_empty() && text.chars().all(is_allowed))
            .then(|| Self(text.to_owned()))
            .ok_or("a namespace's name has only small letters, digits and '-'")
    }
}

impl fmt::Display for NamespaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_holds_its_own_objects_and_no_others() {
        let holds = |name: &str, path: &str| {
            let key = format!("/registry/{path}");
            Root::from("registry/").parse(key.as_bytes()).is_some_and(|key| key.belongs_to(name))
        };
        for path in
            ["namespaces/shop", "pods/shop/a", "services/specs/shop/a", "example.com/carts/shop/a"]
        {
            assert!(holds("shop", path), "{path}");
            assert!(!holds("sho", path) && !holds("shop2", path), "{path}");
        }
        for path in [
            "clusterroles/shop",
            "pods/other/shop",
            "example.com/shop/a",
            "example.com/shop/other/a",
            "example.com/namespaces/shop",
        ] {
            assert!(!holds("shop", path), "{path}");
        }
        assert!(!holds("specs", "services/specs/shop/a"));
    }
}
