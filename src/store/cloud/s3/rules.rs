//! A bucket's versioning, Object Lock and lifecycle rules, as far as the credentials may read them.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::store::cloud::client::Client;
use crate::store::cloud::fault::Failure;
use crate::store::cloud::listing::ARCHIVE_CLASSES;
use crate::store::cloud::page;
use crate::store::{BucketRules, Fault, LifecycleAction, LifecycleRule};

/// The codes with which S3 says that a bucket has no such setting.
const UNSET: [&str; 2] = ["ObjectLockConfigurationNotFoundError", "NoSuchLifecycleConfiguration"];

impl Client {
    /// The rules that apply to any key that starts with `folder`.
    pub(in crate::store::cloud) async fn rules(&self, folder: &str) -> BucketRules {
        let (versioning, lock, lifecycle) = futures::join!(
            self.setting::<Versioning>("versioning"),
            self.setting::<ObjectLock>("object-lock"),
            self.setting::<Lifecycle>("lifecycle"),
        );
        let retention = |lock: Option<ObjectLock>| {
            let DefaultRetention { mode, days, years } = lock?.rule?.default_retention;
            Some((mode.to_lowercase(), days.saturating_add(years.saturating_mul(365))))
        };
        BucketRules {
            has_versions: versioning.ok().map(|it| it.is_some_and(|it| it.status == "Enabled")),
            retention: lock.ok().map(retention),
            lifecycle: lifecycle.ok().map(|it| it.unwrap_or_default().rules_for(folder)),
        }
    }

    /// True only if the bucket says that it has no Object Lock.
    pub(super) async fn has_no_locks(&self) -> bool {
        matches!(self.setting::<IgnoredAny>("object-lock").await, Ok(None))
    }

    async fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Fault> {
        match self.ask(&[(name, "")]).await {
            // A server that does not know the parameter lists the bucket.
            Ok(xml) if xml.contains("<ListBucket") => Err(Fault::other("it is not supported")),
            Ok(xml) => page::parse(&xml).map(Some),
            Err(Failure::Refused(refusal)) if UNSET.contains(&refusal.code.as_str()) => Ok(None),
            Err(failure) => Err(self.signed.fault(failure)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Versioning {
    status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ObjectLock {
    rule: Option<LockRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LockRule {
    default_retention: DefaultRetention,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DefaultRetention {
    mode: String,
    days: u32,
    years: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Lifecycle {
    rule: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Rule {
    #[serde(rename = "ID")]
    id: String,
    status: String,
    /// The older form of `filter`.
    prefix: String,
    filter: Filter,
    expiration: Vec<Step>,
    transition: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Filter {
    prefix: String,
    tag: Vec<IgnoredAny>,
    and: Option<Box<Filter>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Step {
    days: Option<u32>,
    date: Option<String>,
    storage_class: String,
}

impl Lifecycle {
    fn rules_for(&self, folder: &str) -> Vec<LifecycleRule> {
        let applying = self.rule.iter().filter(|rule| rule.applies_to(folder));
        applying.flat_map(Rule::steps).collect()
    }
}

impl Rule {
    /// We set no tags, so a rule that needs one never applies.
    fn applies_to(&self, folder: &str) -> bool {
        let filter = self.filter.and.as_deref().unwrap_or(&self.filter);
        let overlaps = |prefix: &str| {
            folder.starts_with(prefix)
                || prefix
                    .strip_prefix(folder)
                    .is_some_and(|it| it.starts_with('.') || !it.contains('/'))
        };
        self.status == "Enabled"
            && filter.tag.is_empty()
            && overlaps(&self.prefix)
            && overlaps(&filter.prefix)
    }

    fn steps(&self) -> impl Iterator<Item = LifecycleRule> {
        let is_archive = |step: &&Step| ARCHIVE_CLASSES.contains(&step.storage_class.as_str());
        let archiving = self.transition.iter().filter(is_archive);
        let steps = (archiving.map(|step| (step, LifecycleAction::Archive)))
            .chain(self.expiration.iter().map(|step| (step, LifecycleAction::Expire)));
        // An expiration with neither only removes delete markers.
        let timed = steps.filter(|(step, _)| step.days.is_some() || step.date.is_some());
        timed.map(|(step, action)| LifecycleRule { id: self.id.clone(), action, days: step.days })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_that_archive_or_expire_current_files_of_our_folder_count() {
        let expire = "<Expiration><Days>7</Days></Expiration>";
        let to = |class| {
            format!("<Transition><Days>1</Days><StorageClass>{class}</StorageClass></Transition>")
        };
        let filter = |inner: &str| format!("<Filter>{inner}</Filter>{expire}");
        for (body, action) in [
            (format!("<Filter/>{expire}"), Some(LifecycleAction::Expire)),
            (format!("<Prefix>pro</Prefix>{}", to("GLACIER")), Some(LifecycleAction::Archive)),
            (to("GLACIER_IR"), None),
            (filter("<Prefix>prod/.changelog/</Prefix>"), Some(LifecycleAction::Expire)),
            (filter("<Prefix>prod/logs/</Prefix>"), None),
            (filter("<And><Prefix>test/</Prefix></And>"), None),
            (filter("<Tag><Key>a</Key><Value>b</Value></Tag>"), None),
            ("<Expiration><ExpiredObjectDeleteMarker>true</ExpiredObjectDeleteMarker></Expiration>".into(), None),
        ] {
            let xml = format!("<L><Rule><Status>Enabled</Status>{body}</Rule></L>");
            let rules = page::parse::<Lifecycle>(&xml).unwrap().rules_for("prod/");
            assert_eq!(rules.first().map(|rule| rule.action), action, "{body}");
        }
    }
}
