//! Writes hours or weeks of change log in seconds, in the format that docs/formats.md describes.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use prost::Message;
use sha2::{Digest, Sha256};

use super::node::entries;
use super::{Etcd, Node, RUNTIME, libfaketime};

#[derive(Clone, Message)]
pub struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    create_revision: u64,
    #[prost(uint64, tag = "3")]
    pub mod_revision: u64,
    #[prost(uint64, tag = "4")]
    pub version: u64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
}

#[derive(Message)]
struct Revision {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(uint64, tag = "2")]
    received: u64,
    #[prost(message, repeated, tag = "4")]
    changes: Vec<KeyValue>,
}

#[derive(Message)]
struct Batch {
    #[prost(message, repeated, tag = "1")]
    revisions: Vec<Revision>,
}

impl KeyValue {
    pub fn of(found: &etcd_client::KeyValue) -> Self {
        Self {
            key: found.key().to_vec(),
            create_revision: found.create_revision().unsigned_abs(),
            mod_revision: found.mod_revision().unsigned_abs(),
            version: found.version().unsigned_abs(),
            value: found.value().to_vec(),
        }
    }

    pub fn deletion(key: &str) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// Makes the write in `etcd`, so that the log stays true to it.
    pub fn put(etcd: &Etcd, key: &str, value: &str) -> Self {
        etcd.put(key, value);
        Self::of(&RUNTIME.block_on(etcd.client(0).get(key, None)).unwrap().kvs()[0])
    }
}

/// A revision, and a time in microseconds.
type Position = (u64, u64);

/// The ends of some nodes' timelines, which all get the same revisions.
#[derive(Clone)]
pub struct AgedLog {
    pub revision: u64,
    /// In microseconds.
    pub time: u64,
    timelines: Vec<Timeline>,
}

#[derive(Clone)]
struct Timeline {
    id: u64,
    folder: PathBuf,
    after: Position,
    end: Position,
    frames: Vec<u8>,
}

/// Makes the node's commands run with a clock that is this far behind.
pub fn set_back(node: &mut Node, by: Duration) {
    node.set_env("LD_PRELOAD", libfaketime().to_str().unwrap());
    node.set_env("DONT_FAKE_MONOTONIC", "1");
    node.set_env("FAKETIME", format!("-{}", by.as_secs()));
}

impl AgedLog {
    /// Has each node's daemon begin a timeline with a snapshot, `age` ago.
    pub fn begin(nodes: &mut [Node], etcd: &Etcd, age: Duration) -> Self {
        etcd.put("/first", "1");
        for node in &mut *nodes {
            set_back(node, age);
        }
        let daemons: Vec<_> = nodes.iter().map(Node::daemon).collect();
        for daemon in &daemons {
            daemon.wait_for_log(": saved ", 1);
            daemon.wait_until_idle();
        }
        let revision = etcd.put("/first", "2");
        for (node, mut daemon) in nodes.iter_mut().zip(daemons) {
            node.wait_for_log_in("local", revision);
            daemon.stop();
            set_back(node, Duration::ZERO);
        }
        let timelines: Vec<_> = nodes.iter().map(Timeline::of).collect();
        let time = timelines.iter().map(|timeline| timeline.end.1).max().unwrap();
        Self { revision, time, timelines }
    }

    pub fn timestamp(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.time.cast_signed()).unwrap()
    }

    /// Appends a frame in which each change is a revision, `pause` after the one before it.
    pub fn append(&mut self, changes: impl IntoIterator<Item = KeyValue>, pause: Duration) {
        let revision = |change| {
            self.revision += 1;
            self.time += u64::try_from(pause.as_micros()).unwrap();
            Revision { number: self.revision, received: self.time, changes: vec![change] }
        };
        let batch = Batch { revisions: changes.into_iter().map(revision).collect() };
        let body = zstd::bulk::compress(&batch.encode_to_vec(), 1).unwrap();
        for timeline in &mut self.timelines {
            let after = std::mem::replace(&mut timeline.end, (self.revision, self.time));
            let mut frame = b"etcd-log\0\x01\0\0".to_vec();
            frame.extend(u32::try_from(body.len()).unwrap().to_be_bytes());
            for field in [timeline.id, after.0, after.1, self.revision, self.time, 0, 0] {
                frame.extend(field.to_be_bytes());
            }
            frame.extend(&body);
            frame.extend(Sha256::digest(&frame));
            timeline.frames.extend(frame);
        }
    }

    /// Completes a segment on each node's disk, and returns the first node's.
    pub fn seal(&mut self) -> PathBuf {
        let seal = |Timeline { id, folder, after, end, frames }: &mut Timeline| {
            let after = std::mem::replace(after, *end);
            let name = format!("{id:016x}-{}-{}-{}-{}.seg", after.0, end.0, after.1, end.1);
            fs::write(folder.join(&name), std::mem::take(frames)).unwrap();
            folder.join(name)
        };
        self.timelines.iter_mut().map(seal).collect::<Vec<_>>().remove(0)
    }
}

impl Timeline {
    fn of(node: &Node) -> Self {
        let end = |name: &str| {
            let parts: Vec<_> = name.strip_suffix(".seg")?.split('-').collect();
            let id = u64::from_str_radix(parts[0], 16).unwrap();
            Some(((parts[2].parse().unwrap(), parts[4].parse().unwrap()), id))
        };
        let folder = node.snapshot(".changelog");
        let (end, id) = entries(&folder).iter().filter_map(|name| end(name)).max().unwrap();
        Self { id, folder, after: end, end, frames: Vec::new() }
    }
}
