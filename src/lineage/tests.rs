//! What the simulation does not reach: the first release's manifests, and a change of `cluster_name`.

use std::sync::LazyLock;

use jiff::Timestamp;

use super::{Lineage, Observation, Viewpoint};
use crate::model::{
    Compression, Fingerprint, HistoryId, JobName, NodeName, Origin, Owner, Position, Record,
    Sha256, SnapshotInfo, SnapshotName, Status, StoreName,
};

static NODE: LazyLock<NodeName> = LazyLock::new(|| "a".parse().unwrap());

/// As the first release wrote it. Only node `a`'s are on this disk.
fn released(node: &str, minute: i64, cluster_id: &str, revision: u64) -> Record {
    let (node, at) = (node.parse().unwrap(), Timestamp::from_second(minute * 60).unwrap());
    let name = SnapshotName::new(&JobName::default_job(), &node, at, Compression::Zip);
    let store = if node == *NODE { StoreName::local() } else { "offsite".parse().unwrap() };
    let info = SnapshotInfo {
        node_name: Some(node),
        origin: Origin::Job,
        sha256: Some(Sha256::of(name.to_string().as_bytes())),
        revision: Some(revision),
        cluster_id: Some(cluster_id.to_owned()),
        ..SnapshotInfo::default()
    };
    Record::new(name, store, Status::Successful, info)
}

fn lineage(records: &[Record]) -> Lineage<'_> {
    let viewpoint = Viewpoint { node: &NODE, cluster: None, instance: Fingerprint([0; 8]) };
    Lineage::new(records, &[], viewpoint)
}

/// Adds `snapshot`, as a run that knows of `records` would describe it.
fn take(records: &mut Vec<Record>, mut snapshot: Record) {
    let observation = Observation {
        position: Position::at(snapshot.info.revision.unwrap()),
        is_current: true,
        peers: None,
        samples: Vec::new(),
        timeline: None,
        new_id: HistoryId(snapshot.info.sha256.unwrap().prefix()),
    };
    lineage(records).describe(&mut snapshot.info, &observation);
    records.push(snapshot);
}

/// The rank of each one's history.
fn ranks(records: &[Record]) -> Vec<usize> {
    let lineage = lineage(records);
    records.iter().map(|copy| lineage.standing(copy).rank).collect()
}

#[test]
fn a_new_id_a_bump_or_a_falling_revision_begins_a_history() {
    for (cluster_id, revision, rank) in
        [("1", 20, 0), ("1", 30, 0), ("2", 30, 1), ("1", 1_000_000_010, 1), ("1", 15, 1)]
    {
        let records = [
            released("a", 1, "1", 10),
            released("a", 2, "1", 20),
            released("a", 3, cluster_id, revision),
        ];
        assert_eq!(ranks(&records), [0, 0, rank], "{cluster_id} at {revision}");
        assert_eq!(lineage(&records).conflict(), None);
    }
}

#[test]
fn another_nodes_clock_or_one_that_was_set_back_begins_none() {
    assert_eq!(ranks(&[released("a", 10, "1", 237), released("b", 13, "1", 37)]), [0, 0]);
    let mut records = [released("a", 10, "1", 32), released("a", 20, "1", 2)];
    records[0].info.taken_after = vec![records[1].name.taken()];
    assert_eq!(ranks(&records), [0, 0]);
}

#[test]
fn two_etcds_that_took_turns_are_two_clusters() {
    let records = [("a", 1, "1"), ("b", 2, "2"), ("a", 3, "1"), ("b", 4, "2")]
        .map(|(node, minute, id)| released(node, minute, id, 5));
    let lineage = lineage(&records);
    let owners = records.each_ref().map(|copy| lineage.standing(copy).owner);
    assert_eq!(
        owners,
        [Owner::ThisCluster, Owner::OtherCluster, Owner::ThisCluster, Owner::OtherCluster]
    );
    assert!(lineage.conflict().unwrap().1.contains("--cluster-id 2 "));
}

#[test]
fn an_upgrade_goes_on_with_the_history_and_sees_a_restore_whatever_the_clock() {
    let mut records = vec![released("a", 10, "1", 10), released("a", 20, "1", 20)];
    take(&mut records, released("a", 5, "1", 30));
    assert_eq!(ranks(&records), [0, 0, 0]);
    take(&mut records, released("a", 1, "1", 12));
    assert_eq!(ranks(&records), [0, 0, 0, 1]);
    assert_eq!(lineage(&records).conflict(), None);
}

#[test]
fn a_clone_that_took_another_cluster_name_is_no_longer_in_the_way() {
    let mut records = Vec::new();
    for (node, minute, id) in [("a", 1, "1"), ("b", 2, "2"), ("a", 3, "1")] {
        take(&mut records, released(node, minute, id, 5));
    }
    assert!(lineage(&records).conflict().is_some());
    take(&mut records, released("b", 4, "2", 5));
    records[3].info.cluster_name = Some("staging".parse().unwrap());
    assert_eq!(lineage(&records).conflict(), None);
}
