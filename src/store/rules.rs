//! What a bucket does to its files by itself.

/// A bucket's own settings. Each is `None` if the store would not show it.
pub struct BucketRules {
    pub has_versions: Option<bool>,
    /// The mode and the days for which each new file is locked, if it is.
    #[expect(clippy::option_option, reason = "unknown is not the same as unset")]
    pub retention: Option<Option<(String, u32)>>,
    pub lifecycle: Option<Vec<LifecycleRule>>,
}

/// One step of a lifecycle rule that takes files of the store out of reach.
pub struct LifecycleRule {
    pub id: String,
    pub action: LifecycleAction,
    /// The age of the files. Without one, it happens on a fixed date.
    pub days: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LifecycleAction {
    Archive,
    Expire,
}
