//! The nodes' configuration, and the series that follow from it.

use std::fmt::Write;

use crate::lab::Node;

pub const NODES: [&str; 3] = ["m0", "m1", "m2"];
/// It gets every fault but the kills, so that whatever it leaks adds up.
pub const SURVIVOR: usize = 0;
/// It encrypts, and has the private key.
pub const ENCRYPTING: usize = 1;
/// Its member's database is so large that [`PLAIN_JOB`] uploads it in parts.
pub const BULKY: usize = 2;
/// The number of a clone's node, which is none of [`NODES`].
pub const CLONE: usize = NODES.len();
pub const CLONE_NODE: &str = "staging";
pub const KEEP: usize = 2;
pub const CLUSTER_JOB: &str = "shared";
pub const LOG_JOB: &str = "a";
/// On [`BULKY`] it does not compress.
const PLAIN_JOB: &str = "b";

/// Each with its own keys.
const NODE_JOBS: [(&str, &str); 2] = [
    (
        LOG_JOB,
        "compression = 'zstd'\nchangelog = { flush = '200ms', upload = '1s', merge = '3s', window = '10s' }",
    ),
    (PLAIN_JOB, "compression = 'zip'\ncompression_level = 1"),
];
/// The survivor's alone. They upload nothing, which gets it through its runs in half the time.
pub const LOCAL_JOBS: [&str; 2] = ["c", "d"];

/// The key pair of [`ENCRYPTING`].
#[derive(Clone)]
pub struct Key {
    public: String,
    /// The path of the private key.
    pub file: String,
}

impl Key {
    /// Makes one in the folder of `keeper`.
    pub fn new(keeper: &Node) -> Self {
        Self { public: keeper.new_key("key"), file: keeper.path("key").display().to_string() }
    }
}

/// What follows `[etcd]`. Each reload brings another `generation`.
pub fn text(node: usize, hook: &str, store: &str, key: &Key, generation: usize) -> String {
    let mut text = String::new();
    if node == ENCRYPTING {
        let Key { public, file } = key;
        text = format!("[encryption]\nrecipients = ['{public}']\nidentity_file = '{file}'\n");
    }
    let mut job = |name: &str, every: &str, keys: &str| {
        write!(
            text,
            "[jobs.{name}]\nschedule = '@every {every}'\njitter = '0s'\nkeep = {KEEP}\n{keys}\n\
             timeout = '3s'\nmetadata = {{ generation = '{generation}' }}\n\
             before = {hook}\non_success = {hook}\non_failure = {hook}\nhook_timeout = '10m'\n"
        )
        .unwrap();
    };
    for (name, keys) in NODE_JOBS {
        let is_plain = node == BULKY && name == PLAIN_JOB;
        job(name, "1s", if is_plain { "compression = 'none'" } else { keys });
    }
    for name in LOCAL_JOBS.into_iter().filter(|_| node == SURVIVOR) {
        job(name, "1s", "compression = 'none'\nstores = []");
    }
    job(CLUSTER_JOB, "2s", "scope = 'cluster'\ncompression = 'zstd'");
    // A stall lasts as long as these timeouts. One that a busy machine causes is one more fault.
    format!("{text}{store}timeout = '2s'\n")
}

/// The series that a node may write and prune in the bucket.
pub fn series_of_node(node: usize) -> Vec<String> {
    let own = NODE_JOBS.iter().map(|(job, _)| format!("{job}-{}", NODES[node]));
    own.chain([format!("{CLUSTER_JOB}-prod")]).collect()
}

/// A snapshot's name without its time.
pub fn series_of(name: &str) -> &str {
    name.rsplit_once('-').map_or(name, |(series, _)| series)
}
