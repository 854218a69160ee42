//! A snapshot that something else removes is reported as lost, and no other ever is.

use serde_json::Value;

use super::config::{KEEP, LOCAL_JOBS, NODES};
use super::lane::Lane;
use super::reports::{advice, error_with};

const LOST: &str = "something else removed the last copy";

impl Lane<'_> {
    /// Removes a snapshot of a job that uploads nothing.
    pub fn lose_a_snapshot(&mut self) {
        let (waiting, series) = loop {
            let call = self.next_run();
            let series = format!("{}-{}", call.job, NODES[self.host.number]);
            if LOCAL_JOBS.contains(&call.job.as_str()) && self.folder.count(&series) >= KEEP {
                break (call, series);
            }
        };
        let name = self.folder.steal_newest(&series);
        self.stolen = Some(name.clone());
        drop(waiting);

        // The daemon has to notice by itself, and a series that is whole again must not clear it.
        self.run_until_clear(|lane| {
            let is_noted = lane.host.node.index()["losses"].get(&name).is_some();
            (!is_noted || lane.folder.count(&series) < KEEP)
                .then(|| format!("the loss of {name} is not noted, or not made up for"))
        });
        let _waiting = self.next_pause();
        let node = &self.host.node;
        let error = error_with(node, LOST).unwrap_or_else(|| panic!("`status` hides {name}"));
        node.run(advice(&error));
        assert_eq!(node.index()["losses"].get(&name), None, "it was acknowledged");
        assert_eq!(error_with(node, &name), None, "it was acknowledged");
        self.stolen = None;
    }

    /// Neither another node's retention nor a `delete` of a clone is a loss.
    pub fn check_losses(&self, index: &Value) {
        let lost = index["losses"].as_object().into_iter().flat_map(|losses| losses.keys());
        for name in lost.filter(|name| Some(*name) != self.stolen.as_ref()) {
            let node = &self.host.node.name;
            self.world.tally.note_broken(format!("{node} takes {name} for lost"));
        }
    }
}
