//! What one daemon holds at the start of each run, early in its life and late.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::lab::Node;
use crate::lab::node::entries;

/// With fewer, there is no early and late to speak of.
pub const MIN_RUNS: usize = 40;
/// The index's own bound on the failed runs that it remembers.
const MAX_FAILED_RECORDS: usize = 50;
/// A manifest's own bound on the histories that it names though no store has them any more.
const MAX_PRUNED_HISTORIES: usize = 8;

/// Each with how far it may rise. That covers a run's ups and downs, and does not grow with the runs.
const MEASURES: [(&str, usize); 5] = [
    ("anonymous memory, KiB", 2048),
    ("descriptors", 3),
    ("temporary files", 0),
    ("all files", 8),
    ("index, bytes", 8192),
];

#[derive(Default)]
pub struct Samples {
    runs: Vec<[usize; MEASURES.len()]>,
    most_histories: usize,
}

fn files_below(folder: &Path) -> Vec<String> {
    let is_counted = |name: &String| {
        name != ".pins" && !name.contains("changelog") && !name.contains("evidence")
    };
    let names = entries(folder).into_iter().filter(is_counted);
    names.flat_map(|name| [files_below(&folder.join(&name)), vec![name]].concat()).collect()
}

impl Samples {
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn take(&mut self, daemon: u32, node: &Node, mut index: Value) {
        let process = Path::new("/proc").join(daemon.to_string());
        // The rest of its resident set is its code, which the kernel maps and drops as it likes.
        let status = fs::read_to_string(process.join("status")).unwrap();
        let memory = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        // Failed runs have a bound of their own. What is pinned is meant to stay, and is in the summary.
        let records = index["records"].as_array_mut().unwrap();
        let failed = records.extract_if(.., |record| record["status"] == "failed").count();
        assert!(failed <= MAX_FAILED_RECORDS, "the index has {failed} failed runs");
        let mut files = files_below(&node.path("state"));
        let mut pinned_count = 0;
        for pinned in records.extract_if(.., |record| record["pinned"] == true) {
            pinned_count += 1;
            files.retain(|name| !name.starts_with(pinned["name"].as_str().unwrap()));
        }
        // Each record names the other histories on record, and a few that have been pruned.
        let history_ids: BTreeSet<_> =
            records.iter().map(|record| record["history"]["id"].to_string()).collect();
        self.most_histories = self.most_histories.max(history_ids.len() + pinned_count);
        for history in records.iter_mut().filter_map(|record| record["history"].as_object_mut()) {
            let named = history.remove("saw").map_or(0, |saw| saw.as_array().unwrap().len());
            assert!(named <= self.most_histories + MAX_PRUNED_HISTORIES, "a record names {named}");
        }
        for store in index["stores"].as_object_mut().unwrap().values_mut() {
            store["pins"].take();
        }
        self.runs.push([
            memory.parse().unwrap(),
            entries(&process.join("fd")).len(),
            files.iter().filter(|name| name.contains("-tmp-")).count(),
            files.len(),
            index.to_string().len(),
        ]);
    }

    /// The medians of the second tenth of the runs, when it has warmed up, and of the last.
    fn early_and_late(&self, measure: usize) -> [usize; 2] {
        let window = (self.len() / 10).max(MIN_RUNS / 3);
        [window, self.len() - window].map(|start| {
            let mut values: Vec<_> =
                self.runs[start..][..window].iter().map(|all| all[measure]).collect();
            values.sort_unstable();
            values[window / 2]
        })
    }

    pub fn assert_flat(&self) {
        let rise = |(measure, (name, slack))| {
            let [early, late] = self.early_and_late(measure);
            (late > early + slack).then(|| format!("{name}: from {early} to {late}"))
        };
        let rises: Vec<_> = MEASURES.into_iter().enumerate().filter_map(rise).collect();
        assert!(rises.is_empty(), "not flat: {rises:?}");
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "over {} runs of one daemon, early and late:", self.len())?;
        for (measure, (name, _)) in MEASURES.into_iter().enumerate() {
            let [early, late] = self.early_and_late(measure);
            write!(out, "\n  {name:34}{early:>7}{late:>7}")?;
        }
        Ok(())
    }
}
