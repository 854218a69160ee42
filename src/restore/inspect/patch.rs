//! What changed inside one key's value, as a unified diff.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::diff::Difference;
use super::{BadValue, Objects};
use crate::db::Entry;
use crate::kubernetes::fields::{self, FieldChange};
use crate::kubernetes::{Extent, Object, Root};
use crate::sys::text;

/// After this, the search for the shortest diff settles for a longer one.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether to show what may be secret: a Secret's data, and any value that is no object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Hide,
    Show,
}

#[derive(Default, Serialize)]
pub struct Patch {
    /// The hunks, without a header. It is empty if only noise has changed.
    #[serde(rename = "patch")]
    pub hunks: String,
    /// Of an object that exists at both points.
    pub fields: Vec<FieldChange>,
    #[serde(skip)]
    pub unknown: BTreeSet<String>,
}

impl Patch {
    /// `None` for a value that is no object below `root`, unless secrets are shown. It blocks.
    pub fn new(
        difference: &Difference<'_>,
        points: [&Objects; 2],
        root: &Root,
        secrets: Secrets,
    ) -> anyhow::Result<Option<Self>> {
        if root.parse(difference.key).is_some() {
            match Self::of_object(difference, points, secrets) {
                Err(error) if error.downcast_ref().is_some_and(BadValue::is_foreign) => {}
                patch => return patch.map(Some),
            }
        }
        (secrets == Secrets::Show).then(|| Self::of_text(difference, points)).transpose()
    }

    /// Compares the YAML of two versions of an object.
    fn of_object(
        difference: &Difference<'_>,
        [old, new]: [&Objects; 2],
        secrets: Secrets,
    ) -> anyhow::Result<Self> {
        let read = |objects: &Objects, entry: Option<&Entry>| {
            let read = |entry| anyhow::Ok(objects.read((difference.key, entry), Extent::Whole)??);
            entry.map(read).transpose()
        };
        let (mut before, mut after) = (read(old, difference.before)?, read(new, difference.after)?);
        let managed = after.as_ref().map(|after| after.metadata("managedFields").clone());
        let mut patch = Self::default();
        for object in before.iter_mut().chain(&mut after) {
            object.remove_noise();
            patch.unknown.append(&mut object.unknown);
        }
        if let (Some(before), Some(after), Some(managed)) = (&before, &after, &managed) {
            patch.fields = fields::between(before.value(), after.value(), managed);
        }
        if secrets == Secrets::Hide {
            if let Some(after) = &mut after {
                after.hide_secrets(before.as_ref());
            }
            if let Some(before) = &mut before {
                before.hide_secrets(None);
            }
        }
        let yaml = |object: Option<Object>| object.map_or(Ok(String::new()), |it| it.to_yaml());
        Ok(Self { hunks: hunks(&yaml(before)?, &yaml(after)?), ..patch })
    }

    /// Compares the lines of any two values.
    fn of_text(difference: &Difference<'_>, [old, new]: [&Objects; 2]) -> anyhow::Result<Self> {
        let read = |objects: &Objects, entry: Option<&Entry>| {
            let Some(entry) = entry else { return anyhow::Ok(String::new()) };
            let value = objects.keyspace.value(entry)?;
            Ok(value.split(|byte| *byte == b'\n').map(|line| text::escaped(line) + "\n").collect())
        };
        let hunks = hunks(&read(old, difference.before)?, &read(new, difference.after)?);
        Ok(Self { hunks, ..Self::default() })
    }
}

fn hunks(before: &str, after: &str) -> String {
    TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(before, after).unified_diff().to_string()
}
