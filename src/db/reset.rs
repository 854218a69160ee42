//! Turns a snapshot's database into that of a new cluster. Keys, leases and auth stay as they are.

use std::fs::File;

use anyhow::Context;
use prost::Message;

use super::Membership;
use super::bolt::{BoltFile, Edit, Records};
use super::keyspace::revisions;
use super::raft::{ConfState, TERM};
use super::records::{SCHEDULED_COMPACTION, revision_key};

/// What turning a snapshot into a new cluster's database has changed.
pub struct Reset {
    pub snapshot_revision: u64,
    /// The revision that etcd will start at.
    pub revision: u64,
    pub cleared_alarms: Vec<String>,
}

/// Gives `database` the new `membership`, clears its alarms, and raises its revision by `bump`.
pub fn reset(database: &File, membership: &Membership, bump: u64) -> anyhow::Result<Reset> {
    let bolt = BoltFile::open(database)?;
    let mut meta = bolt.records("meta")?;
    let (last_written, snapshot_revision) = revisions(&bolt)?;
    // They name members that no longer exist, and would make the new cluster refuse writes.
    let cleared_alarms = bolt.records("alarm")?.keys().map(|key| alarm_name(key)).collect();

    let mut edit = Edit::new(bolt);
    let mut revision = snapshot_revision;
    if bump > 0 {
        revision = bumped(last_written, snapshot_revision, bump)?;
        // Exactly etcdutl's way, empty entry included, so that members from either tool hash alike.
        edit.append("key", revision_key(revision), Vec::new())?;
        meta.insert(SCHEDULED_COMPACTION.to_vec(), revision_key(revision));
    }
    meta.insert(b"consistent_index".to_vec(), membership.last_index().to_be_bytes().to_vec());
    meta.insert(b"term".to_vec(), TERM.to_be_bytes().to_vec());
    meta.entry(b"confState".to_vec())
        .and_modify(|stale| *stale = ConfState::of(membership).to_json());
    edit.replace("meta", meta)?;

    let mut members = Records::new();
    for member in membership.members() {
        members.insert(member.id.to_string().into_bytes(), serde_json::to_vec(member)?);
    }
    edit.replace("members", members)?;
    edit.replace("members_removed", Records::new())?;
    edit.replace("alarm", Records::new())?;
    edit.commit()?;
    Ok(Reset { snapshot_revision, revision, cleared_alarms })
}

fn bumped(last_written: u64, revision: u64, bump: u64) -> anyhow::Result<u64> {
    let bumped = last_written.checked_add(bump).filter(|bumped| *bumped < 1 << 62);
    let bumped =
        bumped.context("--bump-revision is so large that etcd would run out of revisions")?;
    anyhow::ensure!(
        bumped > revision,
        "--bump-revision counts from the last written revision, {last_written}, and must pass the \
         compacted one, {revision}; give at least {}",
        (revision - last_written).saturating_add(1)
    );
    Ok(bumped)
}

fn alarm_name(key: &[u8]) -> String {
    #[derive(Message)]
    struct Alarm {
        #[prost(uint64, tag = "2")]
        kind: u64,
    }
    match Alarm::decode(key).map(|alarm| alarm.kind) {
        Ok(1) => "NOSPACE",
        Ok(2) => "CORRUPT",
        _ => "unknown",
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek, Write};

    use proptest::prelude::*;

    use super::*;
    use crate::db::records::Contents;
    use crate::db::{Checker, HashCheck};

    const SAMPLE: &[u8] = include_bytes!("../../tests/data/etcd-3.6.db");

    fn reset_sample(snapshot: &[u8], bump: u64) -> anyhow::Result<Contents> {
        let peer = ("new".to_owned(), "http://10.0.0.1:2380".parse().unwrap());
        let mut file = tempfile::tempfile()?;
        file.write_all(snapshot)?;
        reset(&file, &Membership::new([peer], "token").unwrap(), bump)?;

        let (mut edited, mut checker) = (Vec::new(), Checker::default());
        file.rewind()?;
        file.read_to_end(&mut edited)?;
        checker.feed(&edited);
        Ok(checker.finish(HashCheck::Skipped)?.contents?)
    }

    #[test]
    fn the_edited_database_passes_the_structure_check() {
        for bump in [0, 1000] {
            let contents = reset_sample(SAMPLE, bump).unwrap();
            assert_eq!(contents.revision, 204 + bump);
            let names: Vec<_> = contents.members.iter().map(|member| &member.name).collect();
            assert_eq!(names, ["new"]);
        }
        assert!(reset_sample(SAMPLE, u64::MAX).is_err());
    }

    #[test]
    fn no_bump_passes_the_largest_compaction() {
        assert!(bumped(0, u64::MAX, 1).is_err());
    }

    #[test]
    fn one_torn_meta_page_is_survived_and_repaired() {
        for page in [0, 4096] {
            let mut torn = SAMPLE.to_vec();
            torn[page + 40] ^= 1;
            assert_eq!(reset_sample(&torn, 0).unwrap().revision, 204);
        }
    }

    proptest! {
        /// `--allow-suspect` hands the editor databases that nothing has vouched for.
        #[test]
        fn a_damaged_database_gives_an_error_or_a_sound_result(
            changes in prop::collection::vec((2..12usize, 0..96usize, any::<u8>()), 1..8),
        ) {
            let mut damaged = SAMPLE.to_vec();
            for (page, offset, byte) in changes {
                damaged[page * 4096 + offset] = byte;
            }
            if let Ok(contents) = reset_sample(&damaged, 1000) {
                prop_assert!(contents.revision >= 1000 && contents.members.len() == 1);
            }
        }
    }
}
