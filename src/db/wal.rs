//! The first WAL file of a restored member: who the members are, and that a snapshot covers it all.

use bytes::BufMut;
use prost::Message;

use super::raft::{ConfState, RaftFile, TERM};
use super::{Member, Membership};

#[derive(Clone, Copy)]
enum Kind {
    Metadata = 1,
    Entry = 2,
    State = 3,
    Crc = 4,
    Snapshot = 5,
}

/// The first WAL file of the member `own`.
pub fn wal_file(membership: &Membership, own: &Member) -> serde_json::Result<RaftFile> {
    let last = membership.last_index();
    let mut wal = Wal::default();
    wal.append(Kind::Crc, None);
    wal.put(Kind::Metadata, &Metadata { member: own.id.0, cluster: membership.cluster_id() });
    wal.put(Kind::Snapshot, &Snapshot::default());
    for (member, index) in membership.members().iter().zip(1..) {
        let context = serde_json::to_vec(member)?;
        let add = ConfChange { id: 0, kind: ADD_NODE, member: member.id.0, context };
        let entry = Entry { kind: CONF_CHANGE, term: TERM, index, data: add.encode_to_vec() };
        wal.put(Kind::Entry, &entry);
    }
    let vote = membership.members().first().map_or(0, |member| member.id.0);
    wal.put(Kind::State, &HardState { term: TERM, vote, commit: last });
    let conf_state = Some(ConfState::of(membership));
    wal.put(Kind::Snapshot, &Snapshot { index: last, term: TERM, conf_state });
    Ok(RaftFile { name: format!("{0:016x}-{0:016x}.wal", 0), contents: wal.bytes })
}

#[derive(Default)]
struct Wal {
    bytes: Vec<u8>,
    /// The checksum of all records' data so far.
    crc: u32,
}

impl Wal {
    fn put(&mut self, kind: Kind, message: &impl Message) {
        self.append(kind, Some(message.encode_to_vec()));
    }

    fn append(&mut self, kind: Kind, data: Option<Vec<u8>>) {
        self.crc = crc32c::crc32c_append(self.crc, data.as_deref().unwrap_or_default());
        let record = Record { kind: kind as u64, crc: self.crc, data }.encode_to_vec();
        // Frames are padded to eight bytes, and the top byte of their length says by how much.
        let padding = record.len().next_multiple_of(8) - record.len();
        let flag = if padding > 0 { (0x80 | padding as u64) << 56 } else { 0 };
        self.bytes.put_u64_le(record.len() as u64 | flag);
        self.bytes.put_slice(&record);
        self.bytes.put_bytes(0, padding);
    }
}

const CONF_CHANGE: u64 = 1;
const ADD_NODE: u64 = 0;

#[derive(Message)]
struct Record {
    #[prost(uint64, required, tag = "1")]
    kind: u64,
    #[prost(uint32, required, tag = "2")]
    crc: u32,
    #[prost(bytes = "vec", optional, tag = "3")]
    data: Option<Vec<u8>>,
}

#[derive(Message)]
struct Metadata {
    #[prost(uint64, required, tag = "1")]
    member: u64,
    #[prost(uint64, required, tag = "2")]
    cluster: u64,
}

#[derive(Message)]
struct Snapshot {
    #[prost(uint64, required, tag = "1")]
    index: u64,
    #[prost(uint64, required, tag = "2")]
    term: u64,
    #[prost(message, optional, tag = "3")]
    conf_state: Option<ConfState>,
}

#[derive(Message)]
struct Entry {
    #[prost(uint64, required, tag = "1")]
    kind: u64,
    #[prost(uint64, required, tag = "2")]
    term: u64,
    #[prost(uint64, required, tag = "3")]
    index: u64,
    #[prost(bytes = "vec", required, tag = "4")]
    data: Vec<u8>,
}

#[derive(Message)]
struct ConfChange {
    #[prost(uint64, required, tag = "1")]
    id: u64,
    #[prost(uint64, required, tag = "2")]
    kind: u64,
    #[prost(uint64, required, tag = "3")]
    member: u64,
    #[prost(bytes = "vec", required, tag = "4")]
    context: Vec<u8>,
}

#[derive(Message)]
struct HardState {
    #[prost(uint64, required, tag = "1")]
    term: u64,
    #[prost(uint64, required, tag = "2")]
    vote: u64,
    #[prost(uint64, required, tag = "3")]
    commit: u64,
}
