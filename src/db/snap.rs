//! The raft snapshot of a restored member.
//!
//! It is what makes etcd send the whole database to a member that joins later. Without it the
//! newcomer would replay the short log, and silently get none of the keys. etcd 3.4 and 3.5 also
//! read the membership from the v2 store inside it.

use prost::Message;
use serde_json::{Map, Value, json};

use super::Membership;
use super::raft::{ConfState, RaftFile, TERM};

/// The raft snapshot that belongs in `member/snap`.
pub fn snap_file(membership: &Membership) -> RaftFile {
    let index = membership.last_index();
    let metadata = Metadata { conf_state: ConfState::of(membership), index, term: TERM };
    let data = Snapshot { store: v2_store(membership).to_string(), metadata }.encode_to_vec();
    let contents = Checked { crc: crc32c::crc32c(&data), data }.encode_to_vec();
    RaftFile { name: format!("{TERM:016x}-{index:016x}.snap"), contents }
}

fn v2_store(membership: &Membership) -> Value {
    let members = membership.members().iter().map(|member| {
        let path = format!("/0/members/{}", member.id);
        let files = [
            ("raftAttributes", json!({"peerURLs": member.peer_urls})),
            ("attributes", json!({"name": member.name})),
        ];
        let files =
            files.map(|(name, value)| node(&format!("{path}/{name}"), &value.to_string(), None));
        folder(&path, files)
    });
    let (_, root) = folder("/", [folder("/0", [folder("/0/members", members)]), folder("/1", [])]);
    json!({"Root": root, "CurrentIndex": membership.last_index(), "CurrentVersion": 2})
}

type Named = (String, Value);

fn folder(path: &str, children: impl IntoIterator<Item = Named>) -> Named {
    node(path, "", Some(&children.into_iter().collect()))
}

fn node(path: &str, value: &str, children: Option<&Map<String, Value>>) -> Named {
    let node = json!({
        "Path": path, "CreatedIndex": 0, "ModifiedIndex": 0, "ExpireTime": "0001-01-01T00:00:00Z",
        "Value": value, "Children": children,
    });
    (path.rsplit('/').next().unwrap_or_default().to_owned(), node)
}

#[derive(Message)]
struct Checked {
    #[prost(uint32, required, tag = "1")]
    crc: u32,
    #[prost(bytes = "vec", required, tag = "2")]
    data: Vec<u8>,
}

#[derive(Message)]
struct Snapshot {
    #[prost(string, required, tag = "1")]
    store: String,
    #[prost(message, required, tag = "2")]
    metadata: Metadata,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, required, tag = "1")]
    conf_state: ConfState,
    #[prost(uint64, required, tag = "2")]
    index: u64,
    #[prost(uint64, required, tag = "3")]
    term: u64,
}
