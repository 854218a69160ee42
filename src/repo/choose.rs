//! Which copy a name or `latest` means, given what the stores hold. No I/O happens here.

use anyhow::{anyhow, bail};

use super::index::Reconciled;
use super::{Filter, Selector};
use crate::changelog::{Coverage, Listing};
use crate::lineage::{LiveEtcd, Viewpoint};
use crate::model::{Pin, Record, SnapshotName, Status, StoreName};
use crate::settings::Settings;
use crate::sys::{PROGRAM, text};

const MAX_FILES_NAMED: usize = 5;

/// A complete listing found nothing at all that could be this cluster's, not even an unusable file.
#[derive(Debug, thiserror::Error)]
#[error("found no successful snapshot of this cluster; `{PROGRAM} list` shows what there is")]
pub struct NoSnapshots;

/// All that a choice is made from.
pub struct Chooser<'a> {
    pub settings: &'a Settings,
    pub found: &'a Reconciled,
    /// The store that the operator named.
    pub from: Option<&'a StoreName>,
    pub logs: &'a [&'a Listing],
    /// Needed only if [`crate::lineage::Lineage::is_contested`].
    pub live: Option<&'a LiveEtcd>,
}

/// A copy, and what the operator should know before using it.
pub struct Choice<'a> {
    pub copy: &'a Record,
    pub warnings: Vec<String>,
}

impl<'a> Chooser<'a> {
    pub fn choose(&self, selector: &Selector) -> anyhow::Result<Choice<'a>> {
        match selector {
            Selector::Named(name) => Ok(Choice { copy: self.named(name)?, warnings: Vec::new() }),
            Selector::Latest(filter) => self.latest(filter),
        }
    }

    /// What can be restored from `chosen`, or for `latest` from any snapshot that `selector` allows.
    pub fn coverage(&self, selector: &Selector, chosen: &Record) -> Coverage {
        let is_named = matches!(selector, Selector::Named(_));
        let is_base = |copy: &Record| {
            if is_named {
                copy.store == chosen.store && copy.is_copy_of(chosen)
            } else {
                copy.status == Status::Successful && self.is_listed(copy) && selector.allows(copy)
            }
        };
        // A name may be another cluster's, which then has its own log.
        let own = self.settings.viewpoint();
        let viewpoint =
            Viewpoint { cluster: chosen.info.cluster_name.as_ref().or(own.cluster), ..own };
        let records: Vec<_> = self.found.index.records.iter().collect();
        Coverage::new(self.logs, &records, viewpoint, is_base).about(chosen, is_named)
    }

    fn is_listed(&self, copy: &Record) -> bool {
        self.found.listed().contains(&copy.store)
            && self.from.is_none_or(|store| *store == copy.store)
    }

    fn files(&self) -> impl Iterator<Item = &'a Record> + Clone {
        self.found.index.records.iter().filter(|copy| copy.status.has_file())
    }

    /// Intact before damaged, and local before remote.
    fn named(&self, name: &SnapshotName) -> anyhow::Result<&'a Record> {
        let copies = self.files().filter(|copy| copy.name == *name && self.is_listed(copy));
        let Some(best) = copies.max_by_key(|copy| (copy.status.is_intact(), copy.store.is_local()))
        else {
            let unlisted = self.found.unlisted.first().map(|error| error.clone().into());
            return Err(unlisted.unwrap_or_else(|| {
                anyhow!(
                    "found no snapshot or file called {name}; `{PROGRAM} list` shows what there is"
                )
            }));
        };
        if let Some(other) = self.found.index.namesake_of(best).filter(|_| self.from.is_none()) {
            let describe = |copy: &Record| {
                let node =
                    copy.info.node_name.as_ref().map(ToString::to_string).unwrap_or_default();
                format!(
                    "store {} has one that node {node} took at revision {}",
                    copy.store,
                    copy.info.revision.unwrap_or(0)
                )
            };
            bail!(
                "two different snapshots are called {name}: {}, and {}; pick one with --from",
                describe(best),
                describe(other)
            );
        }
        Ok(best)
    }

    /// The highest revision of the cluster's current history.
    fn latest(&self, filter: &Filter) -> anyhow::Result<Choice<'a>> {
        let is_asked = |store: &StoreName| self.from.is_none_or(|from| from == store);
        if let Some(error) = self.found.unlisted.iter().find(|error| is_asked(&error.store)) {
            return Err(match self.from {
                Some(_) => error.clone().into(),
                None => anyhow!(
                    "cannot tell which snapshot is the latest: {error}; name one, or pick a store with --from"
                ),
            });
        }
        let (lineage, cluster) = (
            self.found.index.lineage(self.settings, self.logs).with_etcd(self.live),
            self.settings.cluster_name.as_ref(),
        );
        let subject =
            lineage.requested(filter.cluster_id.as_deref()).map_err(anyhow::Error::msg)?;
        let history_of = |copy: &Record| {
            lineage.history_of(copy).or(subject.filter(|_| copy.info.imported.is_none()))
        };
        let is_related = |copy: &&Record| {
            copy.info.other_cluster(cluster).is_none() && lineage.leads_to(copy, subject)
        };
        let allowed = self
            .files()
            .filter(|copy| self.is_listed(copy) && filter.allows(copy))
            .filter(is_related);
        let is_good =
            |copy: &&Record| copy.status == Status::Successful && copy.info.is_of_cluster(cluster);
        let best = allowed.clone().filter(is_good).max_by_key(|copy| {
            let (_, revision, sequence, date) = copy.order();
            (
                history_of(copy).map(|history| lineage.rank(history)),
                revision,
                sequence,
                date,
                copy.store.is_local(),
            )
        });
        // The newest file that will not do is never passed over silently.
        let is_newer = |copy: &&Record| best.is_none_or(|best| copy.was_taken_after(best));
        let passed_over =
            allowed.filter(|copy| !is_good(copy)).filter(is_newer).last().map(|copy| {
                format!(
                    "{} in store {}: {}",
                    copy.name,
                    copy.store,
                    copy.message.as_deref().unwrap_or_default()
                )
            });
        let Some(copy) = best else { return Err(self.why_no_latest(passed_over)) };

        let mut warnings =
            Vec::from_iter(passed_over.map(|newer| format!("`latest` skips {newer}")));
        if copy.info.imported.is_some() && subject.is_none() {
            warnings.push(format!(
                "{} was imported, so only its date says that it is the latest",
                copy.name
            ));
        }
        if history_of(copy) != subject {
            let is_narrowed = filter.job.is_some() || filter.node.is_some() || self.from.is_some();
            let what = match copy.info.imported {
                Some(_) => format!("{} was imported", copy.name),
                None => format!("{} is from before etcd was last restored or replaced", copy.name),
            };
            anyhow::ensure!(
                is_narrowed,
                "found no good snapshot of the current history; {what}, so name it if you want it"
            );
            warnings
                .push(format!("{what}, but it is the newest that --job, --node or --from allows"));
        }
        warnings.extend(lineage.rollback());
        let others = lineage
            .clusters()
            .iter()
            .filter(|head| Some(**head) != subject && filter.cluster_id.is_none());
        warnings.extend(others.map(|other| {
            format!(
                "`latest` leaves out another cluster in this folder: {}",
                lineage.describe_history(*other)
            )
        }));
        // The newest snapshot may be of the very disaster that it is wanted for.
        let is_undone = |pinned: &Record| {
            self.found
                .index
                .pins
                .get(&pinned.name)
                .and_then(Pin::end)
                .is_some_and(|at| at.is_recovery)
        };
        let mut alarms = self
            .found
            .index
            .alarms(self.settings)
            .filter(|(pinned, _)| pinned.order() < copy.order() && !is_undone(pinned));
        warnings.extend(
            alarms.next_back().map(|(_, alarm)| format!("`latest` may lack data: {alarm}")),
        );
        Ok(Choice { copy, warnings })
    }

    fn why_no_latest(&self, passed_over: Option<String>) -> anyhow::Error {
        let cluster = self.settings.cluster_name.as_ref();
        if let Some(only) = passed_over {
            return anyhow!(
                "found no successful snapshot of this cluster; to use this one, name it: {only}"
            );
        }
        if self.files().any(|copy| copy.info.other_cluster(cluster).is_none()) {
            return anyhow!(
                "this cluster has snapshots, but none that --job, --node or --from allows; `{PROGRAM} list` shows them"
            );
        }
        let files = self.found.unknown_files.iter().take(MAX_FILES_NAMED);
        let files: Vec<_> = files
            .map(|(store, name)| format!("{} in store {store}", text::one_line(name)))
            .collect();
        if !files.is_empty() {
            return anyhow!(
                "found no snapshot with a name like ours, but these files may be snapshots: {}; give one by its path, or move them away",
                files.join(", ")
            );
        }
        match self.found.index.describe_losses() {
            Some(losses) => anyhow!("found no snapshot of this cluster, but {losses}"),
            None => NoSnapshots.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::fixtures::{listed, offsite, settings, snapshot, with_status};

    /// The revision and the store of `latest`, and how many warnings come with it.
    fn latest(
        local: &[Record],
        stored: Option<&[Record]>,
    ) -> anyhow::Result<(Option<u64>, StoreName, usize)> {
        let settings = settings("");
        let found = listed(&settings, local, stored);
        let chooser =
            Chooser { settings: &settings, found: &found, from: None, logs: &[], live: None };
        let Choice { copy, warnings } = chooser.choose(&Selector::Latest(Filter::default()))?;
        Ok((copy.info.revision, copy.store.clone(), warnings.len()))
    }

    #[test]
    fn latest_is_the_highest_revision_in_any_store_and_prefers_the_local_copy() {
        let all = [1, 2].map(snapshot);
        assert_eq!(latest(&all[..1], Some(&all)).unwrap(), (Some(12), offsite(), 0));
        assert_eq!(latest(&all, Some(&all)).unwrap(), (Some(12), StoreName::local(), 0));
    }

    #[test]
    fn a_newer_suspect_snapshot_is_passed_over_with_a_warning() {
        let local = [snapshot(1), with_status(snapshot(2), Status::Suspect)];
        assert_eq!(latest(&local, Some(&[])).unwrap(), (Some(11), StoreName::local(), 1));
    }

    #[test]
    fn only_a_complete_listing_can_say_what_is_latest_or_that_there_is_nothing() {
        assert!(latest(&[], Some(&[])).unwrap_err().is::<NoSnapshots>());
        assert!(!latest(&[], None).unwrap_err().is::<NoSnapshots>());
        assert!(latest(&[snapshot(1)], None).is_err());
    }
}
