//! Which of the API server's keys for encryption at rest a database needs.

use std::collections::{BTreeSet, HashMap};
use std::io;

use crate::db::Keyspace;
use crate::sys::{text, yaml};

/// The providers and keys that live values are encrypted with, each as `provider:name`.
pub fn keys_in_use(keyspace: &Keyspace) -> io::Result<BTreeSet<String>> {
    let mut by_object = HashMap::new();
    keyspace.changes(|_, change| match key_of(&change.value) {
        Some(key) => drop(by_object.insert(change.key, key)),
        None => drop(by_object.remove(&change.key)),
    })?;
    Ok(by_object.into_values().collect())
}

/// A value begins `k8s:enc:<provider>:<version>:<name>:`.
fn key_of(value: &[u8]) -> Option<String> {
    let mut parts = value.strip_prefix(b"k8s:enc:")?.split(|byte| *byte == b':');
    let (provider, name) = (parts.next()?, parts.nth(1)?);
    Some(format!("{}:{}", text::escaped(provider), text::escaped(name)))
}

/// The first of the `needed` keys that an `EncryptionConfiguration` lacks.
pub fn missing_key<'a>(needed: &'a BTreeSet<String>, configuration: &str) -> Option<&'a String> {
    let document = yaml::parse(configuration).unwrap_or(yaml_rust2::Yaml::Null);
    let resources = document["resources"].as_vec().into_iter().flatten();
    let providers = resources.filter_map(|resource| resource["providers"].as_vec()).flatten();
    let mut known = BTreeSet::new();
    for (kind, provider) in providers.filter_map(|provider| provider.as_hash()).flatten() {
        // A KMS plugin has a name of its own, and the others a list of keys.
        let keys = provider["keys"].as_vec().into_iter().flatten().chain([provider]);
        let names = keys.filter_map(|key| Some((kind.as_str()?, key["name"].as_str()?)));
        known
            .extend(names.filter_map(|(kind, name)| {
                key_of(format!("k8s:enc:{kind}:v1:{name}:").as_bytes())
            }));
    }
    needed.iter().find(|key| !known.contains(*key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_only_under_its_own_provider() {
        let file = "resources:\n- providers:\n  - aescbc: {keys: [{name: one}, {name: two}]}\n  - kms: {name: vault}\n  - identity: {}";
        let lacks = |value: &str| {
            missing_key(&key_of(value.as_bytes()).into_iter().collect(), file).cloned()
        };
        for value in ["k8s:enc:aescbc:v1:two:x:y", "k8s:enc:kms:v2:vault:x", "k8s\0plain"] {
            assert_eq!(lacks(value), None);
        }
        assert_eq!(lacks("k8s:enc:aesgcm:v1:one:x").as_deref(), Some("aesgcm:one"));
    }
}
