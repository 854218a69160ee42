//! How an operator names a history, and how one is described to them.

use super::{HistoryRef, Lineage};
use crate::model::Record;
use crate::sys::PROGRAM;

impl Lineage<'_> {
    /// The history that `latest` is about: the one that `id` names, or else the current one of this
    /// node's cluster. `None` if there is none at all.
    pub fn requested(&self, id: Option<&str>) -> Result<Option<HistoryRef>, String> {
        match (id, self.current.filter(|_| self.is_current_confirmed || self.is_current_clear())) {
            (Some(id), _) => self.pick(id).map(Some),
            (None, None) if !self.histories.is_empty() => Err(format!(
                "cannot tell which of the clusters in this folder you mean: {}; pick one with --cluster-id",
                self.describe_rivals()
            )),
            (None, current) => Ok(current),
        }
    }

    /// What `--cluster-id` means: the newest history with that cluster ID, or the one with that ID.
    pub fn pick(&self, id: &str) -> Result<HistoryRef, String> {
        match self.called(id)[..] {
            [only] => Ok(only),
            [] if self.histories.is_empty() => {
                Err(format!("found no snapshot of a cluster {id}, nor of any other"))
            }
            [] => Err(format!(
                "found no snapshot of a cluster {id}; there is {}",
                self.describe_rivals()
            )),
            _ => Err(format!(
                "several clusters have the ID {id}: {}; give --cluster-id one of these",
                self.describe_rivals()
            )),
        }
    }

    fn called(&self, id: &str) -> Vec<HistoryRef> {
        let is_meant = |history: &HistoryRef| {
            self[*history].cluster_id() == Some(id)
                || id.parse().is_ok_and(|id| self[*history].is_called(id))
        };
        let requested: Vec<_> = self.all().filter(is_meant).collect();
        let is_last =
            |history: &HistoryRef| requested.iter().all(|later| !self.replaced(*later, *history));
        requested.iter().copied().filter(is_last).collect()
    }

    /// What `--cluster-id` takes to pick this history.
    pub fn name_of(&self, history: HistoryRef) -> String {
        let picks_it = |id: &&str| self.called(id) == [history];
        let cluster_id = self[history].cluster_id().filter(picks_it);
        cluster_id.map_or_else(|| self[history].id().to_string(), str::to_owned)
    }

    /// A history for a message: its name, its nodes and its newest snapshot.
    pub fn describe_history(&self, history: HistoryRef) -> String {
        let own = &self[history];
        let nodes: Vec<_> = own.nodes().iter().map(ToString::to_string).collect();
        let (name, nodes) = (self.name_of(history), nodes.join(", "));
        format!("{name} (on {nodes}; revision {} in {})", own.head().revision, own.last().name)
    }

    /// For a message: each history that may still go on.
    pub fn describe_rivals(&self) -> String {
        let rivals: Vec<_> = self.rivals().map(|history| self.describe_history(history)).collect();
        rivals.join(", and ")
    }

    /// What to tell the operator if this node's disk was rolled back while its stores were out of
    /// reach. A store then has a snapshot that this instance took earlier, at a higher revision.
    pub fn rollback(&self) -> Option<String> {
        let own = self.own?;
        let is_abandoned = |copy: &&&Record| {
            copy.is_of_node(self.viewpoint.node)
                && copy
                    .info
                    .history
                    .as_ref()
                    .is_some_and(|its| its.instance == self.viewpoint.instance)
                && !copy.store.is_local()
                && copy.sequence() >= own.sequence()
                && copy.info.revision > own.info.revision
                && copy.name.taken() < own.name.taken()
        };
        let abandoned = self[self.history_of(own)?].snapshots.iter().rfind(is_abandoned)?;
        Some(format!(
            "this node's disk was probably rolled back: {} is older than {} but has a higher revision, so `latest` may be abandoned data; `{PROGRAM} save` records which data is current",
            abandoned.name, own.name
        ))
    }

    /// What is wrong and how to fix it, if another cluster writes under this one's name.
    pub fn conflict(&self) -> Option<(String, String)> {
        let others = self.other_clusters();
        let other = match (self.current, &others[..]) {
            (Some(_), [other, ..]) => self.name_of(*other),
            (None, [_, _, ..]) => "ID".to_owned(),
            _ => return None,
        };
        let own =
            self.current.map(|current| format!("this one is {}", self.describe_history(current)));
        let others = others.iter().map(|other| format!("one is {}", self.describe_history(*other)));
        let all: Vec<_> = own.into_iter().chain(others).collect();
        Some((
            format!(
                "several clusters keep their snapshots in one folder under one cluster_name: {}",
                all.join(", and ")
            ),
            format!(
                "give each cluster its own cluster_name and folder; once the other writes elsewhere or is gone, `{PROGRAM} delete --cluster-id {other} --all --yes` deletes its snapshots here"
            ),
        ))
    }
}
