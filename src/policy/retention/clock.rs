//! How old snapshots really are, when a wall clock has jumped.
//!
//! A name's time is believed as far as another clock bears it out: the monotonic one within a boot,
//! and otherwise the store's.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::model::{Clock, Fingerprint, Record};

/// A smaller step is the usual correction of a clock, and costs no snapshot worth holding.
const MIN_JUMP: SignedDuration = SignedDuration::from_mins(1);
/// A store's clock bears out a snapshot's time if the upload ended no further from it than this.
const UPLOAD_TIME: SignedDuration = SignedDuration::from_mins(5);

/// A time on the wall clock, and what other clocks said of it.
#[derive(Debug, Clone, Copy)]
pub struct SnapshotTime {
    pub at: Timestamp,
    pub clock: Option<Clock>,
    pub stored_at: Option<Timestamp>,
}

impl SnapshotTime {
    pub fn of(copy: &Record) -> Self {
        Self { at: copy.name.taken(), clock: copy.info.clock, stored_at: copy.stored_at }
    }

    fn is_borne_out(&self) -> bool {
        self.stored_at.is_some_and(|stored| stored.duration_until(self.at).abs() <= UPLOAD_TIME)
    }

    /// An upload can be late, but a snapshot cannot be younger than its copy.
    fn at_the_latest(&self) -> Timestamp {
        self.stored_at.filter(|stored| stored.duration_until(self.at) > MIN_JUMP).unwrap_or(self.at)
    }

    /// The time since `before` by the monotonic clock, if both are of one boot.
    fn since(&self, before: &Self) -> Option<SignedDuration> {
        let (then, now) =
            before.clock.zip(self.clock).filter(|(then, now)| then.boot == now.boot)?;
        let jump = then.booted_at.duration_until(now.booted_at);
        // A paused machine's monotonic clock stands still, and then the store knows better.
        let is_real = jump.abs() <= MIN_JUMP || (before.is_borne_out() && self.is_borne_out());
        Some(before.at.duration_until(self.at) - if is_real { SignedDuration::ZERO } else { jump })
    }
}

/// The times of `readings`, which run newest first, with the jumps taken out. So is any gap above
/// `limit` that no other clock can vouch for, as across a reboot of a node without a store.
pub fn corrected(readings: &[SnapshotTime], limit: Option<Duration>) -> Vec<Timestamp> {
    let mut times = Vec::<Timestamp>::with_capacity(readings.len());
    let (mut before, boots) = (None::<&SnapshotTime>, boots_by_the_store(readings));
    for reading in readings.iter().rev() {
        // It may also be that every upload was late, so this holds a snapshot only for the `limit`.
        let by_the_store = reading.clock.zip(limit).and_then(|(clock, _)| {
            let lag = clock.booted_at.duration_until(*boots.get(&clock.boot)?);
            reading.at.checked_add(lag).ok().filter(|_| lag > UPLOAD_TIME)
        });
        let own = by_the_store.unwrap_or(reading.at_the_latest());
        let time = before.zip(times.last().copied()).map_or(own, |(before, then)| {
            let is_unvouched = reading.clock.is_some()
                && reading.stored_at.is_none()
                && limit.is_some_and(|limit| then.duration_until(own).unsigned_abs() > limit);
            match reading.since(before) {
                Some(elapsed) => then.checked_add(elapsed).unwrap_or(own),
                None if own < then => reading.stored_at.unwrap_or(then),
                None if is_unvouched => then,
                None => own,
            }
        });
        times.push(time);
        before = Some(reading);
    }
    times.reverse();
    times
}

/// When each machine had started at the latest, going by the store's clock and the uptimes.
fn boots_by_the_store(readings: &[SnapshotTime]) -> BTreeMap<Fingerprint, Timestamp> {
    let estimate = |reading: &SnapshotTime| {
        let (clock, stored) = reading.clock.zip(reading.stored_at)?;
        Some((clock.boot, stored.checked_sub(clock.booted_at.duration_until(reading.at)).ok()?))
    };
    let mut boots = BTreeMap::new();
    for (boot, at) in readings.iter().filter_map(estimate) {
        boots.entry(boot).and_modify(|known: &mut Timestamp| *known = at.min(*known)).or_insert(at);
    }
    boots
}

/// How much older than they are the wall clock makes the last `window` look. `readings` run newest
/// first, and start with the present.
pub fn error_within(window: Duration, readings: &[SnapshotTime]) -> Duration {
    let times = corrected(readings, Some(window));
    let (Some(present), Some(now)) = (readings.first(), times.first()) else {
        return Duration::ZERO;
    };
    let mut error = SignedDuration::ZERO;
    for (reading, time) in readings.iter().zip(&times) {
        let age = time.duration_until(*now);
        error = error.max(reading.at.duration_until(present.at) - age);
        if age.is_positive() && age.unsigned_abs() >= window {
            break;
        }
    }
    error.unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = 365 * 86_400;

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(10 * YEAR + second).unwrap()
    }

    /// Taken at `second`, in this boot, by a clock that is off by `error`.
    fn reading(second: i64, boot: u8, error: i64) -> SnapshotTime {
        let clock = Clock { boot: Fingerprint([boot; 8]), booted_at: time(error) };
        SnapshotTime { at: time(second + error), clock: Some(clock), stored_at: None }
    }

    fn stored(second: i64, boot: u8, error: i64) -> SnapshotTime {
        SnapshotTime { stored_at: Some(time(second)), ..reading(second, boot, error) }
    }

    #[test]
    fn the_monotonic_clock_takes_out_a_jump_and_the_jump_back() {
        for error in [YEAR, -YEAR] {
            let readings = [reading(300, 1, 0), reading(200, 1, error), reading(100, 1, 0)];
            assert_eq!(corrected(&readings, None), [300, 200, 100].map(time));
        }
    }

    #[test]
    fn the_store_corrects_another_nodes_clock() {
        for error in [YEAR, -YEAR] {
            let readings = [stored(300, 1, 0), stored(200, 2, error), stored(100, 1, 0)];
            assert_eq!(corrected(&readings, None), [300, 200, 100].map(time));
        }
    }

    #[test]
    fn a_late_upload_does_not_make_the_snapshots_after_it_look_later() {
        let late = SnapshotTime { stored_at: Some(time(5000)), ..reading(1000, 2, -YEAR) };
        let readings = [stored(6000, 1, 0), stored(900, 1, 0), late];
        let limit = Some(Duration::from_hours(2));
        assert_eq!(corrected(&readings, limit), [6000, 900, 5000].map(time));
    }

    #[test]
    fn a_pause_of_the_machine_counts_if_the_store_bears_it_out() {
        let paused = SnapshotTime { stored_at: Some(time(YEAR)), ..reading(0, 1, YEAR) };
        assert_eq!(corrected(&[paused, stored(0, 1, 0)], None), [YEAR, 0].map(time));
    }

    #[test]
    fn a_long_gap_across_a_reboot_does_not_count_without_a_store() {
        let (readings, window) =
            ([reading(200, 2, YEAR), reading(100, 1, 0)], Duration::from_hours(48));
        assert_eq!(corrected(&readings, Some(window)), [100, 100].map(time));
        assert!(error_within(window, &readings).as_secs() >= YEAR.unsigned_abs());
    }

    #[test]
    fn a_jump_before_the_window_holds_nothing() {
        let readings = [reading(900, 1, YEAR), reading(500, 1, YEAR), reading(100, 1, 0)];
        assert_eq!(error_within(Duration::from_mins(5), &readings), Duration::ZERO);
        assert_eq!(error_within(Duration::from_mins(10), &readings).as_secs(), YEAR.unsigned_abs());
    }
}
