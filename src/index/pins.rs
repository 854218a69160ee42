//! Which snapshots are pinned: by the stores' pin files, or because etcd changed suspiciously after
//! them. The latter is worked out from the records, so no crash can come between a run and its pin.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Index;
use crate::model::{Facts, JobName, Pin, PinState, Record, SnapshotName, Status};
use crate::settings::Settings;

/// With fewer, a lock or two coming and going would look like a disaster.
const MIN_KEYS: u64 = 5;
/// Only neighbours are compared, so the nearest are enough. One that is left out costs a needless pin.
const MAX_DATED_LATER: usize = 32;

pub type Pins = BTreeMap<SnapshotName, Pin>;

/// The pin that counts for each snapshot that has one, lifted pins included.
pub fn in_force(index: &Index, settings: &Settings, now: Timestamp) -> Pins {
    let mut pins = Pins::new();
    for (name, pin) in index.stores.values().flat_map(|store| &store.pins) {
        offer(&mut pins, name, pin.clone());
    }
    for job in settings.jobs.keys() {
        let series: BTreeMap<_, _> = (index.records.iter())
            .filter(|record| record.status == Status::Successful && record.name.taken() <= now)
            .filter(|record| settings.is_in_series(record, job))
            .map(|record| (&record.name, record))
            .collect();
        for (before, after) in series.values().zip(series.values().skip(1)) {
            if let Some(what) = upheaval(before.name.taken(), &before.facts, &after.facts)
                // A clock that was set back, or another node's, has put the two in the wrong order.
                && !before.facts.taken_after.contains(&after.name.taken())
                && !is_dealt_with(&pins, before, after)
            {
                let what = format!("{what} between it and {}", after.name);
                offer(&mut pins, &before.name, Pin::alarm(what, after.name.taken()));
            }
        }
    }
    pins
}

fn offer(pins: &mut Pins, name: &SnapshotName, pin: Pin) {
    if pins.get(name).is_none_or(|known| pin.outranks(known)) {
        pins.insert(name.clone(), pin);
    }
}

impl Index {
    /// For a new snapshot with this many `keys`.
    pub fn steady_since(
        &self,
        settings: &Settings,
        job: &JobName,
        keys: Option<u64>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let last = self.newest_of_job(settings, job, now)?;
        let is_steady = !are_most_gone(last.facts.keys?, keys?);
        is_steady.then(|| last.facts.steady_since.unwrap_or(last.name.taken()))
    }

    /// The times of the series' snapshots that a new one, dated `taken`, will seem to come before.
    pub fn dated_after(
        &self,
        settings: &Settings,
        job: &JobName,
        taken: Timestamp,
    ) -> Vec<Timestamp> {
        let later: BTreeSet<_> = (self.records.iter())
            .filter(|record| record.status.has_file() && settings.is_in_series(record, job))
            .map(|record| record.name.taken())
            .filter(|time| *time > taken)
            .collect();
        later.into_iter().take(MAX_DATED_LATER).collect()
    }
}

fn are_most_gone(then: u64, now: u64) -> bool {
    then >= MIN_KEYS && now < then.div_ceil(2)
}

fn upheaval(taken: Timestamp, before: &Facts, after: &Facts) -> Option<String> {
    // Snapshots that lay between the two, and have been pruned, saw the keys go little by little.
    let is_gradual = after.steady_since.is_some_and(|since| since <= taken);
    match (before.revision.zip(after.revision), before.keys.zip(after.keys)) {
        (Some((then, now)), _) if now < then => {
            Some(format!("etcd's revision went back from {then} to {now}"))
        }
        (_, Some((then, now))) if are_most_gone(then, now) && !is_gradual => {
            Some(format!("etcd's keys fell from {then} to {now}"))
        }
        _ => None,
    }
}

/// Once the snapshot from just before is unpinned and pruned, an older one must not take its place.
fn is_dealt_with(pins: &Pins, before: &Record, after: &Record) -> bool {
    pins.range(&before.name..&after.name).any(|(name, pin)| {
        name.has_same_series(&before.name)
            && pin.upheaval.is_some()
            && (pin.state != PinState::Alarm || *name == before.name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_back_or_the_loss_of_most_keys_is_an_upheaval() {
        let facts = |revision, keys| Facts { revision: Some(revision), keys, ..Facts::default() };
        let happened = |then, revision, now| {
            upheaval(Timestamp::UNIX_EPOCH, &facts(10, then), &facts(revision, now))
        };
        assert!(happened(Some(9), 9, Some(9)).is_some());
        assert!(happened(Some(9), 11, Some(4)).is_some());
        for (then, now) in [(Some(10), Some(5)), (Some(4), Some(0)), (Some(100), None)] {
            assert_eq!(happened(then, 10, now), None);
        }
    }
}
