//! One stored object, in any of the API server's encodings.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde_json::{Map, Value};

use super::{cbor, protobuf, served};

/// The annotation in which `kubectl apply` keeps a second copy of the object.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The fields of a Secret that hold nothing secret.
const PUBLIC: [&str; 5] = ["apiVersion", "kind", "metadata", "type", "immutable"];

/// An object as JSON, as the API server would serve it in the version that it is stored in.
#[derive(Clone)]
pub struct Object {
    /// It is a JSON object.
    value: Value,
    /// The kinds and fields in it that are newer than this program.
    pub unknown: BTreeSet<String>,
}

/// How much of an object is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Its `apiVersion`, `kind` and `metadata`, which are quicker to decode.
    Metadata,
    Whole,
}

/// Why a value is no object. It never quotes the value, which may be secret.
#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    #[error("it is not a Kubernetes object in protobuf, JSON or CBOR")]
    Foreign,
    #[error("its protobuf is malformed")]
    Protobuf,
    #[error("its CBOR is malformed, or nested too deeply")]
    Cbor,
    #[error("its JSON cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it has more fields than any real object")]
    TooLarge,
}

impl Object {
    /// The value must not be encrypted.
    pub fn decode(value: &[u8], extent: Extent) -> Result<Self, Undecodable> {
        let (mut value, unknown) = if let Some(envelope) = value.strip_prefix(protobuf::MAGIC) {
            protobuf::decode(envelope, extent)?
        } else if let Some(item) = value.strip_prefix(cbor::MAGIC) {
            (cbor::decode(item).ok_or(Undecodable::Cbor)?, BTreeSet::new())
        } else if value.starts_with(b"{") {
            (serde_json::from_slice(value)?, BTreeSet::new())
        } else {
            return Err(Undecodable::Foreign);
        };
        if !value.is_object() {
            return Err(Undecodable::Foreign);
        }
        served::convert(&mut value);
        Ok(Self { value, unknown })
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// A field of its metadata, or null.
    pub fn metadata(&self, field: &str) -> &Value {
        &self.value["metadata"][field]
    }

    fn metadata_mut(&mut self) -> Option<&mut Map<String, Value>> {
        self.value.get_mut("metadata")?.as_object_mut()
    }

    /// Whether it says what it is, as all that an API server has written does.
    pub fn has_a_kind(&self) -> bool {
        self.value["apiVersion"].is_string() && self.value["kind"].is_string()
    }

    pub(super) fn is_core(&self, kind: &str) -> bool {
        self.value["apiVersion"] == "v1" && self.value["kind"] == kind
    }

    /// The manager whose entry in `managedFields` is the newest, and so most likely wrote it last.
    pub fn last_manager(&self) -> Option<&str> {
        let entries = self.metadata("managedFields").as_array()?.iter();
        entries.max_by_key(|entry| entry["time"].as_str())?["manager"].as_str()
    }

    /// Whether it differs from `other` only in its metadata and status, which controllers write.
    pub fn has_the_content_of(&self, other: &Self) -> bool {
        let names = [self, other].into_iter().filter_map(|it| it.value.as_object());
        let mut names = names.flat_map(Map::keys).filter(|it| *it != "metadata" && *it != "status");
        names.all(|name| self.value[name] == other.value[name])
    }

    /// Whether it is being deleted.
    pub fn is_terminating(&self) -> bool {
        !self.metadata("deletionTimestamp").is_null()
    }

    /// As `kubectl get -o name` has it, such as `deployment.apps/web`.
    pub fn name(&self) -> String {
        let [api_version, kind, name] =
            [&self.value["apiVersion"], &self.value["kind"], self.metadata("name")]
                .map(|text| text.as_str().unwrap_or_default());
        match api_version.split_once('/') {
            Some((group, _)) => format!("{}.{group}/{name}", kind.to_lowercase()),
            None => format!("{}/{name}", kind.to_lowercase()),
        }
    }

    /// The API server does not store `resourceVersion`, which is the key's last revision.
    pub fn set_revision(&mut self, revision: u64) {
        if let Some(metadata) = self.metadata_mut() {
            metadata.insert("resourceVersion".into(), revision.to_string().into());
        }
    }

    pub fn remove_managed_fields(&mut self) {
        self.metadata_mut().and_then(|metadata| metadata.remove("managedFields"));
    }

    /// Removes what changes with every write, or repeats the rest.
    pub fn remove_noise(&mut self) {
        self.remove_managed_fields();
        let Some(metadata) = self.metadata_mut() else { return };
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove(LAST_APPLIED);
        }
        metadata.retain(|name, value| match name.as_str() {
            "resourceVersion" | "generation" => false,
            "annotations" => value.as_object().is_none_or(|rest| !rest.is_empty()),
            _ => true,
        });
    }

    /// In a Secret, replaces each value and annotation. One that differs in `earlier` says so.
    pub fn hide_secrets(&mut self, earlier: Option<&Self>) {
        if self.value["kind"] != "Secret" {
            return;
        }
        let earlier = earlier.map_or(&Value::Null, Self::value);
        for (name, value) in self.value.as_object_mut().into_iter().flatten() {
            if !PUBLIC.contains(&name.as_str()) {
                hide(value, &earlier[name]);
            }
        }
        if let Some(annotations) = self.value.pointer_mut("/metadata/annotations") {
            hide(annotations, &earlier["metadata"]["annotations"]);
        }
    }

    /// With sorted keys, as kubectl has them. It holds no control character but line breaks.
    pub fn to_json(&self) -> String {
        let mut text = String::new();
        // serde_json escapes only those below the space.
        for c in format!("{:#}", self.sorted()).chars() {
            if c.is_control() && c != '\n' {
                write!(text, "\\u{:04x}", u32::from(c)).ok();
            } else {
                text.push(c);
            }
        }
        text
    }

    /// The same as YAML, which may also hold tabs.
    pub fn to_yaml(&self) -> anyhow::Result<String> {
        let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
        Ok(serde_saphyr::to_string_with_options(&self.sorted(), options)?)
    }

    fn sorted(&self) -> Value {
        let mut value = self.value.clone();
        value.sort_all_objects();
        value
    }
}

fn hide(value: &mut Value, earlier: &Value) {
    match value {
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(name, value)| hide(value, &earlier[name]));
        }
        _ if earlier.is_null() || value == earlier => *value = "(hidden)".into(),
        _ => *value = "(hidden, and changed)".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(value: &Value) -> Object {
        Object::decode(value.to_string().as_bytes(), Extent::Whole).unwrap()
    }

    #[test]
    fn a_secret_shows_which_values_changed_but_none_of_them() {
        let secret = |password: &str| {
            let metadata = json!({"name": "db", "annotations": {LAST_APPLIED: password}});
            let data = json!({"user": "private", "password": password});
            object(
                &json!({"kind": "Secret", "metadata": metadata, "data": data, "unknownField9": ["private"]}),
            )
        };
        let mut new = secret("private-2");
        new.hide_secrets(Some(&secret("private-1")));
        assert_eq!(
            new.value["data"],
            json!({"user": "(hidden)", "password": "(hidden, and changed)"})
        );
        assert!(!new.to_json().contains("private") && new.metadata("name") == "db");
    }

    #[test]
    fn any_text_reads_back_and_none_reaches_a_terminal_raw() {
        let texts = ["on", "012", "\u{1b}[2J", "a\n\u{9b}b\n", " a\nb", "a\r\n", "\u{7f}", "a\n\n"];
        let object = object(&json!({"texts": texts, "\u{1b}": "a ".repeat(99)}));
        let (json, yaml) = (object.to_json(), object.to_yaml().unwrap());
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), object.value);
        let read = crate::sys::yaml::parse(&yaml).unwrap();
        assert!(read["texts"].as_vec().unwrap().iter().map(|it| it.as_str().unwrap()).eq(texts));
        assert!((json + &yaml).chars().all(|c| c == '\n' || !c.is_control()));
    }
}
