//! Which fields differ between two versions of an object, and who wrote them.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value};

/// One field that was added, changed or removed.
#[derive(Debug, PartialEq, Serialize)]
pub struct FieldChange {
    /// Such as `.spec.containers[web].image`.
    pub path: String,
    /// The managers that own it afterwards. A removal leaves no trace of who did it.
    pub managers: BTreeSet<String>,
}

/// A manager, and its part of `managedFields` for the field at hand.
type Owner<'a> = (&'a str, &'a Value);

/// `managed_fields` are those that came with `after`.
pub fn between(before: &Value, after: &Value, managed_fields: &Value) -> Vec<FieldChange> {
    let entries = managed_fields.as_array().into_iter().flatten();
    let owners: Vec<_> = entries
        .filter_map(|entry| Some((entry["manager"].as_str()?, &entry["fieldsV1"])))
        .collect();
    let mut changes = Vec::new();
    compare("", (Some(before), Some(after)), &owners, &mut changes);
    changes
}

fn compare(
    path: &str,
    sides: (Option<&Value>, Option<&Value>),
    owners: &[Owner<'_>],
    changes: &mut Vec<FieldChange>,
) {
    match sides {
        (before, after) if before == after => {}
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let owners = descend(owners, |step| step.strip_prefix("f:") == Some(name));
                let sides = (before.get(name), after.get(name));
                compare(&format!("{path}.{name}"), sides, &owners, changes);
            }
        }
        (Some(Value::Array(before)), Some(Value::Array(after)))
            if let Some(pairs) = pair(before, after) =>
        {
            for (label, old, new) in pairs {
                let owners = descend(owners, |step| new.is_some_and(|new| is_key_of(step, new)));
                compare(&format!("{path}[{label}]"), (old, new), &owners, changes);
            }
        }
        (_, after) => {
            let managers = owners.iter().filter(|_| after.is_some());
            let managers = managers.map(|(manager, _)| (*manager).to_owned()).collect();
            changes.push(FieldChange { path: path.to_owned(), managers });
        }
    }
}

/// The owners of a child. If nobody names it, they are those who own its parent as a whole.
fn descend<'a>(owners: &[Owner<'a>], is_its_step: impl Fn(&str) -> bool) -> Vec<Owner<'a>> {
    let child = |(manager, fields): &Owner<'a>| {
        Some((*manager, fields.as_object()?.iter().find(|(step, _)| is_its_step(step))?.1))
    };
    let named: Vec<_> = owners.iter().filter_map(child).collect();
    let is_whole = |(_, fields): &&Owner<'a>| fields.as_object().is_some_and(Map::is_empty);
    if named.is_empty() { owners.iter().filter(is_whole).copied().collect() } else { named }
}

/// Whether a step such as `k:{"name":"web"}` names this item of a list.
fn is_key_of(step: &str, item: &Value) -> bool {
    let key = step.strip_prefix("k:").and_then(|key| serde_json::from_str::<Map<_, _>>(key).ok());
    key.is_some_and(|key| key.iter().all(|(name, value)| item[name] == *value))
}

type Pair<'a> = (String, Option<&'a Value>, Option<&'a Value>);

/// Pairs two lists' items by their names, or else by position. `None` if the lists differ as a whole.
fn pair<'a>(before: &'a [Value], after: &'a [Value]) -> Option<Vec<Pair<'a>>> {
    let names = |list: &'a [Value]| {
        let names: Vec<_> = list.iter().map(|item| item["name"].as_str()).collect::<Option<_>>()?;
        (names.iter().collect::<BTreeSet<_>>().len() == list.len()).then_some(names)
    };
    let Some((old, new)) = names(before).zip(names(after)) else {
        let pairs = before.iter().zip(after).enumerate();
        let pairs = pairs.map(|(index, (old, new))| (index.to_string(), Some(old), Some(new)));
        return (before.len() == after.len() && after.iter().all(Value::is_object))
            .then(|| pairs.collect());
    };
    let is_reordered =
        !old.iter().filter(|it| new.contains(it)).eq(new.iter().filter(|it| old.contains(it)));
    let find = |list: &'a [Value], name: &str| list.iter().find(|item| item["name"] == name);
    let all: BTreeSet<_> = old.iter().chain(&new).collect();
    let pairs =
        all.into_iter().map(|name| ((*name).to_owned(), find(before, name), find(after, name)));
    (!is_reordered).then(|| pairs.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_names_its_own_manager() {
        let before = json!({
            "gone": 1, "selector": {"a": "1"}, "order": [{"name": "a"}, {"name": "b"}],
            "containers": [{"name": "web", "image": "1", "args": ["x"]}],
        });
        let after = json!({
            "selector": {"a": "2"}, "order": [{"name": "b"}, {"name": "a"}],
            "containers": [{"name": "side"}, {"name": "web", "image": "2", "args": ["x"]}],
        });
        let managed = json!([
            {"manager": "helm", "fieldsV1": {"f:selector": {}, "f:order": {}, "f:containers": {
                r#"k:{"name":"web"}"#: {".": {}, "f:args": {}},
                r#"k:{"name":"side"}"#: {".": {}},
            }}},
            {"manager": "edit", "fieldsV1": {"f:containers": {r#"k:{"name":"web"}"#: {"f:image": {}}}}},
        ]);
        let lines = between(&before, &after, &managed).into_iter();
        let lines: Vec<_> = lines.map(|it| format!("{} {:?}", it.path, it.managers)).collect();
        let expected = [
            r#".containers[side] {"helm"}"#,
            r#".containers[web].image {"edit"}"#,
            ".gone {}",
            r#".order {"helm"}"#,
            r#".selector.a {"helm"}"#,
        ];
        assert_eq!(lines, expected);
    }
}
