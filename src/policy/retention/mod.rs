//! Which copies of one series in one store stay, which go, and why. No I/O happens here.

pub mod clock;
mod keep;
mod reason;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::clock::SnapshotTime;
use self::keep::Rules;
pub use self::keep::{Keep, Period};
pub use self::reason::Reason;
use self::reason::Rule;
use crate::model::{Owner, Record, Sha256, SnapshotName, Status};

/// Judges each of `copies`, newest first.
pub fn plan<'a>(
    copies: impl IntoIterator<Item = &'a Record>,
    keep: &Keep,
    now: Timestamp,
    just_taken: Option<&SnapshotName>,
) -> Vec<(&'a Record, Reason)> {
    let mut copies: Vec<_> = copies.into_iter().filter(|copy| copy.status.has_file()).collect();
    copies.sort_by(|a, b| b.order().cmp(&a.order()));
    let Keep::Rules(rules) = keep else {
        return copies.into_iter().map(|copy| (copy, Reason::KeepsAll)).collect();
    };
    // A file that was imported again, for other keys, counts once. Its copies stay or go together.
    let newest: BTreeMap<_, _> =
        copies.iter().rev().filter_map(|copy| Some((import_of(copy)?, &copy.name))).collect();
    let is_repeated = |copy: &Record| import_of(copy).is_some_and(|it| *newest[&it] != copy.name);
    let mut plan = Vec::new();
    for own in copies.iter().map(|copy| Class::of(copy)).collect::<BTreeSet<_>>() {
        let counts = |copy: &&Record| Class::of(copy) <= own && !is_repeated(copy);
        let judged = judge(copies.iter().copied().filter(counts).collect(), rules, now, just_taken);
        plan.extend(judged.into_iter().filter(|(copy, _)| Class::of(copy) == own));
    }
    for copy in copies.iter().copied().filter(|copy| is_repeated(copy)) {
        let newest = plan.iter().find(|(other, _)| import_of(other) == import_of(copy));
        let reason = newest.filter(|_| !copy.pinned).map_or(Reason::Pinned, |(_, it)| it.clone());
        plan.push((copy, reason));
    }
    plan.sort_by(|(a, _), (b, _)| b.order().cmp(&a.order()));
    plan
}

/// The digest of the file that a good copy was imported from.
fn import_of(copy: &Record) -> Option<Sha256> {
    let imported = copy.info.imported.as_ref().filter(|_| copy.status == Status::Successful)?;
    Some(imported.contents_sha256)
}

/// A snapshot has no effect on what stays of the classes before its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Scheduled,
    /// A change log that keeps breaking asks for snapshot after snapshot.
    ForLog,
    /// Its date may be wrong.
    Imported,
}

impl Class {
    fn of(copy: &Record) -> Self {
        match &copy.info {
            info if info.imported.is_some() => Self::Imported,
            info if info.for_log => Self::ForLog,
            _ => Self::Scheduled,
        }
    }
}

fn judge<'a>(
    copies: Vec<&'a Record>,
    rules: &Rules,
    now: Timestamp,
    just_taken: Option<&SnapshotName>,
) -> Vec<(&'a Record, Reason)> {
    // A clock that was once wrong must not decide which real snapshots go.
    let is_future = |copy: &Record| copy.name.taken() > now;
    let is_unconfirmed = |copy: &Record| copy.standing.owner != Owner::ThisCluster;
    let counted = (copies.iter()).filter(|copy| {
        copy.status == Status::Successful && !is_future(copy) && !is_unconfirmed(copy)
    });
    let readings: Vec<_> = counted.map(|copy| SnapshotTime::of(copy)).collect();
    let written: Vec<_> = readings.iter().map(|reading| reading.at).collect();
    let mut matches = apply(rules, &written, &written);
    // Whatever would stay if the clocks had been right stays too.
    let corrected = [None, rules.within].map(|limit| clock::corrected(&readings, limit));
    let held = apply(rules, &corrected[0], &corrected[1]);

    let (mut good, mut suspect) = (0, 0);
    let mut judge = |copy: &Record| match copy.status {
        _ if is_unconfirmed(copy) => Reason::Unconfirmed,
        _ if is_future(copy) => Reason::Future,
        Status::Successful => {
            good += 1;
            match std::mem::take(&mut matches[good - 1]) {
                matched if !matched.is_empty() => Reason::Kept(matched),
                _ if !held[good - 1].is_empty() => Reason::ClockJump,
                _ if rules.is_plain() => Reason::Expired { of: rules.last },
                _ => Reason::NoRule,
            }
        }
        Status::Suspect => {
            suspect += 1;
            if suspect == 1 { Reason::NewestSuspect } else { Reason::OlderSuspect }
        }
        _ if good < rules.last.max(1) => Reason::NotReplaced,
        _ => Reason::DamagedAndReplaced,
    };
    let verdict = |copy: &'a Record| match judge(copy) {
        _ if copy.pinned => (copy, Reason::Pinned),
        _ if just_taken == Some(&copy.name) => (copy, Reason::JustTaken),
        reason => (copy, reason),
    };
    copies.into_iter().map(verdict).collect()
}

/// For each snapshot, newest first, the rules that keep it. `within` has times of its own.
fn apply(rules: &Rules, times: &[Timestamp], for_within: &[Timestamp]) -> Vec<Vec<Rule>> {
    let mut matches = vec![Vec::new(); times.len()];
    for (rank, matched) in (1..=rules.last).zip(&mut matches) {
        matched.push(Rule::Last { rank, of: rules.last });
    }
    for &(period, of) in &rules.periods {
        let (mut rank, mut previous) = (0, None);
        for (time, matched) in times.iter().zip(&mut matches) {
            let number = Some(period.number(*time, &rules.zone));
            if std::mem::replace(&mut previous, number) != number && rank < of {
                rank += 1;
                matched.push(Rule::Newest { period, rank, of });
            }
        }
        // As in restic: a young series reaches back as far as it can.
        if let Some(oldest) = matches.last_mut().filter(|matched| rank < of && matched.is_empty()) {
            oldest.push(Rule::Oldest(period));
        }
    }
    if let Some((span, newest)) = rules.within.zip(for_within.first()) {
        for (time, matched) in for_within.iter().zip(&mut matches) {
            if time > newest || time.duration_until(*newest).unsigned_abs() < span {
                matched.push(Rule::Within(span));
            }
        }
    }
    matches
}

#[cfg(test)]
mod tests;
