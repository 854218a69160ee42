//! A segment that passes its checks gives exactly the revisions in its name, and replays into a sound
//! database with the keys that they leave.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::support::{DATABASE, assert_one_line, file_of, now};
use crate::archive::Keys;
use crate::changelog::frame::Frame;
use crate::changelog::{Batch, Data, LogPosition, Segment, SegmentName, Timeline, read_open};
use crate::db::bolt::ReadPages;
use crate::db::{Appender, Checker, KeyStates, Keyspace};
use crate::model::{KeyValue, Revision};

const NAME: &str = "00000000000000ff-204-204-0-0.seg";
const TIMELINE: &str = r#"{"version":1,"id":"00000000000000ff","number":2,"nodeName":"cp-1",
"clusterId":"ab","began":{"revision":204,"at":"2026-12-25T06:00:00.25Z"},"cause":"compacted"}"#;

pub fn seeds() -> Vec<Vec<u8>> {
    let put = |key: &str, size| KeyValue {
        key: key.into(),
        value: vec![7; size],
        version: 1,
        lease: 5,
        ..KeyValue::default()
    };
    let changes = [
        vec![put("a", 10), put("b", 5000)],
        vec![KeyValue::deletion("a".into())],
        vec![put("c", 0)],
    ];
    let revisions = changes.map(|changes| Revision { changes, ..Revision::default() }).into();
    let batch = Batch { revisions, ttls: [(5, 900)].into() };
    let (_, frames) = segment_of(batch.clone());
    vec![batch.encode_to_vec(), frames, NAME.into(), TIMELINE.into()]
}

pub fn check(input: &[u8]) {
    let blank: SegmentName = NAME.parse().unwrap();
    if let Ok(name) = String::from_utf8_lossy(input).parse::<SegmentName>() {
        assert_eq!(name.to_string().as_bytes(), input);
    }
    if let Ok(timeline) = Timeline::from_json(input, blank.timeline).inspect_err(assert_one_line) {
        assert_eq!(Timeline::from_json(&timeline.to_json(), blank.timeline), Ok(timeline));
    }
    for bytes in [input.to_vec(), with_right_checksums(input)] {
        if let Ok(Some((name, bytes))) = read_open(bytes) {
            assert_eq!(name.to_string().parse(), Ok(name));
            drop(read(name, bytes));
        }
    }
    if let Ok(batch) = Batch::decode(input) {
        let (name, bytes) = segment_of(batch);
        replay(&read(name, bytes.into()).expect("what was written reads back"));
    }
}

fn with_right_checksums(mut rest: &[u8]) -> Vec<u8> {
    let mut repaired = Vec::new();
    while let Ok(frame) = Frame::parse_unchecked(rest) {
        repaired.extend(frame.encode());
        rest = &rest[frame.size()..];
    }
    [&repaired, rest].concat()
}

/// As etcd could have sent it after the sample's last revision, with an idle frame after it.
fn segment_of(mut batch: Batch) -> (SegmentName, Vec<u8>) {
    for revision in &mut batch.revisions {
        revision.changes.retain(|change| !change.key.is_empty());
    }
    batch.revisions.retain(|revision| !revision.changes.is_empty());
    let mut covers: SegmentName = NAME.parse().unwrap();
    for revision in &mut batch.revisions {
        covers.end.revision += 1;
        revision.number = covers.end.revision;
        revision.changes.iter_mut().for_each(|change| change.mod_revision = covers.end.revision);
    }
    let idle =
        SegmentName { after: covers.end, end: LogPosition { at: now(), ..covers.end }, ..covers };
    let frames = [
        Frame { covers, digest: None, body: &batch.pack(None).unwrap() }.encode(),
        Frame { covers: idle, digest: None, body: &[] }.encode(),
    ];
    (SegmentName { end: idle.end, ..covers }, frames.concat())
}

fn read(name: SegmentName, bytes: Bytes) -> Option<Vec<Revision>> {
    let (segment, keys) = (
        Segment::check(name, Data::Memory(bytes)).inspect_err(assert_one_line).ok()?,
        Keys::default(),
    );
    let batches: Vec<_> =
        segment.batches(&keys).collect::<Result<_, _>>().inspect_err(assert_one_line).ok()?;
    let revisions: Vec<_> = batches.into_iter().flat_map(|batch| batch.revisions).collect();
    assert!(
        revisions
            .iter()
            .map(|revision| revision.number)
            .eq(name.after.revision + 1..=name.end.revision)
    );
    let moment = segment.moment(now(), &keys).unwrap().position;
    assert!((name.after.revision..=name.end.revision).contains(&moment.revision));
    Some(revisions)
}

fn replay(revisions: &[Revision]) {
    let values = |database: &Keyspace| -> BTreeMap<_, _> {
        let entries = database.entries(u64::MAX, |key| key.len() < 4).unwrap().into_iter();
        entries.map(|(key, entry)| (key, database.value(&entry).unwrap())).collect()
    };
    let (replayed, compacted) = (Keyspace(file_of(DATABASE)), Keyspace(file_of(&[])));
    let (mut expected, last) = (values(&replayed), 204 + revisions.len() as u64);
    let mut states = KeyStates::of(&replayed.0, None, || Ok(())).unwrap();
    for revision in revisions {
        for change in revision.changes.iter().filter(|change| change.key.len() < 4) {
            expected.remove(&change.key);
            expected.extend(
                (!change.is_deletion()).then(|| (change.key.clone(), change.value.clone())),
            );
        }
        states.apply(revision).unwrap();
    }
    states.mismatch().inspect(assert_one_line);
    let compaction = states.compaction();
    compaction.copy((&replayed.0, ReadPages::Keep), &compacted.0, |_| Ok(())).unwrap();
    for (database, compaction) in [(&replayed, None), (&compacted, Some(&compaction))] {
        let mut appender = Appender::new(&database.0, compaction).unwrap();
        for revision in revisions {
            appender.append(revision, |_| Ok(())).unwrap();
        }
        appender.finish(&states, &BTreeMap::new()).unwrap();
    }
    for database in [replayed, compacted] {
        assert_eq!(Checker::of_database(&database.0, || Ok(())).unwrap().revision(), Some(last));
        assert_eq!(values(&database), expected);
    }
}
