//! What the API server changes in an object between reading it and serving it.

use serde_json::{Map, Value, json};

/// What `v1beta1` has once for all versions if they agree, and its name in each version.
const SHARED: [(&str, &str); 4] = [
    ("validation", "schema"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];

pub(super) fn convert(object: &mut Value) {
    match [&object["apiVersion"], &object["kind"]].map(Value::as_str) {
        [Some("apiextensions.k8s.io/v1beta1"), _] => definition_to_v1(object),
        // A new one is stored without its phase.
        [Some("v1"), Some("PersistentVolume" | "PersistentVolumeClaim")] => {
            if let Some(status) = object.get_mut("status").and_then(Value::as_object_mut) {
                status.entry("phase").or_insert("Pending".into());
            }
        }
        _ => {}
    }
}

/// A `CustomResourceDefinition` is stored as `v1beta1`, which is no longer served.
fn definition_to_v1(object: &mut Value) {
    object["apiVersion"] = "apiextensions.k8s.io/v1".into();
    let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) else { return };
    spec.remove("version");
    spec.retain(|name, value| name != "preserveUnknownFields" || *value == true);
    let shared: Map<_, _> =
        SHARED.iter().filter_map(|(old, new)| Some(((*new).into(), spec.remove(*old)?))).collect();
    for version in objects_in(spec, "versions") {
        version.extend(shared.clone());
        for column in objects_in(version, "additionalPrinterColumns") {
            rename(column, "JSONPath", "jsonPath");
        }
    }
    if let Some(conversion) = spec.get_mut("conversion").and_then(Value::as_object_mut)
        && let Some(client) = conversion.remove("webhookClientConfig")
    {
        let versions = conversion.remove("conversionReviewVersions");
        let webhook = json!({"clientConfig": client, "conversionReviewVersions": versions});
        conversion.insert("webhook".into(), webhook);
    }
}

fn objects_in<'a>(
    parent: &'a mut Map<String, Value>,
    list: &str,
) -> impl Iterator<Item = &'a mut Map<String, Value>> + use<'a> {
    let items = parent.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
    items.filter_map(Value::as_object_mut)
}

fn rename(object: &mut Map<String, Value>, old: &str, new: &str) {
    if let Some(value) = object.remove(old) {
        object.insert(new.into(), value);
    }
}
