//! Which snapshots are pinned: by the stores' pin files, or because a history ended or lost most of
//! its keys after them. The latter is worked out from the records, so no crash can come between a
//! run and its pin.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Index;
use crate::lineage::{History, HistoryRef, Lineage, are_most_keys_gone};
use crate::model::{
    Break, Head, JobName, Owner, Pin, PinState, Record, SnapshotName, Status, StoreName,
};
use crate::settings::Settings;

/// The most times that a manifest's `taken_after` lists. The first release compares only neighbours.
const MAX_DATED_LATER: usize = 32;

/// The pin of each snapshot that has one.
pub type Pins = BTreeMap<SnapshotName, Pin>;

/// The pin that counts for each snapshot that has one, lifted pins included.
pub fn in_force<'a>(index: &Index, lineage: &Lineage<'a>, settings: &Settings) -> Pins {
    let mut pins = Pins::new();
    for (name, pin) in index.stores.values().flat_map(|store| &store.pins) {
        let merged = pins.get(name).map_or_else(|| pin.clone(), |known| known.merge(pin));
        pins.insert(name.clone(), merged);
    }
    lift_mistaken_alarms(&mut pins, lineage);
    let good = || index.records.iter().filter(|copy| copy.status == Status::Successful);
    let file = |copy: &Record| (copy.name.taken(), copy.info.sha256);
    let anywhere: BTreeSet<_> = good().map(file).collect();
    let stored: BTreeSet<_> = good().map(|copy| (&copy.store, file(copy))).collect();
    // The last of all may be of a job that stays on this disk, or that goes to another store.
    let last_ones = |snapshots: &[&'a Record]| {
        let goes_to = |store: &StoreName, copy: &Record| {
            let has_store = |job: &JobName| settings.stores_of(job).contains(store);
            stored.contains(&(store, file(copy))) || copy.info.job.as_ref().is_some_and(has_store)
        };
        let in_stores = (settings.stores.keys())
            .filter_map(|store| snapshots.iter().rfind(|copy| goes_to(store, copy)));
        snapshots.last().into_iter().chain(in_stores).copied().collect::<Vec<_>>()
    };

    let is_ours = |history: &HistoryRef| {
        lineage.current().is_none() || lineage.owner(*history) != Owner::OtherCluster
    };
    for history in lineage.all().filter(is_ours) {
        let (own, is_good) = (&lineage[history], |copy: &&Record| anywhere.contains(&file(copy)));
        let snapshots: Vec<_> = own.snapshots.iter().copied().filter(is_good).collect();
        let counted: Vec<_> =
            snapshots.iter().copied().filter(|copy| copy.info.keys.is_some()).collect();
        for (number, after) in counted.iter().enumerate().skip(1) {
            if mass_deletion(counted[number - 1], after).is_none() {
                continue;
            }
            for before in last_ones(&counted[..number]) {
                let Some(what) = keys_fell(before, after) else { continue };
                let at = Break { keys_gone_by: after.info.revision, ..break_after(own, before) };
                raise(&mut pins, own, (before, after), &what, at);
            }
        }
        let Some(next) = lineage.successor(history).filter(|_| Some(history) != lineage.current())
        else {
            continue;
        };
        for last in last_ones(&snapshots) {
            // A history that was taken up again has snapshots from before this one too.
            let mut later = lineage[next].snapshots.iter().copied();
            let first = later.find(|copy| copy.sequence() > last.sequence());
            let first = first.unwrap_or(lineage[next].first());
            let is_recovery = keys_fell(first, last).is_some();
            let at = Break { is_recovery, ..break_after(own, last) };
            raise(&mut pins, own, (last, first), &change_of_history(last, first), at);
        }
    }
    pins
}

/// A clone takes its original for ended, and pins its last snapshot, until the original goes on.
fn lift_mistaken_alarms(pins: &mut Pins, lineage: &Lineage<'_>) {
    let has_gone_on = |at: Break| {
        let mut own = lineage.all().filter(|history| lineage[*history].is_called(at.history));
        own.any(|history| {
            !at.after.covers(lineage[history].head()) && lineage.has_outlived_a_clone(history)
        })
    };
    for pin in pins.values_mut().filter(|pin| pin.state == PinState::Alarm) {
        if pin.end().is_some_and(has_gone_on) {
            *pin = pin.lifted();
        }
    }
}

/// Whether an operator of this cluster has pinned or unpinned the last snapshot of a history before
/// it. One who does so on the original, to which this may be a clone, confirms nothing.
pub fn is_end_acknowledged(pins: &Pins, lineage: &Lineage<'_>, ended: HistoryRef) -> bool {
    let history = &lineage[ended];
    let is_ours = |id| {
        lineage
            .all()
            .any(|own| lineage[own].is_called(id) && lineage.owner(own) == Owner::ThisCluster)
    };
    pins.values().any(|pin| {
        let is_end = |at: Break| {
            history.is_called(at.history) && at.after.revision >= history.head().revision
        };
        pin.end().is_some_and(is_end) && pin.chosen_on.is_some_and(is_ours)
    })
}

fn break_after(history: &History<'_>, snapshot: &Record) -> Break {
    let after =
        Head { revision: snapshot.info.revision.unwrap_or(0), sequence: snapshot.sequence() };
    Break { history: history.id(), after, keys_gone_by: None, is_recovery: false }
}

/// Pins `before`, unless that has been done. Once the snapshot from just before a break is unpinned
/// and pruned, an older one must not take its place.
fn raise(
    pins: &mut Pins,
    history: &History<'_>,
    (before, after): (&Record, &Record),
    what: &str,
    at: Break,
) {
    let is_same_break = |name: &SnapshotName, pin: &Pin| match pin.at {
        Some(known) => {
            history.is_called(known.history)
                && known.after >= at.after
                && known.keys_gone_by.is_some() == at.keys_gone_by.is_some()
                && at.keys_gone_by.is_none_or(|gone_by| known.after.revision < gone_by)
        }
        None => name.has_same_series(&before.name) && (&before.name..&after.name).contains(&name),
    };
    let is_dealt_with =
        pins.iter().filter(|(_, pin)| pin.suspected_loss.is_some()).any(|(name, pin)| {
            (*name == before.name && pin.holds())
                || (pin.state != PinState::Alarm && is_same_break(name, pin))
        });
    if is_dealt_with {
        return;
    }
    let what = format!("{what} between it and {}", after.name);
    let alarm = Pin::alarm(what, at, pins.get(&before.name), after.name.taken());
    if pins.get(&before.name).is_none_or(|known| alarm.outranks(known)) {
        pins.insert(before.name.clone(), alarm);
    }
}

/// `before` and `after` are neighbours in one history.
fn mass_deletion(before: &Record, after: &Record) -> Option<String> {
    // Snapshots that lay between the two, and have been pruned, saw the keys go little by little.
    let by_revision = after.info.history.as_ref().and_then(|history| history.steady_since);
    let is_gradual = by_revision.is_some_and(|since| Some(since) <= before.info.revision)
        || (before.info.history.is_none()
            && after.info.steady_since.is_some_and(|since| since <= before.name.taken()));
    keys_fell(before, after).filter(|_| !is_gradual)
}

fn keys_fell(before: &Record, after: &Record) -> Option<String> {
    let (then, now) = before.info.keys.zip(after.info.keys)?;
    are_most_keys_gone(then, now).then(|| format!("etcd's keys fell from {then} to {now}"))
}

fn change_of_history(last: &Record, first: &Record) -> String {
    match last.info.revision.zip(first.info.revision) {
        Some((then, now)) if now < then => {
            format!("etcd's revision went back from {then} to {now}")
        }
        _ => keys_fell(last, first).unwrap_or_else(|| "etcd was restored or replaced".to_owned()),
    }
}

impl Index {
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

    /// The automatic pins of this cluster that nobody has looked at: a copy of each, and what to say.
    pub fn alarms<'a>(
        &'a self,
        settings: &'a Settings,
    ) -> impl DoubleEndedIterator<Item = (&'a Record, String)> {
        self.pins.iter().filter_map(move |(name, pin)| {
            let is_ours = |copy: &&Record| {
                copy.name == *name
                    && copy.info.is_of_cluster(settings.cluster_name.as_ref())
                    && copy.standing.owner != Owner::OtherCluster
            };
            let copy = self.records.iter().find(is_ours)?;
            // If a clone only seemed to end that history, the shared folder has an error of its own.
            let is_clones_work = pin.end().is_some() && self.shared_at == Some(copy.standing.rank);
            Some((copy, pin.alarm_text(name, copy.standing.owner).filter(|_| !is_clones_work)?))
        })
    }
}
