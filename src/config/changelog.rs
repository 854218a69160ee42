//! A job's `changelog`: a flag, or a table.

use std::time::Duration;

use super::{Error, Section};
use crate::changelog::{Options, merge};
use crate::sys::text;

const KEYS: [&str; 5] = ["flush", "upload", "merge", "window", "max_backlog"];
/// The shortest `flush`, `upload` or `merge`. Each flush syncs a disk that etcd may share.
const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_hours(24);

pub fn read(job: &mut Section<'_>) -> Result<Option<Options>, Error> {
    let defaults = Options::default();
    if !job.is_table("changelog") {
        let problem = r#"must be true, false, or a table such as { flush = "1s", upload = "10s" }"#;
        let is_on = job.flag("changelog").map_err(|_| job.error("changelog", problem))?;
        return Ok(is_on.unwrap_or(false).then_some(defaults));
    }
    let table = job.section("changelog")?;
    table.allow(&KEYS)?;
    let interval = |key, most| match table.duration(key)? {
        Some(interval) if !(MIN_INTERVAL..=most).contains(&interval) => {
            let (least, most) = (text::duration(MIN_INTERVAL), text::duration(most));
            Err(table.error(key, format!("must be from {least} to {most}")))
        }
        interval => Ok(interval),
    };
    let (flush, upload) =
        match (interval("flush", MAX_INTERVAL)?, interval("upload", MAX_INTERVAL)?) {
            (Some(flush), Some(upload)) if upload < flush => {
                return Err(table.error("upload", "must not be shorter than flush"));
            }
            (Some(flush), upload) => (flush, upload.unwrap_or(defaults.upload.max(flush))),
            (None, Some(upload)) => (defaults.flush.min(upload), upload),
            (None, None) => (defaults.flush, defaults.upload),
        };
    let max_backlog = match table.count("max_backlog")? {
        Some(..100) => return Err(table.error("max_backlog", "must be at least 100")),
        count => count.map_or(defaults.max_backlog, |count| count as u64),
    };
    let merge = interval("merge", merge::LONGEST_PERIOD)?.unwrap_or(defaults.merge);
    let window = table.timeout("window")?.unwrap_or(defaults.window);
    Ok(Some(Options { flush, upload, merge, window, max_backlog }))
}
