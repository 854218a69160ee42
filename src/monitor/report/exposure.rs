//! Replays the evidence record, to find how old the newest data off the node was at each time. No I/O
//! happens here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;

use crate::evidence::{Entry, Fact, LogBase, LogSpan, Millis, SavedCopy};
use crate::model::{SnapshotName, StoreName};

/// The age of the newest data that could be restored without any node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Age {
    /// The change log was on time.
    Steady { mean: Millis, worst: Millis },
    /// Nothing newer than `point` arrived.
    Growing { point: Timestamp, allowed: Option<Millis> },
    /// There was nothing to restore.
    Infinite,
}

/// A stretch of time in which no copy came or went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    pub time: Range<Timestamp>,
    pub age: Age,
}

impl Piece {
    /// The highest age up to `at`. `None` if it is infinite.
    pub fn worst_until(&self, at: Timestamp) -> Option<Millis> {
        match self.age {
            Age::Steady { worst, .. } => Some(worst),
            Age::Growing { point, .. } => Some(Millis::between(point, at.min(self.time.end))),
            Age::Infinite => None,
        }
    }

    pub fn worst(&self) -> Option<Millis> {
        self.worst_until(self.time.end)
    }

    pub fn length(&self) -> Millis {
        Millis::between(self.time.start, self.time.end)
    }

    /// For how long the age was at most `limit`.
    fn time_within(&self, limit: Millis) -> u64 {
        match self.age {
            Age::Steady { mean, .. } if mean <= limit => self.length().0,
            Age::Growing { point, .. } => limit
                .0
                .saturating_sub(Millis::between(point, self.time.start).0)
                .min(self.length().0),
            Age::Steady { .. } | Age::Infinite => 0,
        }
    }
}

/// The age that was not exceeded for half of the time. `None` if it is infinite.
pub fn median(pieces: &[Piece]) -> Option<Millis> {
    let total: u64 = pieces.iter().map(|piece| piece.length().0).sum();
    let is_enough = |limit| {
        2 * pieces.iter().map(|piece| piece.time_within(Millis(limit))).sum::<u64>() >= total
    };
    let (mut low, mut high) = (0, u64::MAX);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_enough(middle) { (low, middle) } else { (middle + 1, high) };
    }
    (high < u64::MAX).then_some(Millis(high))
}

type CopyName<'a> = (&'a SnapshotName, &'a StoreName);

/// The good copies off the node, as of the last entry that was applied.
#[derive(Default)]
pub struct Copies<'a> {
    saved: BTreeMap<CopyName<'a>, &'a SavedCopy>,
    /// By the time of their data.
    present: BTreeSet<(Timestamp, &'a SavedCopy)>,
    damaged: BTreeSet<CopyName<'a>>,
    vanished: BTreeSet<CopyName<'a>>,
    /// Removed before the time in their names, which a wrong clock gave them.
    misdated: BTreeSet<CopyName<'a>>,
    /// The time up to which each store's log has bad segments, and whether `verify` found them. The
    /// daemon finds and repairs only missing ones.
    bad_logs: BTreeMap<(&'a StoreName, bool), Timestamp>,
}

impl<'a> Copies<'a> {
    pub fn apply(&mut self, Entry { at, fact, user, .. }: &'a Entry) {
        match (fact, fact.copy()) {
            (Fact::Saved(copy), Some(name))
                if copy.off_node && !copy.suspect && !self.misdated.contains(&name) =>
            {
                self.set(name, false);
                self.damaged.remove(&name);
                self.saved.insert(name, copy);
                self.set(name, true);
            }
            (Fact::Pruned { .. } | Fact::Deleted { .. }, Some(name)) => {
                self.misdated.extend((name.0.taken() > *at).then_some(name));
                self.vanished.remove(&name);
                self.set(name, false);
            }
            (Fact::Vanished { .. }, Some(name)) if self.has(name.0, name.1) => {
                self.vanished.insert(name);
                self.set(name, false);
            }
            (Fact::Found { .. }, Some(name)) if self.vanished.contains(&name) => {
                self.set(name, true);
            }
            (Fact::Damaged { .. }, Some(name)) => {
                self.damaged.insert(name);
                self.set(name, false);
            }
            (Fact::Repaired { .. }, Some(name)) => {
                self.damaged.remove(&name);
                self.set(name, true);
            }
            (Fact::LogDamaged { store, until, .. }, _) => {
                let known = self.bad_logs.entry((store, user.is_some())).or_insert(*until);
                *known = (*until).max(*known);
            }
            (Fact::LogRepaired { store, .. }, _) => {
                self.bad_logs.remove(&(store, false));
                self.bad_logs.remove(&(store, user.is_some()));
            }
            _ => {}
        }
    }

    /// Whether the record accounts for this copy being in its store.
    pub fn has(&self, snapshot: &SnapshotName, store: &StoreName) -> bool {
        let copy = self.saved.get(&(snapshot, store));
        self.damaged.contains(&(snapshot, store))
            || copy.is_some_and(|copy| self.present.contains(&(copy.taken_at, copy)))
    }

    fn set(&mut self, name: CopyName<'a>, is_there: bool) {
        let Some(&copy) = self.saved.get(&name) else { return };
        if is_there && !self.damaged.contains(&name) {
            self.present.insert((copy.taken_at, copy));
        } else {
            self.present.remove(&(copy.taken_at, copy));
        }
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &'a SavedCopy> {
        self.present.iter().rev().map(|(_, copy)| *copy)
    }

    /// A log is of use only while its store has a snapshot to replay it onto, after any bad segment.
    fn can_replay(&self, span: &LogSpan) -> bool {
        let bad_until = [false, true]
            .map(|by| self.bad_logs.get(&(&span.store, by)))
            .into_iter()
            .max()
            .flatten();
        let mut bases = self.newest_first().take_while(|copy| Some(&copy.taken_at) >= bad_until);
        bases.any(|copy| copy.store == span.store && span.base.is_met_by(copy))
    }
}

/// All that is off the node at one time.
#[derive(Default)]
struct OffNode<'a> {
    copies: Copies<'a>,
    running: Vec<&'a LogSpan>,
    /// When a daemon last took up its configuration, and the age which that allows.
    configured: Option<(Timestamp, Millis)>,
    /// The furthest that each log had come when a span of it ended.
    ended: BTreeMap<(&'a StoreName, &'a LogBase), &'a LogSpan>,
}

impl<'a> OffNode<'a> {
    fn apply(&mut self, entry: &'a Entry) {
        match &entry.fact {
            Fact::Logged(span) => self.running.push(span),
            Fact::Configured { allowed } => self.configured = Some((entry.at, *allowed)),
            _ => self.copies.apply(entry),
        }
    }

    fn end_spans(&mut self, now: Timestamp) {
        for span in self.running.extract_if(.., |span| span.until <= now) {
            let furthest = self.ended.entry((&span.store, &span.base)).or_insert(span);
            *furthest = std::cmp::max_by_key(*furthest, span, |span| span.reached);
        }
    }

    fn age(&self) -> Age {
        let running = self.running.iter().filter(|span| self.copies.can_replay(span));
        if let Some(LogSpan { mean, worst, .. }) = running.min_by_key(|span| span.worst) {
            return Age::Steady { mean: *mean, worst: *worst };
        }
        let Some(copy) = self.copies.newest_first().next() else { return Age::Infinite };
        let logs = self.ended.values().filter(|span| span.reached > copy.taken_at);
        let log = logs.filter(|span| self.copies.can_replay(span)).max_by_key(|span| span.reached);
        let (point, allowed) =
            log.map_or((copy.taken_at, copy.allowed), |log| (log.reached, Some(log.allowed)));
        let since_then = self.configured.filter(|(at, _)| *at > point);
        Age::Growing { point, allowed: since_then.map(|(_, allowed)| allowed).or(allowed) }
    }
}

/// The pieces that make up `period`, from the first recovery point on.
pub fn pieces(entries: &[&Entry], period: Range<Timestamp>) -> Vec<Piece> {
    let mut by_start = entries.to_vec();
    by_start.sort_by_key(|entry| entry.since());
    let times = entries.iter().flat_map(|entry| [entry.since(), entry.at]);
    let times: BTreeSet<_> = times.chain([period.start, period.end]).collect();

    let (mut state, mut coming) = (OffNode::default(), by_start.into_iter().peekable());
    let (mut pieces, mut has_begun) = (Vec::<Piece>::new(), false);
    for (&start, &end) in times.iter().zip(times.range(..=period.end).skip(1)) {
        while let Some(entry) = coming.next_if(|entry| entry.since() <= start) {
            state.apply(entry);
        }
        state.end_spans(start);
        let age = state.age();
        has_begun |= age != Age::Infinite;
        match pieces.last_mut() {
            Some(last) if last.age == age => last.time.end = end,
            _ if has_begun && start >= period.start => pieces.push(Piece { time: start..end, age }),
            _ => {}
        }
    }
    pieces
}
