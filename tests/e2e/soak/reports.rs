//! Holds what a daemon says of a run against what is on its disk and in the bucket.

use super::config::{CLUSTER_JOB, LOCAL_JOBS};
use super::hooks::{Call, Hook};
use super::lane::Lane;
use crate::lab::Node;

/// The daemon is waiting in `on_success` or `on_failure`.
pub fn check(lane: &mut Lane, call: &Call) {
    lane.world.tally.count_run(call.hook == Hook::OnSuccess);
    let file = call.snapshot.as_ref().map(|name| {
        lane.folder.identity(name).unwrap_or_else(|| panic!("there is no such file: {call:?}"))
    });
    if call.hook == Hook::OnSuccess {
        let is_local = LOCAL_JOBS.contains(&call.job.as_str());
        let is_stored = file.is_some_and(|file| is_local || lane.world.bucket.has_stored(file));
        assert!(is_stored, "a success that never reached the bucket: {call:?}");
        return;
    }

    assert!(!call.error.is_empty(), "a failure without a cause: {call:?}");
    let line = format!("ERROR job {}: ", call.job);
    assert!(lane.daemon.log().contains(&line), "a failure that was not logged: {call:?}");

    // Nothing is owed if only the store's answer was lost, or if another node takes the slot.
    let is_settled =
        |name: &String| call.job == CLUSTER_JOB || lane.world.bucket.has_caught_up_with(name);
    if call.snapshot.as_ref().is_some_and(is_settled) {
        return;
    }
    let ran = lane.host.node.run("status --json");
    let status = ran.json();
    let is_failing = |job: &serde_json::Value| {
        let has_the_cause = call.snapshot.is_some() || job["lastError"]["message"] == call.error;
        job["name"] == call.job && job["state"] == "failing" && has_the_cause
    };
    // On a full disk that is all it can know.
    let is_shown = status["jobs"].as_array().unwrap().iter().any(is_failing)
        || status["errors"].to_string().contains("the index cannot be written");
    if !(is_shown && ran.code == Some(1) || call.snapshot.as_ref().is_some_and(is_settled)) {
        let ledger = std::fs::read_to_string(lane.host.node.path("state/ledger.json"));
        eprintln!("{status}\nledger.json: {ledger:?}");
        let (node, fault) = (&lane.host.node.name, lane.epitaph.last_fault);
        lane.world.tally.note_broken(format!(
            "`status` on {node} does not show that job {} failed, after {fault:?}: {}",
            call.job, call.error
        ));
    }
}

/// Those of `status --json` that belong to no job.
pub fn errors(status: &serde_json::Value) -> impl Iterator<Item = &str> {
    status["errors"].as_array().unwrap().iter().map(|error| error.as_str().unwrap())
}

/// The error of `status` that has these `words`. It must make `status` fail.
pub fn error_with(node: &Node, words: &str) -> Option<String> {
    let ran = node.run("status --json");
    let error = errors(&ran.json()).find(|error| error.contains(words))?.to_owned();
    assert_eq!(ran.code, Some(1), "{error}");
    Some(error)
}

/// The arguments of the command that a message advises.
pub fn advice(message: &str) -> &str {
    let (_, rest) = message.split_once("`etcd-snapshotd ").expect(message);
    rest.split_once('`').expect(message).0
}

/// The store was down from a run's first delete to its end.
pub fn check_failed_prune(lane: &mut Lane) {
    let log = lane.daemon.log();
    assert!(log.contains("pruning failed"), "a failed prune that was not logged:\n{log}");
}
