//! When a file that another tool wrote was taken. No I/O happens here.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::DatedBy;
use crate::sys::time::{self, InName};

/// The time in the file's name, or else the time at which it was `modified`. Never after `now`.
pub fn of(
    name: &str,
    modified: Timestamp,
    zone: &TimeZone,
    now: Timestamp,
) -> (Timestamp, DatedBy) {
    let modified = modified.min(now);
    match time::in_name(name, zone, now) {
        Some(InName::Time(at)) => (at, DatedBy::Name),
        // On the right day, the file's own time is the more exact. A copy may have lost it.
        Some(InName::Day(day)) if zone.to_datetime(modified).date() != day => {
            let midnight = zone.to_timestamp(day.into());
            midnight.map_or((modified, DatedBy::FileTime), |at| (at, DatedBy::Name))
        }
        _ => (modified, DatedBy::FileTime),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_counts_unless_the_files_time_agrees_and_says_more() {
        let [modified, now] = ["2026-12-02T03:04:05Z", "2026-12-25T00:00:00Z"].map(str::parse);
        let (modified, now) = (modified.unwrap(), now.unwrap());
        for (name, time, by) in [
            ("etcd-20261202-0300.db", "2026-12-02T03:00:00Z", DatedBy::Name),
            ("etcd-20261202.db", "2026-12-02T03:04:05Z", DatedBy::FileTime),
            ("etcd-20261101.db", "2026-11-01T00:00:00Z", DatedBy::Name),
            ("snapshot.db", "2026-12-02T03:04:05Z", DatedBy::FileTime),
        ] {
            assert_eq!(of(name, modified, &TimeZone::UTC, now), (time.parse().unwrap(), by));
        }
        assert_eq!(of("snapshot.db", now, &TimeZone::UTC, modified).0, modified);
    }
}
