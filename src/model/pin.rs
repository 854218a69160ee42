//! The small JSON file that exempts a snapshot from retention, or that lifts such an exemption.
//!
//! Each store may hold one for a snapshot, and any node may write it. The latest of them counts, so
//! unpinning writes a file too: a deleted one would come back from another store.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::versioned::{self, FormatError};
use super::{Fingerprint, Head, HistoryId, Owner, SnapshotName};
use crate::sys::PROGRAM;

const VERSION: u64 = 1;
/// By then every node has seen that a pin was lifted, even one that was away.
const SPENT_AFTER: SignedDuration = SignedDuration::from_hours(90 * 24);

/// The stored state of one snapshot's pin.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    version: u64,
    pub state: PinState,
    changed_at: Timestamp,
    /// What happened to etcd after this snapshot. It stays when the state changes, so that the
    /// same event raises no second alarm.
    #[serde(default, rename = "upheaval")]
    pub suspected_loss: Option<String>,
    /// Where that was. The first release did not write it down.
    #[serde(default, rename = "break")]
    pub at: Option<Break>,
    /// The history that the node was on whose operator pinned or unpinned it.
    pub chosen_on: Option<HistoryId>,
    /// An operator had pinned the snapshot before this alarm, so it stays if the alarm is lifted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_pinned: bool,
}

/// The place in a history at which data may have been lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Break {
    pub history: HistoryId,
    /// The pinned snapshot.
    pub after: Head,
    /// The revision by which most keys were gone. Without one, the history ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys_gone_by: Option<u64>,
    /// The next history began with over twice the keys, as when a wipe is undone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_recovery: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PinState {
    Unpinned,
    /// Pinned because of a suspected data loss, which nobody has looked at yet.
    Alarm,
    Pinned,
    /// The file is there, so it counts as a pin.
    Unreadable,
}

impl Pin {
    pub const FOLDER: &str = ".pins";
    pub const MAX_SIZE: usize = 64 << 10;

    pub fn key(name: &SnapshotName) -> String {
        format!("{}/{name}.json", Self::FOLDER)
    }

    /// Where this goes in a store that will not replace the file at [`Self::key`].
    pub fn addendum_key(&self, name: &SnapshotName) -> String {
        format!("{}/{name}.{}.json", Self::FOLDER, Fingerprint::of(&self.to_json()))
    }

    /// The snapshot that a pin file or an addendum is for, by the file's name.
    pub fn subject(file_name: &str) -> Option<SnapshotName> {
        let stem = file_name.strip_suffix(".json")?;
        let addendum = stem.rsplit_once('.').filter(|(_, end)| end.parse::<Fingerprint>().is_ok());
        addendum.map_or(stem, |(name, _)| name).parse().ok()
    }

    /// The same on every node that sees the suspected loss. It wins over an `earlier` one that was lifted.
    pub fn alarm(
        suspected_loss: String,
        at: Break,
        earlier: Option<&Self>,
        noticed_at: Timestamp,
    ) -> Self {
        let was_pinned = earlier.is_some_and(Self::is_wanted);
        let earlier = earlier.filter(|pin| pin.suspected_loss.is_some());
        Self {
            was_pinned,
            suspected_loss: Some(suspected_loss),
            at: Some(at),
            ..Self::chosen(PinState::Alarm, None, earlier, noticed_at)
        }
    }

    /// An operator's choice. It wins over `earlier`, whatever that node's clock said.
    pub fn chosen(
        state: PinState,
        chosen_on: Option<HistoryId>,
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Self {
        let after =
            earlier.and_then(|pin| pin.changed_at.checked_add(SignedDuration::from_secs(1)).ok());
        let suspected_loss = earlier.and_then(|pin| pin.suspected_loss.clone());
        let changed_at = after.map_or(now, |at| at.max(now));
        Self {
            version: VERSION,
            state,
            changed_at,
            suspected_loss,
            chosen_on,
            at: earlier.and_then(|pin| pin.at),
            was_pinned: false,
        }
    }

    /// The same pin, set again now. It wins over a `later` choice.
    pub fn renewed(&self, later: Option<&Self>, now: Timestamp) -> Self {
        let Self { changed_at, .. } = Self::chosen(self.state, None, later.or(Some(self)), now);
        Self { changed_at, ..self.clone() }
    }

    /// What is left of an alarm that was a mistake.
    pub fn lifted(&self) -> Self {
        let state = if self.was_pinned { PinState::Pinned } else { PinState::Unpinned };
        Self::chosen(state, None, Some(self), Timestamp::UNIX_EPOCH)
    }

    /// The one that counts of two stores' files for one snapshot.
    pub fn merge(&self, other: &Self) -> Self {
        let (winner, loser) = if other.outranks(self) { (other, self) } else { (self, other) };
        // An operator who could not see the lifted alarm has pinned it since.
        if !winner.holds()
            && loser.state == PinState::Pinned
            && loser.changed_at > winner.changed_at
        {
            return Self {
                suspected_loss: winner.suspected_loss.clone(),
                at: winner.at,
                ..loser.clone()
            };
        }
        let hides_a_pin = winner.state == PinState::Alarm && loser.is_wanted();
        Self { was_pinned: winner.was_pinned || hides_a_pin, ..winner.clone() }
    }

    /// Whether an operator has pinned it.
    fn is_wanted(&self) -> bool {
        self.state == PinState::Pinned || self.was_pinned
    }

    /// Reads a pin. An unreadable one counts as a pin, since it is no reason to delete a snapshot.
    pub fn from_json(json: &[u8]) -> Self {
        versioned::read(json, VERSION, Self::MAX_SIZE).unwrap_or_else(|error| Self {
            version: if let FormatError::Newer(version) = error { version } else { VERSION },
            state: PinState::Unreadable,
            changed_at: Timestamp::UNIX_EPOCH,
            suspected_loss: None,
            at: None,
            chosen_on: None,
            was_pinned: false,
        })
    }

    pub fn to_json(&self) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(self)).into_bytes()
    }

    /// Whether it keeps the snapshot from being pruned.
    pub fn holds(&self) -> bool {
        self.state != PinState::Unpinned
    }

    /// Where its history ended, if that is why it was pinned.
    pub fn end(&self) -> Option<Break> {
        self.at.filter(|at| at.keys_gone_by.is_none())
    }

    /// What to tell the operator, while it is an alarm.
    pub fn alarm_text(&self, name: &SnapshotName, owner: Owner) -> Option<String> {
        let what = self.suspected_loss.as_deref().filter(|_| self.state == PinState::Alarm)?;
        let condition = if owner == Owner::Unconfirmed {
            ", but only if that cluster no longer runs on its own machines (this one will then prune its snapshots)"
        } else {
            ""
        };
        // After a deletion the history goes on, so the end of its log lacks the keys too.
        let were_deleted =
            self.at.map_or(what.starts_with("etcd's keys fell"), |at| at.keys_gone_by.is_some());
        let remedy = if were_deleted {
            format!(
                "if data was lost, `{PROGRAM} recover --snapshot {name} --prefix= --apply` puts the missing keys back"
            )
        } else if self.at.is_some_and(|at| at.is_recovery) {
            "it has far fewer keys than what came after it".to_owned()
        } else {
            format!(
                "if data was lost, `{PROGRAM} restore {name} --to-revision end --dry-run` shows how to restore it"
            )
        };
        let before = if self.was_pinned { "; it had been pinned by hand before" } else { "" };
        Some(format!(
            "{name} is pinned, since {}; {remedy}{before}; to end this warning{condition}, keep it with `{PROGRAM} pin {name}` or release it with `{PROGRAM} unpin {name}`",
            crate::sys::text::one_line(what)
        ))
    }

    /// Whether its file can go, once its snapshot has.
    pub fn is_spent(&self, now: Timestamp) -> bool {
        !self.holds()
            && self.suspected_loss.is_none()
            && self.changed_at.duration_until(now) > SPENT_AFTER
    }

    /// Fails if a newer release wrote it, so that it must stay as it is.
    pub fn check_version(&self) -> Result<(), FormatError> {
        if self.version > VERSION { Err(FormatError::Newer(self.version)) } else { Ok(()) }
    }

    /// A choice that was made without knowing of a suspected loss does not outrank its alarm, and no
    /// file hides one from a newer release.
    pub fn outranks(&self, other: &Self) -> bool {
        let rank = |pin: &Self| {
            let (is_newer, is_unreadable) =
                (pin.version > VERSION, pin.state == PinState::Unreadable);
            (is_newer, is_unreadable, pin.suspected_loss.is_some(), pin.changed_at, pin.state)
        };
        rank(self) > rank(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_choice_counts_even_if_it_was_made_without_seeing_the_alarm() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let end = Break {
            history: HistoryId([1; 8]),
            after: Head::default(),
            keys_gone_by: None,
            is_recovery: false,
        };
        let alarm = Pin::alarm("etcd was wiped".to_owned(), end, None, at(10));
        let unpinned = Pin::chosen(PinState::Unpinned, None, Some(&alarm), at(20));
        for (second, state) in [(15, PinState::Unpinned), (30, PinState::Pinned)] {
            let pinned = Pin::chosen(PinState::Pinned, None, None, at(second));
            for merged in [pinned.merge(&unpinned), unpinned.merge(&pinned)] {
                assert_eq!((merged.state, merged.at), (state, Some(end)));
            }
        }
    }
}
