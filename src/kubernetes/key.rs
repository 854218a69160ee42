//! Where objects lie in etcd: `/registry/[GROUP/]RESOURCE/[NAMESPACE/]NAME`.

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

/// The API server's `--etcd-prefix`, between slashes.
#[derive(Debug, Clone)]
pub struct Root(String);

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
}

impl ObjectKey<'_> {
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

/// One Kubernetes namespace, and where its objects lie in etcd.
#[derive(Debug, Clone)]
pub struct Namespace {
    root: Root,
    pub name: String,
}

impl Namespace {
    pub fn new(NamespaceName(name): NamespaceName, root: Root) -> Self {
        Self { root, name }
    }

    /// The key of the Namespace object itself.
    pub fn key(&self) -> Vec<u8> {
        format!("{}namespaces/{}", self.root.0, self.name).into_bytes()
    }

    /// True if `key` is that of the namespace, or of an object in it.
    pub fn holds(&self, key: &[u8]) -> bool {
        self.root.parse(key).is_some_and(|key| key.belongs_to(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_holds_its_own_objects_and_no_others() {
        let holds = |name: &str, path: &str| {
            Namespace::new(name.parse().unwrap(), "registry/".into())
                .holds(format!("/registry/{path}").as_bytes())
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
