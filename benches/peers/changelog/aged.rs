//! A log of many hours of lease renewals. Its segments are made here, since etcd would take as long.

use std::fs;

use etcd_client::GetOptions;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::lab::node::entries;
use crate::lab::{self, Node, RUNTIME};
use crate::measure::{self, Contender};
use crate::objects::Generator;
use crate::rig::Rig;
use crate::table::{self, ratio};

const HOURS: u64 = 12;
const LEASES: usize = 1000;
const WRITES_A_SECOND: u64 = 100;
/// With the default `flush` and `upload`, a frame covers a second and a segment ten.
const FRAMES_IN_A_SEGMENT: u64 = 10;
const MICROSECONDS: u64 = 1_000_000;

// The stored format, as docs/formats.md describes it.

#[derive(Clone, Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    create_revision: u64,
    #[prost(uint64, tag = "3")]
    mod_revision: u64,
    #[prost(uint64, tag = "4")]
    version: u64,
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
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

pub fn run(rounds: u8, seed: u64) {
    let (mut rig, mut generator) = (Rig::start(rounds), Generator::new(seed));
    rig.put((0..LEASES).map(|_| generator.lease()));
    let job = "[jobs.bench]\nschedule = '@yearly'\nchangelog = true\n";
    let mut node = Node::new(rig.etcd.url(), job);
    node.set_env("LD_PRELOAD", lab::libfaketime().to_str().unwrap());
    node.set_env("DONT_FAKE_MONOTONIC", "1");
    node.set_env("FAKETIME", format!("-{}h", HOURS + 1));
    let mut daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    node.wait_for_log_in("local", rig.etcd.put("/first", ""));
    daemon.stop();

    let mut log = Log::continuing(&node, &rig);
    rig.etcd.stop_all();
    for _ in 0..HOURS * 3600 / FRAMES_IN_A_SEGMENT {
        let (name, bytes) = log.segment();
        fs::write(node.snapshot(".changelog").join(name), bytes).unwrap();
    }

    let reader = Node::new("unix://none", "");
    fs::rename(node.path("state"), reader.path("state")).unwrap();
    reader.configure(job);
    let restore = |name: &str, flags: &str| {
        let mut restore =
            reader.command(&format!("restore latest --to-revision end {flags}--data-dir"));
        restore.arg(rig.folder().join("etcd"));
        rig.contender(name, [restore])
    };
    let contenders =
        [restore("`restore`", ""), restore("`restore --bump-revision 0`", "--bump-revision 0 ")];
    let results = measure::interleave(&contenders, rounds, Contender::run);
    let live: usize = log.leases.iter().map(|lease| lease.key.len() + lease.value.len()).sum();
    let live = measure::mebibytes(live as u64);
    let title = format!("Restore through {HOURS} hours of lease renewals, {live:.2} MiB live");
    table::costs(&title, &contenders, &results);
    table::heading("That, as ratios to the whole history", &["Figure", "Median"]);
    ratio("wall", &results[0], &results[1], |cost| cost.wall);
    ratio("CPU", &results[0], &results[1], |cost| cost.cpu);
}

/// The end of a timeline, and the keys as they are there.
struct Log {
    timeline: u64,
    revision: u64,
    time: u64,
    leases: Vec<KeyValue>,
}

impl Log {
    fn continuing(node: &Node, rig: &Rig) -> Self {
        let end = |name: &str| {
            let parts: Vec<_> = name.strip_suffix(".seg")?.split('-').collect();
            let timeline = u64::from_str_radix(parts[0], 16).unwrap();
            Some((parts[4].parse().unwrap(), parts[2].parse().unwrap(), timeline))
        };
        let names = entries(&node.snapshot(".changelog"));
        let (time, revision, timeline) = names.iter().filter_map(|name| end(name)).max().unwrap();
        let all = Some(GetOptions::new().with_prefix());
        let found = RUNTIME.block_on(rig.etcd.client(0).get("/registry/leases/", all)).unwrap();
        let lease = |found: &etcd_client::KeyValue| KeyValue {
            key: found.key().to_vec(),
            create_revision: found.create_revision().unsigned_abs(),
            mod_revision: found.mod_revision().unsigned_abs(),
            version: found.version().unsigned_abs(),
            value: found.value().to_vec(),
        };
        Self { timeline, revision, time, leases: found.kvs().iter().map(lease).collect() }
    }

    fn segment(&mut self) -> (String, Vec<u8>) {
        let (after, from) = (self.revision, self.time);
        let bytes = (0..FRAMES_IN_A_SEGMENT).flat_map(|_| self.frame()).collect();
        let Self { timeline, revision, time, .. } = self;
        (format!("{timeline:016x}-{after}-{revision}-{from}-{time}.seg"), bytes)
    }

    fn frame(&mut self) -> Vec<u8> {
        let (after, from) = (self.revision, self.time);
        let batch = Batch { revisions: (0..WRITES_A_SECOND).map(|_| self.renewal()).collect() };
        let body = zstd::bulk::compress(&batch.encode_to_vec(), 1).unwrap();
        let mut frame = b"etcd-log\0\x01\0\0".to_vec();
        frame.extend(u32::try_from(body.len()).unwrap().to_be_bytes());
        for field in [self.timeline, after, from, self.revision, self.time, 0, 0] {
            frame.extend(field.to_be_bytes());
        }
        frame.extend(body);
        frame.extend(Sha256::digest(&frame));
        frame
    }

    fn renewal(&mut self) -> Revision {
        self.revision += 1;
        self.time += MICROSECONDS / WRITES_A_SECOND;
        let lease = &mut self.leases[usize::try_from(self.revision).unwrap() % LEASES];
        (lease.mod_revision, lease.version) = (self.revision, lease.version + 1);
        *lease.value.last_chunk_mut().unwrap() = self.time.to_be_bytes();
        Revision { number: self.revision, received: self.time, changes: vec![lease.clone()] }
    }
}
