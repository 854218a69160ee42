//! A run and a `pin`, as `backup` makes them, with the folders in place of the stores.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::IteratorRandom;

use super::World;
use super::host::{STORE, time};
use super::truth::Taken;
use crate::lineage::Observation;
use crate::model::{
    Compression, HistoryId, JobName, Origin, Owner, Pin, PinState, Record, Sha256, SnapshotInfo,
    SnapshotName, Status, StoreName,
};
use crate::repo::index::{Confirmation, Event, Reconciled, Retention};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Series {
    Counted,
    Aged,
    OnDemand,
    /// Of the job `counted`, for the change log to start from.
    ForLog,
}

impl Series {
    pub fn job(self) -> JobName {
        match self {
            Self::Counted | Self::ForLog => "counted".parse().unwrap(),
            Self::Aged => "aged".parse().unwrap(),
            Self::OnDemand => JobName::on_demand(),
        }
    }
}

impl World {
    pub fn run(&mut self, host: usize, series: Series) {
        if self.has_log && series != Series::ForLog && !self.chance(5) {
            self.follow_etcd(host);
        }
        self.now += 1;
        let Some(local) = self.snapshot(host, series) else { return };
        let is_uploaded = self.upload(host, &local);
        let found = self.list(host);
        if series != Series::OnDemand && !self.truth.has_hidden_restore {
            self.prune(host, &found, &StoreName::local(), &local);
            if is_uploaded {
                self.prune(host, &found, &STORE, &local);
            }
        }
        self.spread_pins(host);
        let pending = found.index.in_store(&STORE).filter(|copy| copy.status == Status::Pending);
        for upload in pending {
            if let Some((local, _)) = self.hosts[host].disk.files.get(&upload.name).cloned() {
                self.upload(host, &local);
            }
        }
    }

    fn list(&mut self, host: usize) -> Reconciled {
        let found = self.hosts[host].list(self.reachable_store(), self.now);
        self.hosts[host].index = found.index.clone();
        found
    }

    fn note(&mut self, host: usize, event: Event) {
        let host = &mut self.hosts[host];
        let now = host.time(self.now);
        host.index.apply(event, host.settings, now);
    }

    fn snapshot(&mut self, number: usize, series: Series) -> Option<Record> {
        let index = self.hosts[number].list(self.reachable_store(), self.now).index;
        let (host, job) = (&self.hosts[number], series.job());
        let (settings, etcd, now) =
            (host.settings, self.clusters[host.cluster].clone(), host.time(self.now));
        let name = SnapshotName::new(&job, &settings.name_in_series(&job), now, Compression::Zip);
        if host.disk.files.contains_key(&name) {
            return None;
        }
        let sha256 = Sha256::of(&self.random.random::<[u8; 8]>());
        let mut info = SnapshotInfo {
            scope: settings.scope_of(&job),
            job: Some(job.clone()),
            node_name: Some(settings.node_name.clone()),
            cluster_name: settings.cluster_name.clone(),
            for_log: series == Series::ForLog,
            origin: if series == Series::OnDemand { Origin::OnDemand } else { Origin::Job },
            sha256: Some(sha256),
            revision: Some(etcd.revision),
            started_at: self.has_log.then_some(now),
            keys: Some(etcd.keys),
            cluster_id: Some(etcd.id()),
            clock: Some(host.clock()),
            ..SnapshotInfo::default()
        };
        let observation = Observation {
            position: etcd.position(),
            is_current: true,
            peers: etcd.peers(),
            samples: self.truth.samples(&etcd),
            timeline: host
                .disk
                .log
                .newest(&settings.node_name, settings.cluster_name.as_ref())
                .map(|timeline| timeline.id),
            new_id: HistoryId(self.random.random()),
        };
        let wants_all_logs =
            self.is_store_up && index.lineage(settings, &[]).may_follow_another(&etcd.id());
        let logs: Vec<_> =
            [&host.disk.log].into_iter().chain(wants_all_logs.then_some(&self.store.log)).collect();
        index.lineage(settings, &logs).describe(&mut info, &observation);

        let known = index.records.iter().map(|copy| self.truth.taken(copy).etcd.history);
        let known: BTreeSet<_> = known.collect();
        self.truth.observe(&etcd, |history| !known.contains(&history));
        self.truth.snapshots.insert(sha256, Taken { etcd, at: self.now, knew: known });
        let (host, local) = (&mut self.hosts[number], StoreName::local());
        let record =
            host.disk.put(&local, &Record::new(name, local.clone(), Status::Successful, info), now);
        host.index = index;
        self.note(number, Event::RunEnded(job, Box::new(record.clone())));
        Some(record)
    }

    /// The store may take it and the answer be lost.
    fn upload(&mut self, host: usize, local: &Record) -> bool {
        if !self.is_store_up || self.store.files.contains_key(&local.name) {
            return false;
        }
        let copy = self.store.put(&STORE, local, time(self.now));
        let is_answered = !self.chance(12);
        if is_answered {
            self.note(host, Event::Uploaded(Box::new(copy), Confirmation::Shown));
        }
        is_answered
    }

    fn prune(&mut self, number: usize, found: &Reconciled, store: &StoreName, just_taken: &Record) {
        let (host, job) = (&self.hosts[number], just_taken.info.job.as_ref().unwrap());
        let (settings, now, inventory) =
            (host.settings, host.time(self.now), found.inventory(store).unwrap());
        let retention = Retention {
            job,
            keep: settings.jobs[job].keep_in(store),
            just_taken: Some(just_taken),
        };
        let plan = inventory.judge(settings, retention, now);
        let going: Vec<_> =
            plan.into_iter().filter(|(_, reason)| !reason.stays()).map(|(copy, _)| copy).collect();
        let names: BTreeSet<_> = going.iter().map(|copy| &copy.name).collect();
        let log = if store.is_local() { &host.disk.log } else { &self.store.log };
        let has_log = settings.changelog().is_some_and(|(own, _)| own == job);
        let expired = has_log.then(|| {
            inventory.expired_log(
                settings,
                (log, &host.disk.log),
                &names,
                (now, Some(host.clock())),
            )
        });
        let expired = expired.unwrap_or_default();

        for copy in &going {
            self.check_it_may_go(number, copy);
            self.count("snapshots pruned");
        }
        for segment in &expired.segments {
            self.check_segment_may_go(number, store, segment, &names);
            self.count("segments pruned");
        }
        let folder = if store.is_local() { &mut self.hosts[number].disk } else { &mut self.store };
        folder.files.retain(|name, _| !names.contains(name));
        folder.log.segments.retain(|name, _| !expired.segments.contains(name));
        folder.log.timelines.retain(|id, _| !expired.timelines.contains(id));
        self.note(number, Event::Deleted(store.clone(), names.into_iter().cloned().collect()));
    }

    /// Each pin goes where its snapshot is, and each alarm to the disk.
    fn spread_pins(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        for (name, pin) in &host.index.pins {
            let is_alarm = host
                .index
                .alarms(host.settings)
                .any(|(copy, _)| copy.name == *name && copy.standing.owner == Owner::ThisCluster);
            for (folder, is_due) in [(&mut host.disk, is_alarm)]
                .into_iter()
                .chain(self.is_store_up.then_some((&mut self.store, false)))
            {
                if is_due || folder.files.contains_key(name) || folder.pins.contains_key(name) {
                    folder.pins.insert(name.clone(), pin.clone());
                }
            }
        }
    }

    /// An operator pins one of their cluster's snapshots, or unpins one.
    pub fn pin(&mut self, host: usize, state: PinState) {
        let index = self.list(host).index;
        let (cluster, now) = (self.hosts[host].cluster, self.hosts[host].time(self.now));
        let is_fit = |copy: &&Record| {
            self.truth.cluster_of(&self.truth.taken(copy).etcd) == cluster
                && (state == PinState::Pinned || copy.pinned)
        };
        let Some(copy) = index.records.iter().filter(is_fit).choose(&mut self.random) else {
            return;
        };
        let pin = Pin::chosen(
            state,
            index.lineage(self.hosts[host].settings, &[]).own_id(),
            index.pins.get(&copy.name),
            now,
        );
        self.hosts[host].disk.pins.insert(copy.name.clone(), pin.clone());
        self.hosts[host].index.pins.insert(copy.name.clone(), pin);
        self.spread_pins(host);
        if state == PinState::Unpinned {
            self.truth.released.push(self.truth.taken(copy).etcd.clone());
        }
    }
}
