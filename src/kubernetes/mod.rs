//! How the API server lays objects out in etcd.

pub mod encryption;

use std::collections::BTreeMap;
use std::str::FromStr;

use prost::Message;

#[derive(Debug, Clone)]
pub struct NamespaceName(String);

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
    /// The API server's `--etcd-prefix`, between slashes.
    root: String,
    pub name: String,
}

impl Namespace {
    pub fn new(NamespaceName(name): NamespaceName, etcd_prefix: &str) -> Self {
        let parts = etcd_prefix.split('/').filter(|part| !part.is_empty());
        Self { root: parts.fold("/".to_owned(), |root, part| root + part + "/"), name }
    }

    /// The key of the Namespace object itself.
    pub fn key(&self) -> Vec<u8> {
        format!("{}namespaces/{}", self.root, self.name).into_bytes()
    }

    /// True if `key` is that of the namespace, or of an object in it.
    pub fn holds(&self, key: &[u8]) -> bool {
        let Some(path) = key.strip_prefix(self.root.as_bytes()) else { return false };
        // Only an API group has a dot. Its cluster-wide objects have three parts, like a Pod.
        let is_group = |part: &[u8]| part.contains(&b'.');
        let namespace = match path.split(|byte| *byte == b'/').collect::<Vec<_>>()[..] {
            [b"namespaces", name] | [b"services", _, name, _] => name,
            [group, _, name, _] if is_group(group) => name,
            [resource, name, _] if !is_group(resource) && resource != b"services" => name,
            _ => return false,
        };
        namespace == self.name.as_bytes()
    }
}

/// Whether an object is being deleted. `None` if it cannot be read, as when it is encrypted at rest.
pub fn is_terminating(value: &[u8]) -> Option<bool> {
    let Some(envelope) = value.strip_prefix(b"k8s\0") else {
        let object: serde_json::Value = serde_json::from_slice(value).ok()?;
        return Some(!object["metadata"]["deletionTimestamp"].is_null());
    };
    Some(Envelope::decode(envelope).ok()?.object?.metadata?.deletion_timestamp.is_some())
}

/// One text of a `ConfigMap`. `None` also if it cannot be read, as when it is encrypted at rest.
pub fn config_map_field(value: &[u8], field: &str) -> Option<String> {
    #[derive(Message)]
    struct Envelope {
        #[prost(message, optional, tag = "2")]
        object: Option<ConfigMap>,
    }
    #[derive(Message)]
    struct ConfigMap {
        #[prost(btree_map = "string, string", tag = "2")]
        data: BTreeMap<String, String>,
    }
    let Some(envelope) = value.strip_prefix(b"k8s\0") else {
        let object: serde_json::Value = serde_json::from_slice(value).ok()?;
        return object["data"][field].as_str().map(str::to_owned);
    };
    Envelope::decode(envelope).ok()?.object?.data.remove(field)
}

#[derive(Message)]
struct Envelope {
    #[prost(message, optional, tag = "2")]
    object: Option<Object>,
}

#[derive(Message)]
struct Object {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(bytes = "vec", optional, tag = "9")]
    deletion_timestamp: Option<Vec<u8>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_holds_its_own_objects_and_no_others() {
        let holds = |name: &str, path: &str| {
            Namespace::new(name.parse().unwrap(), "registry/")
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
        ] {
            assert!(!holds("shop", path), "{path}");
        }
        assert!(!holds("specs", "services/specs/shop/a"));
    }
}
