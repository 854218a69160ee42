//! Which member to read from, given what each one answered. No I/O happens here.

use std::collections::BTreeSet;
use std::fmt;

use super::{CallError, Endpoint};

/// Whether a member must prove that it is up to date.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Only a member that has just served a linearizable read will do.
    Proven,
    /// Failing that, take what a member without quorum has.
    AllowStale,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ids {
    pub cluster: u64,
    pub member: u64,
}

/// How a member answered when it was probed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    InSync(Ids),
    /// It answers, but cannot prove that it is current, for this reason.
    Stale(Ids, String),
    Failed(CallError),
}

impl Condition {
    pub fn ids(&self) -> Option<Ids> {
        match self {
            Self::InSync(ids) | Self::Stale(ids, _) => Some(*ids),
            Self::Failed(_) => None,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InSync(_) => write!(f, "in sync"),
            Self::Stale(_, cause) => write!(f, "not in sync with a quorum ({cause})"),
            Self::Failed(error) => write!(f, "{error}"),
        }
    }
}

/// Why no member is fit to read from.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PickError {
    #[error("this node's etcd member is a learner, which may be far behind; promote it")]
    OnlyLearners,
    #[error("cannot use etcd: {0}")]
    NoMember(String),
    #[error("cannot use etcd: {0}")]
    Denied(String),
    #[error("cannot use etcd: {0}; `save --allow-stale` saves its possibly old data")]
    NoQuorum(String),
    #[error(
        "min_available is {needed}, but the number of members in sync is {available} ({details})"
    )]
    TooFew { available: usize, needed: usize, details: String },
    #[error(
        "the endpoints belong to different etcd clusters ({0}); list those of one cluster only"
    )]
    MixedClusters(String),
}

pub type Answer = (Endpoint, Condition);

fn describe(answers: &[Answer], say: impl Fn(&Condition) -> Option<String>) -> String {
    let line = |(endpoint, condition): &Answer| Some(format!("{endpoint}: {}", say(condition)?));
    answers.iter().filter_map(line).collect::<Vec<_>>().join("; ")
}

/// The position in `answers` of the member to read from.
pub fn choose(answers: &[Answer], freshness: Freshness) -> Result<usize, PickError> {
    let conditions = || answers.iter().map(|(_, condition)| condition);
    let clusters: BTreeSet<_> =
        conditions().filter_map(Condition::ids).map(|ids| ids.cluster).collect();
    if clusters.len() > 1 {
        let cluster =
            |condition: &Condition| Some(format!("cluster {:x}", condition.ids()?.cluster));
        return Err(PickError::MixedClusters(describe(answers, cluster)));
    }
    let in_sync = conditions().position(|condition| matches!(condition, Condition::InSync(_)));
    let stale = conditions().position(|condition| matches!(condition, Condition::Stale(..)));
    let details = || describe(answers, |condition| Some(condition.to_string()));
    let is_learner = |condition: &Condition| *condition == Condition::Failed(CallError::Learner);
    let is_denied =
        |condition: &Condition| matches!(condition, Condition::Failed(CallError::Denied(_)));
    match (in_sync, stale, freshness) {
        (Some(first), ..) | (None, Some(first), Freshness::AllowStale) => Ok(first),
        (None, Some(_), Freshness::Proven) => Err(PickError::NoQuorum(details())),
        _ if conditions().all(is_learner) => Err(PickError::OnlyLearners),
        _ if conditions().any(is_denied) => Err(PickError::Denied(details())),
        _ => Err(PickError::NoMember(details())),
    }
}

/// Checks that `needed` distinct members of `cluster` are in sync.
pub fn require(answers: &[Answer], cluster: u64, needed: usize) -> Result<(), PickError> {
    let in_sync = answers.iter().filter_map(|(_, condition)| match condition {
        Condition::InSync(ids) if ids.cluster == cluster => Some(ids.member),
        _ => None,
    });
    let available = in_sync.collect::<BTreeSet<_>>().len();
    if available >= needed {
        return Ok(());
    }
    let details = describe(answers, |condition| Some(condition.to_string()));
    Err(PickError::TooFew { available, needed, details })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::Security;

    const LEARNER: Condition = Condition::Failed(CallError::Learner);

    fn in_sync(cluster: u64, member: u64) -> Condition {
        Condition::InSync(Ids { cluster, member })
    }

    fn stale() -> Condition {
        Condition::Stale(Ids { cluster: 1, member: 9 }, "no leader".to_owned())
    }

    fn answers(conditions: &[Condition]) -> Vec<Answer> {
        conditions
            .iter()
            .map(|condition| (Endpoint::loopback(Security::Plain), condition.clone()))
            .collect()
    }

    #[test]
    fn the_first_member_in_sync_wins_even_when_stale_ones_are_allowed() {
        let answers = answers(&[LEARNER, stale(), in_sync(1, 1), in_sync(1, 2)]);
        assert_eq!(choose(&answers, Freshness::Proven), Ok(2));
        assert_eq!(choose(&answers, Freshness::AllowStale), Ok(2));
    }

    #[test]
    fn a_learner_is_no_excuse_when_other_members_are_down() {
        let down = Condition::Failed(CallError::Other("refused".to_owned()));
        let answers = answers(&[LEARNER, down]);
        assert!(matches!(choose(&answers, Freshness::Proven), Err(PickError::NoMember(_))));
    }

    #[test]
    fn two_addresses_of_one_member_count_once() {
        let answers = answers(&[in_sync(1, 1), in_sync(1, 1), in_sync(2, 2), stale()]);
        assert!(matches!(require(&answers, 1, 2), Err(PickError::TooFew { available: 1, .. })));
    }
}
