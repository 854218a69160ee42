//! Checks that every target gives exactly the model's data, or a refusal.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::seq::IteratorRandom;

use super::World;
use super::folder::Folder;
use super::host::{Host, STORE};
use super::run::Series;
use super::truth::{Data, HistoryNumber};
use crate::changelog::{Coverage, RestorePlan};
use crate::model::{Record, StoreName};
use crate::monitor::health::{Answers, Logs, Report};
use crate::repo::{Chooser, Filter, IndexState, Selector};

/// The name of the machine that belongs to no cluster.
const BLANK_NODE: usize = 1000;

/// What some folders really hold.
struct View<'a> {
    world: &'a World,
    folders: Vec<&'a Folder>,
}

impl<'a> View<'a> {
    fn snapshots(&self) -> impl Iterator<Item = (HistoryNumber, u64)> {
        let etcds = self
            .folders
            .iter()
            .flat_map(|folder| folder.records())
            .map(|copy| &self.world.truth.taken(copy).etcd);
        etcds.map(|etcd| (etcd.history, etcd.revision))
    }

    fn segment_ends(&self) -> impl Iterator<Item = (HistoryNumber, u64)> {
        let ends = |folder: &&'a Folder| {
            folder.log.segments.keys().map(|name| (folder.recorded_from[name], name.end.revision))
        };
        self.folders.iter().flat_map(ends)
    }

    fn cluster_of(&self, history: HistoryNumber) -> usize {
        self.world.truth.histories[history].cluster
    }

    /// Among `points`, the highest revision of the cluster's newest history.
    fn newest(
        &self,
        cluster: usize,
        points: impl Iterator<Item = (HistoryNumber, u64)>,
    ) -> Option<Data> {
        let (history, revision) =
            points.filter(|(history, _)| self.cluster_of(*history) == cluster).max()?;
        Some(self.world.truth.data(history, revision))
    }

    /// All that the cluster is on record to have had at `revision`, as seen from its history `own`.
    fn at(&self, (cluster, own): (usize, HistoryNumber), revision: u64) -> BTreeSet<Data> {
        let (truth, mut ranges) = (&self.world.truth, BTreeMap::new());
        let starts =
            self.snapshots().map(|(history, end)| (history, truth.histories[history].start.0, end));
        let spans =
            |folder: &&'a Folder| {
                folder.log.segments.keys().map(|name| {
                    (folder.recorded_from[name], name.after.revision, name.end.revision)
                })
            };
        for (history, from, to) in starts.chain(self.folders.iter().flat_map(spans)) {
            let (low, high) = ranges.entry(history).or_insert((from, to));
            (*low, *high) = (from.min(*low), to.max(*high));
        }
        ranges.retain(|history, (low, high)| {
            self.cluster_of(*history) == cluster && (*low..=*high).contains(&revision)
        });
        // Only a snapshot shows for certain that a history is another, and this cluster's.
        ranges.retain(|history, _| self.snapshots().any(|(known, _)| known == *history));
        if ranges.contains_key(&own) {
            ranges.retain(|history, _| truth.can_be_related(own, *history));
        }
        ranges.keys().map(|history| truth.data(*history, revision)).collect()
    }

    fn data_of(&self, copy: &Record) -> Data {
        let etcd = &self.world.truth.taken(copy).etcd;
        self.world.truth.data(etcd.history, etcd.revision)
    }

    /// What the plan builds. Each segment must go on from the very data before it.
    fn follow(&self, plan: &RestorePlan<'_>) -> Data {
        let (truth, mut data, mut reached) =
            (&self.world.truth, self.data_of(plan.base), plan.from());
        for name in plan.timeline.iter().flat_map(|timeline| &timeline.segments) {
            if reached < plan.to && name.after.revision <= reached && reached < name.end.revision {
                let history =
                    *self.folders.iter().find_map(|folder| folder.recorded_from.get(name)).unwrap();
                assert!(
                    truth.try_data(history, reached) == Some(data),
                    "mixed histories: {name} does not follow {}",
                    plan.base.name
                );
                reached = name.end.revision.min(plan.to);
                data = truth.data(history, reached);
            }
        }
        assert!(reached == plan.to, "hole: the plan from {} has a hole", plan.base.name);
        data
    }

    fn end(&self, coverage: &Coverage) -> Option<Data> {
        coverage.plans_to_the_end().ok().map(|plans| self.follow(&plans[0]))
    }
}

impl World {
    fn blank_host(&self) -> Host {
        Host::new(0, self.setup(BLANK_NODE, 0), self.now)
    }

    /// As one of the hosts, or a blank machine, would restore now.
    pub fn check_restores(&mut self) {
        let observer = self.random.random_range(0..=self.hosts.len());
        let (is_etcd_up, by_id, pick) =
            (self.chance(2), self.chance(3), self.random.random::<u64>());
        let blank = (observer == self.hosts.len()).then(|| self.blank_host());
        let host = blank.as_ref().unwrap_or_else(|| &self.hosts[observer]);
        let (found, etcd) =
            (host.list(self.reachable_store(), self.now), &self.clusters[host.cluster]);
        let view = View { world: self, folders: vec![&host.disk, &self.store] };
        let is_etcd_up = is_etcd_up && !self.truth.hides_a_restore(etcd, |_| false);
        let live = etcd.live();
        let live = (is_etcd_up && blank.is_none()).then_some(&live);
        let logs = [&host.disk.log, &self.store.log];
        let chooser =
            Chooser { settings: host.settings, found: &found, from: None, logs: &logs, live };

        let is_on_record = view.snapshots().any(|(history, _)| history == etcd.history);
        let cluster_id = (by_id && is_on_record).then(|| etcd.id());
        // A machine that has never met the cluster cannot know which one it is meant for.
        let knows =
            cluster_id.is_some() || host.has_own_snapshot() || (live.is_some() && is_on_record);
        let latest = Selector::Latest(Filter { cluster_id, ..Filter::default() });
        let Ok(choice) = chooser.choose(&latest) else { return self.count("latest: refused") };
        let theirs = self.truth.cluster_of(&self.truth.taken(choice.copy).etcd);
        let cluster = if knows { host.cluster } else { theirs };
        let asked =
            format_args!("host {observer}, with --cluster-id {by_id} and etcd up {is_etcd_up}");
        assert!(
            Some(view.data_of(choice.copy)) == view.newest(cluster, view.snapshots()),
            "wrong latest: {} for {asked}",
            choice.copy.name
        );

        let (coverage, points) = (chooser.coverage(&latest, choice.copy), || {
            view.snapshots().chain(view.segment_ends())
        });
        let end = view.end(&coverage);
        // A later history that has only a log cannot be restored, and may not be known to be ours.
        let history = self.truth.taken(choice.copy).etcd.history;
        let expected = view.newest(cluster, points().filter(|(own, _)| *own == history));
        assert!(end.is_none() || end == expected, "wrong end: {end:?} for {asked}");

        let near = points().nth(usize::try_from(pick >> 8).unwrap() % points().count()).unwrap().1;
        let revision = (near + 1).saturating_sub(pick % 4).max(1);
        let at = coverage.plans_to(revision).ok();
        if let Some(plan) = at.as_ref().map(|plans| &plans[0]) {
            let (data, all) = (view.follow(plan), view.at((cluster, history), revision));
            // A cluster that has fallen silent looks like a predecessor, so that comes with a warning.
            let may_be =
                view.cluster_of(data.0) <= cluster || coverage.is_of_an_earlier_history(plan.base);
            assert!(
                all == BTreeSet::from([data]) || (all.is_empty() && may_be),
                "wrong revision: {data:?} among {all:?} for {asked}"
            );
        }
        let has_revision = at.is_some();

        // A name stays on its own history.
        let files = || view.folders.iter().flat_map(|folder| folder.records());
        let named = Selector::Named(
            files()
                .nth(usize::try_from(pick >> 16).unwrap() % files().count())
                .unwrap()
                .name
                .clone(),
        );
        if let Ok(choice) = chooser.choose(&named) {
            let own = self.truth.taken(choice.copy).etcd.history;
            let last = points()
                .filter(|(history, _)| *history == own)
                .max()
                .map(|(_, end)| self.truth.data(own, end));
            let logged = view
                .segment_ends()
                .filter(|(history, _)| *history == own)
                .map(|(_, end)| end)
                .max();
            let reached =
                logged.max(choice.copy.info.revision).map(|end| self.truth.data(own, end));
            let end = view.end(&chooser.coverage(&named, choice.copy));
            assert!(
                [None, last, reached].contains(&end),
                "wrong end of a name: {end:?} for {named:?} on host {observer}"
            );
        }
        self.count("latest: given");
        self.count(if end.is_some() { "end: given" } else { "end: refused" });
        self.count(if has_revision { "revision: given" } else { "revision: refused" });
    }

    /// If a host is healthy, a blank machine can restore all that the host has put in the store.
    pub fn check_status(&mut self) {
        let number = (0..self.hosts.len()).choose(&mut self.random).unwrap();
        let host = &self.hosts[number];
        let index = host.list(self.reachable_store(), self.now).index;
        let logs = Logs::from([
            (StoreName::local(), Ok(host.disk.log.clone())),
            (STORE.clone(), Ok(self.store.log.clone())),
        ]);
        let answers = Answers { logs, etcd: Some(self.clusters[host.cluster].live()) };
        if !Report::with_answers(
            &index,
            IndexState::Saved,
            host.settings,
            &answers,
            host.time(self.now),
        )
        .healthy
        {
            return self.count("status: failing");
        }
        let view = View { world: self, folders: vec![&self.store] };
        let is_own =
            |copy: &Record| self.truth.cluster_of(&self.truth.taken(copy).etcd) == host.cluster;
        let job = Series::Counted.job();
        let is_sent =
            |copy: &Record| copy.is_of_job(&job) && self.store.files.contains_key(&copy.name);
        if host.has_own_snapshot() && host.disk.records().any(is_sent) {
            let blank = self.blank_host();
            let (found, logs) = (blank.list(self.reachable_store(), self.now), [&self.store.log]);
            let chooser = Chooser {
                settings: blank.settings,
                found: &found,
                from: None,
                logs: &logs,
                live: None,
            };
            let latest = Selector::Latest(Filter::default());
            let copy = chooser
                .choose(&latest)
                .unwrap_or_else(|refusal| {
                    panic!("healthy, but no latest: host {number}: {refusal}")
                })
                .copy;
            assert!(is_own(copy), "healthy, but the wrong latest: host {number}: {}", copy.name);
            assert!(
                !self.has_log || view.end(&chooser.coverage(&latest, copy)).is_some(),
                "healthy, but no end: host {number}"
            );
        }
        self.count("status: healthy");
    }
}
