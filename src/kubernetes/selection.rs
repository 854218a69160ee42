//! Which objects a command is about.

use super::{NamespaceName, ObjectKey, Resource};

/// The objects of one resource, or those of them that have one name.
#[derive(Debug, Clone)]
pub struct Wanted {
    pub resource: Resource,
    pub name: Option<String>,
}

/// Objects, as far as their keys tell. An empty list allows all.
#[derive(Debug, Clone)]
pub struct Selection {
    pub wanted: Vec<Wanted>,
    pub namespaces: Vec<NamespaceName>,
}

impl Wanted {
    pub fn has(&self, key: &ObjectKey<'_>) -> bool {
        self.resource.has(key) && self.name.as_ref().is_none_or(|name| name == key.name)
    }
}

impl Selection {
    /// As in kubectl, a namespace does not narrow a cluster-wide kind that is asked for.
    pub fn has(&self, key: &ObjectKey<'_>) -> bool {
        let is_asked_for = self.wanted.iter().any(|wanted| wanted.has(key));
        let is_in_scope = self.namespaces.is_empty()
            || self.namespaces.iter().any(|name| key.belongs_to(&name.0))
            || (is_asked_for && key.namespace.is_none());
        is_in_scope && (is_asked_for || self.wanted.is_empty())
    }
}
