//! The times in which nothing new left the node although it should have. No I/O happens here.

use std::collections::HashSet;
use std::mem::discriminant;

use jiff::Timestamp;
use serde::Serialize;

use super::Seconds;
use super::exposure::{Age, Piece};
use crate::evidence::{Entry, Fact, Millis};

const MAX_CAUSES: usize = 3;

/// A gap in coverage.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    /// The last recovery point before it, or else when the last copy went.
    pub from: Timestamp,
    pub until: Timestamp,
    /// False if it outlasts the time that was measured.
    pub ended: bool,
    /// `None` if there was nothing to restore at some time.
    pub worst_seconds: Option<Seconds>,
    /// The first failure of each kind that is on record for that time.
    pub causes: Vec<String>,
}

/// The gaps among `pieces`. Those that touch are one, as when snapshots go on without the log.
pub fn find(pieces: &[Piece], entries: &[&Entry]) -> Vec<Gap> {
    let (mut gaps, end) = (Vec::<Gap>::new(), pieces.last().map(|piece| piece.time.end));
    for piece in pieces {
        let (until, worst) = (piece.time.end, piece.worst());
        let from = match piece.age {
            Age::Growing { point, allowed: Some(allowed) } if worst > Some(allowed) => point,
            Age::Infinite => piece.time.start,
            Age::Growing { .. } | Age::Steady { .. } => continue,
        };
        let worst_seconds = worst.map(Seconds);
        let mut gap = Gap { from, until, ended: Some(until) != end, worst_seconds, causes: vec![] };
        while let Some(last) = gaps.pop_if(|last| gap.from <= last.until) {
            gap.from = last.from.min(gap.from);
            gap.worst_seconds = last.worst_seconds.zip(gap.worst_seconds).map(|(a, b)| a.max(b));
        }
        gaps.push(gap);
    }
    let troubles: Vec<_> =
        entries.iter().filter_map(|entry| Some((entry, cause(entry)?))).collect();
    for gap in &mut gaps {
        let first = troubles.partition_point(|(entry, _)| entry.at < gap.from);
        let during = troubles[first..].iter().take_while(|(entry, _)| entry.at <= gap.until);
        let mut kinds = HashSet::new();
        let firsts = during.filter(|(entry, _)| kinds.insert(discriminant(&entry.fact)));
        gap.causes = firsts.map(|(_, cause)| cause.clone()).take(MAX_CAUSES).collect();
    }
    gaps
}

/// How an entry may explain a gap.
fn cause(entry: &Entry) -> Option<String> {
    let what = match &entry.fact {
        Fact::DaemonStopped => "the daemon was stopped".to_owned(),
        Fact::DaemonStarted => "the daemon started".to_owned(),
        Fact::RunFailed { job, message } => format!("job {job} failed: {message}"),
        Fact::UploadFailed { message, .. } => message.clone(),
        Fact::LogFailed { message } => format!("change log: {message}"),
        Fact::LogBroke { cause, .. } => format!("the change log broke, since {cause}"),
        Fact::Deleted { snapshot, .. } => format!("{snapshot} was deleted by hand"),
        Fact::Vanished { snapshot, .. } => format!("something else removed {snapshot}"),
        Fact::Damaged { snapshot, .. } => format!("{snapshot} was found damaged"),
        Fact::LogDamaged { store, .. } => format!("the change log in store {store} was damaged"),
        _ => return None,
    };
    Some(format!("{}: {what}", entry.node))
}

impl Gap {
    pub fn length(&self) -> Millis {
        Millis::between(self.from, self.until)
    }
}
