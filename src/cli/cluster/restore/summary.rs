//! The end of a restore or an undo, and what is left to do.

use serde_json::json;
use tracing::{info, warn};

use super::preview;
use crate::cli::exit::Exit;
use crate::cli::save;
use crate::cli::session::Session;
use crate::cluster::restore::{Outcome, Plan, State};
use crate::sys::text;

const RESTART_CLIENTS: &str = "Restart the kubelet on every worker, and any controller that runs outside the control plane, since they remember objects that are gone.";

/// Saves a snapshot of the restored cluster, and reports. `skipped` are the nodes that were given up.
pub async fn restored(
    plan: &Plan,
    outcome: &Outcome,
    skipped: &[String],
    session: &Session,
) -> anyhow::Result<Exit> {
    let saved = save_a_snapshot(session).await;
    let mut next = Vec::from_iter(
        saved.is_none().then(|| "Save a snapshot with `etcd-snapshotd save`.".to_owned()),
    );
    next.push("Wait for the API servers, which are still starting: `kubectl get --raw /readyz` says when they serve.".to_owned());
    next.push(RESTART_CLIENTS.to_owned());
    let absent = plan.left_out.iter().map(|peer| &peer.name).chain(skipped);
    next.extend(absent.map(|name| preview::left_out(name)));
    let kept: Vec<_> = outcome
        .0
        .iter()
        .flat_map(|(node, progress)| {
            progress.kept.iter().map(move |kept| (node, kept.to.display().to_string()))
        })
        .collect();
    if !kept.is_empty() {
        next.push("Once all is well, delete the old data, and unpin any snapshot that was pinned above. Until then, `etcd-snapshotd cluster restore --undo` returns to it, for a day.".to_owned());
    }
    let (cluster_id, downtime) = (
        plan.cluster_id()?,
        outcome.downtime().map(|time| (time.as_secs_f64() * 10.0).round() / 10.0),
    );
    let report = json!({
        "restored": true,
        "changed": true,
        "snapshot": plan.source.snapshot,
        "clusterId": cluster_id,
        "revision": plan.revision(),
        "downSeconds": downtime,
        "newSnapshot": saved,
        "kept": kept.iter().map(|(node, path)| json!({"node": node, "path": path})).collect::<Vec<_>>(),
        "nextSteps": next,
    });
    session.output.print(&report, || {
        let mut lines = vec![format!(
            "Restored {} as cluster {cluster_id}, at revision {}.",
            plan.source.snapshot,
            plan.revision()
        )];
        lines.extend(downtime.map(|seconds| format!("etcd was down for {seconds:.1} s.")));
        lines.extend(saved.iter().map(|name| format!("Saved the new snapshot {name}.")));
        lines.extend(
            kept.iter().map(|(node, path)| format!("{node} keeps its old data in {path}.")),
        );
        with_next_steps(lines, &next)
    })?;
    Ok(if saved.is_some() { Exit::Done } else { Exit::Partly })
}

/// The new snapshot's name, or after a warning, `None`.
pub async fn save_a_snapshot(session: &Session) -> Option<String> {
    info!("saving a snapshot of the restored cluster");
    let saved = save::quietly("after-restore", session).await;
    saved
        .inspect_err(|error| warn!("the cluster is restored, but not backed up yet: {error:#}"))
        .ok()
}

pub fn undone(outcome: &Outcome, skipped: &[String], session: &Session) -> anyhow::Result<Exit> {
    let has_served = outcome.progress().any(|node| node.state >= State::Released);
    let has_swapped = outcome.progress().any(|node| node.state >= State::Swapping);
    let mut next = vec!["Check the cluster with `etcd-snapshotd cluster health`.".to_owned()];
    next.extend(has_served.then(|| format!("{RESTART_CLIENTS} Then run `etcd-snapshotd save`, so that `latest` is the data that serves now.")));
    next.extend(skipped.iter().map(|name| {
        format!("{name} was not undone. If it comes back, run `etcd-snapshotd cluster restore --undo` again.")
    }));
    let nodes: Vec<_> = outcome.0.iter().map(|(name, _)| name.as_str()).collect();
    session.output.print(&json!({"undone": true, "swappedBack": has_swapped, "nodes": nodes, "nextSteps": next}), || {
        let done = if has_swapped {
            format!("The old data is back on {}, and what ran before was started.", nodes.join(", "))
        } else {
            "That restore had replaced no data. It is dropped, and what it had stopped was started.".to_owned()
        };
        with_next_steps(vec![done], &next)
    })?;
    Ok(Exit::Done)
}

pub fn with_next_steps(mut lines: Vec<String>, next: &[String]) -> String {
    lines.extend([String::new(), "What is left to do:".to_owned()]);
    lines.extend(next.iter().map(|step| format!("- {step}")));
    text::lines(lines)
}
