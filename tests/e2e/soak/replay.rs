//! Restores through a node's change log, and compares the result with the source's `HashKV`.

use std::fs;

use super::config::{LOG_JOB, NODES};
use super::hash_kv::History;
use super::lane::Lane;

impl Lane<'_> {
    /// From its oldest kept snapshot to the log's end. A fault may cause a refusal, but never other data.
    pub fn replay(&self, store: &str) -> Option<String> {
        let (node, tally) = (&self.host.node, &self.world.tally);
        let base = self.folder.oldest_kept(&format!("{LOG_JOB}-{}", NODES[self.host.number]));
        // In the store, the log that reaches furthest may be the encrypting node's.
        let flags = format!("--from {store} --identity {}", self.world.key.file);
        let ran = node.run(&format!("export {base} --to-revision end {flags} -o replayed"));
        if ran.code != Some(0) {
            if ran.stderr.contains("gap") {
                tally.count_replay("refused at a gap");
            } else {
                tally.count_replay("refused otherwise");
                println!("{}", ran.stderr.trim_end());
            }
            return Some(ran.stderr);
        }
        let database = fs::read(node.path("replayed")).unwrap();
        fs::remove_file(node.path("replayed")).unwrap();
        let history = History::read(&database);
        let source = self.world.source.hashes().at(history.revision());
        assert_eq!(history.hash(source.compacted), source.hash, "{}", ran.stdout);
        if !ran.stdout.contains("change log") {
            tally.count_replay("of a snapshot alone");
            return Some(ran.stdout);
        }
        tally.count_replay("exact");
        None
    }
}
