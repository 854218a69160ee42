//! The keys that a command is about.

use std::io;

use super::{Decoder, Objects};
use crate::db::Entry;
use crate::kubernetes::{Extent, LabelSelector, Root, Selection};

/// A key is in it if it meets every condition that is given.
#[derive(Clone)]
pub struct Scope {
    pub root: Root,
    pub objects: Option<Selection>,
    pub labels: Option<LabelSelector>,
    pub prefix: Vec<u8>,
    pub keys: Vec<Vec<u8>>,
}

impl Scope {
    /// As far as the key tells, so without the labels.
    pub fn has(&self, key: &[u8]) -> bool {
        key.starts_with(&self.prefix)
            && (self.keys.is_empty() || self.keys.iter().any(|own| own == key))
            && self.objects.as_ref().is_none_or(|objects| {
                self.root.parse(key).is_some_and(|object| objects.has(&object))
            })
    }

    /// Whether the value has the labels, or `None` for an object that cannot be read.
    pub fn has_labels(&self, decoder: &Decoder, key: &[u8], value: &[u8]) -> Option<bool> {
        let Some(labels) = &self.labels else { return Some(true) };
        match decoder.decode(key, value, Extent::Metadata) {
            Ok(object) => Some(labels.matches(object.metadata("labels"))),
            Err(error) => error.is_foreign().then_some(false),
        }
    }

    /// Whether the key and its value are in it. An object that cannot be read may be, so the caller
    /// must report that. It blocks.
    pub fn holds(&self, objects: &Objects, (key, entry): (&[u8], &Entry)) -> io::Result<bool> {
        Ok(self.has(key)
            && (self.labels.is_none()
                || self.has_labels(&objects.decoder, key, &objects.keyspace.value(entry)?)
                    != Some(false)))
    }

    /// Whether exactly this key or object was asked for.
    pub fn names(&self, key: &[u8]) -> bool {
        let mut wanted = self.objects.iter().flat_map(|objects| &objects.wanted);
        let is_named = |key| wanted.any(|wanted| wanted.name.is_some() && wanted.has(&key));
        self.has(key) && (!self.keys.is_empty() || self.root.parse(key).is_some_and(is_named))
    }

    /// Whether it is a list of keys, of objects or of whole namespaces.
    pub fn is_all_named(&self) -> bool {
        let are_named = |Selection { wanted, namespaces }: &Selection| {
            namespaces.len() == 1 && !wanted.is_empty() && wanted.iter().all(|it| it.name.is_some())
        };
        !self.keys.is_empty()
            || !self.whole_namespaces().is_empty()
            || self.objects.as_ref().is_some_and(are_named)
    }

    /// Whether it has the objects of this resource, at least beside those of other resources.
    pub fn has_resource(&self, plural: &str) -> bool {
        let wanted = self.objects.as_ref().map_or(&[][..], |objects| &objects.wanted);
        !self.root.is_narrowed_by(&self.prefix)
            && (wanted.is_empty() || wanted.iter().any(|it| it.resource.plural() == plural))
    }

    /// Whether the key is a lease or an event that nobody asked for.
    pub fn is_noise(&self, key: &[u8]) -> bool {
        let is_asked_for = !self.keys.is_empty()
            || self.root.is_narrowed_by(&self.prefix)
            || self.objects.as_ref().is_some_and(|objects| !objects.wanted.is_empty());
        !is_asked_for && self.root.parse(key).is_some_and(|key| key.is_routine())
    }

    /// The objects whose selection also selects the key: its definition, and its Namespace unless
    /// that only happens to have the prefix.
    pub fn containers_of(&self, key: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let namespace = self.root.namespace_of(key).filter(|_| self.objects.is_some());
        namespace.into_iter().chain(self.root.definition_of(key)).filter(|key| self.has(key))
    }

    /// Whether it has the key, or one of [`Self::containers_of`] it.
    pub fn reaches(&self, key: &[u8]) -> bool {
        self.has(key) || self.containers_of(key).next().is_some()
    }

    /// Whether `key` is of a Namespace that `-n` names.
    pub fn names_namespace(&self, key: &[u8]) -> bool {
        let mut names = self.objects.iter().flat_map(|objects| &objects.namespaces);
        names.any(|name| self.root.namespace_key(&name.to_string()) == key)
    }

    /// The keys of the Namespaces that are selected with all that is in them.
    pub fn whole_namespaces(&self) -> Vec<Vec<u8>> {
        let whole = self.objects.iter().filter(|objects| objects.wanted.is_empty());
        let names = whole.flat_map(|objects| &objects.namespaces);
        names.map(|name| self.root.namespace_key(&name.to_string())).collect()
    }
}
