//! How far behind a store's change log was while its uploads were on time. No I/O happens here.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Millis, SavedCopy};
use crate::model::StoreName;

/// A report that cuts through a span counts all of its figures, so spans are kept short.
const MAX_LENGTH: Duration = Duration::from_hours(1);
/// Another node may have taken the snapshot, by its own clock.
const CLOCK_SKEW: Duration = Duration::from_mins(1);

/// A stretch of time in which every segment reached one store in time.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogSpan {
    pub store: StoreName,
    pub base: LogBase,
    /// The times of the first and the last upload.
    pub from: Timestamp,
    pub until: Timestamp,
    /// The time of the newest data in the store at `until`.
    pub reached: Timestamp,
    /// The age of the store's newest data, at worst and on average.
    #[serde(rename = "worstMs")]
    pub worst: Millis,
    #[serde(rename = "meanMs")]
    pub mean: Millis,
    /// The age at which an upload is late.
    #[serde(rename = "allowedMs")]
    pub allowed: Millis,
}

/// Which snapshots a log can be replayed onto.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogBase {
    pub cluster_id: String,
    /// The log has no hole after this revision.
    pub revision: u64,
    /// When its timeline began.
    pub began: Timestamp,
}

impl LogBase {
    /// A higher revision from before the timeline is of a history that a restore has ended.
    pub fn is_met_by(&self, copy: &SavedCopy) -> bool {
        let is_recent = Millis::between(copy.taken_at, self.began).duration() <= CLOCK_SKEW;
        copy.cluster_id.as_ref() == Some(&self.cluster_id)
            && copy
                .revision
                .is_some_and(|at| at == self.revision || (at > self.revision && is_recent))
    }
}

impl LogSpan {
    /// The span of one upload, at `now`, of data up to `reached`. A late upload has none.
    pub fn of_upload(
        (store, base): (StoreName, LogBase),
        reached: Timestamp,
        allowed: Millis,
        now: Timestamp,
    ) -> Option<Self> {
        let age = Millis::between(reached, now);
        let span =
            Self { store, base, from: now, until: now, reached, worst: age, mean: age, allowed };
        (age <= allowed && reached <= now).then_some(span)
    }

    /// This upload's span, joined to the `last` one if nothing was late between them.
    pub fn after(self, last: Option<Self>) -> Self {
        let Some(last) = last.filter(|last| last.base == self.base && last.until <= self.until)
        else {
            return self;
        };
        let [low, high] = [last.until, self.until].map(|at| Millis::between(last.reached, at));
        if high > self.allowed {
            return self;
        }
        let step =
            Self { from: last.until, worst: high, mean: Millis(low.0.midpoint(high.0)), ..self };
        let [before, added] = [&last, &step].map(|span| Millis::between(span.from, span.until).0);
        if Millis(before).duration() >= MAX_LENGTH {
            return step;
        }
        let (sum, length) = (last.mean.0 * before + step.mean.0 * added, before + added);
        let mean = (sum + length / 2).checked_div(length).map_or(last.mean, Millis);
        Self { from: last.from, worst: last.worst.max(high), mean, ..step }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Uploads at these seconds, each with data that is one second old. 60 s are allowed.
    fn spans(seconds: impl IntoIterator<Item = i64>) -> Vec<(i64, i64, u64, u64)> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let base = LogBase { cluster_id: "ab".to_owned(), revision: 1, began: at(0) };
        let mut all = Vec::<LogSpan>::new();
        for second in seconds {
            let place = (StoreName::local(), base.clone());
            let upload = LogSpan::of_upload(place, at(second - 1), Millis(60_000), at(second));
            let span = upload.unwrap().after(all.last().cloned());
            all.pop_if(|last| last.from == span.from);
            all.push(span);
        }
        all.iter()
            .map(|it| (it.from.as_second(), it.until.as_second(), it.worst.0, it.mean.0))
            .collect()
    }

    #[test]
    fn the_age_is_worst_just_before_an_upload_and_is_averaged_over_time() {
        assert_eq!(spans([10, 20, 50]), [(10, 50, 31_000, (6000 + 3 * 16_000) / 4)]);
    }

    #[test]
    fn a_late_upload_leaves_a_hole_and_the_end_of_an_hour_does_not() {
        assert_eq!(spans([10, 20, 80, 90]), [(10, 20, 11_000, 6000), (80, 90, 11_000, 6000)]);
        let hours = spans((1..=400).map(|upload| upload * 10));
        assert_eq!(hours, [(10, 3610, 11_000, 6000), (3610, 4000, 11_000, 6000)]);
    }
}
