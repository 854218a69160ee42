//! Counts what happened, for the summary.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Mutex;

use super::plan::{Fault, Kind};

#[derive(Default)]
pub struct Tally {
    counts: Mutex<BTreeMap<&'static str, BTreeMap<String, usize>>>,
    broken: Mutex<BTreeSet<String>>,
}

impl Tally {
    fn count(&self, row: &'static str, column: String) {
        *self.counts.lock().unwrap().entry(row).or_default().entry(column).or_default() += 1;
    }

    pub fn count_fault(&self, fault: Fault) {
        self.count("faults", format!("{:?}", fault.kind));
        if fault.kind == Kind::Kill {
            self.count("kills", format!("{:?}", fault.stage));
        }
    }

    pub fn count_replay(&self, outcome: &str) {
        self.count("restores through the change log", outcome.to_owned());
    }

    pub fn count_choice(&self, outcome: &str) {
        self.count("`latest` and `end` after a restore or beside a clone", outcome.to_owned());
    }

    /// Notes a broken promise that the soak can go on after, so that one run shows them all.
    pub fn note_broken(&self, promise: String) {
        let mut broken = self.broken.lock().unwrap();
        if !broken.contains(&promise) {
            eprintln!("broken: {promise}");
            broken.insert(promise);
        }
    }

    pub fn assert_none_broken(&self) {
        let broken = self.broken.lock().unwrap().clone();
        assert!(broken.is_empty(), "broken promises: {broken:#?}");
    }

    pub fn count_run(&self, succeeded: bool) {
        self.count("runs", if succeeded { "succeeded" } else { "failed and reported" }.to_owned());
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (row, counts) in self.counts.lock().unwrap().iter() {
            let parts: Vec<_> = counts.iter().map(|(name, n)| format!("{name} {n}")).collect();
            writeln!(out, "{row}: {} ({})", counts.values().sum::<usize>(), parts.join(", "))?;
        }
        Ok(())
    }
}
