//! The change log, as `recorder` keeps it, with one segment for each look at etcd.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;

use super::World;
use super::host::STORE;
use super::run::Series;
use super::truth::HistoryNumber;
use crate::changelog::merge::Levels;
use crate::changelog::{
    BaseNeeded, Cause, LogPosition, SegmentName, Timeline, TimelineId, recorder,
};
use crate::model::{Record, StoreName};

#[derive(Default)]
pub struct Recorder {
    /// Where the log ends, and the history that it was following.
    log_head: Option<(Timeline, LogPosition, HistoryNumber)>,
}

impl World {
    /// Follows etcd, and mostly takes the snapshot that a new timeline needs.
    pub fn record(&mut self, number: usize) {
        self.follow_etcd(number);
        let host = &self.hosts[number];
        let (need, job) = (host.index.log.base.as_ref().unwrap(), Series::ForLog.job());
        let meets =
            |copy: &Record| host.settings.is_base_for(need, copy, &job, host.time(self.now));
        if !host.index.records.iter().any(meets) && !self.chance(4) {
            self.run(number, Series::ForLog);
        }
    }

    pub fn follow_etcd(&mut self, number: usize) {
        let was_compacted = self.chance(10);
        let host = &mut self.hosts[number];
        let (etcd, now) = (&self.clusters[host.cluster], host.time(self.now));
        let cause = host.recorder.log_head.as_ref().map_or(
            Some(Cause::First),
            |(timeline, end, history)| {
                // The recorder has etcd repeat the last revision, and compares it.
                let differs = || {
                    self.truth.try_data(etcd.history, end.revision)
                        != self.truth.try_data(*history, end.revision)
                };
                match () {
                    () if timeline.is_left_by(end.revision, &etcd.id(), &etcd.position()) => {
                        Some(Cause::Restored)
                    }
                    () if was_compacted => Some(Cause::Compacted),
                    () if differs() => Some(Cause::Restored),
                    () => (now < end.at).then_some(Cause::ClockSetBack),
                }
            },
        );
        let (timeline, after) = match (host.recorder.log_head.take(), cause) {
            (Some((timeline, end, _)), None) => (timeline, end),
            (log_head, cause) => {
                let owner = (host.settings.node_name.clone(), host.settings.cluster_name.clone());
                let before = (log_head.as_ref().map(|(timeline, ..)| timeline), cause.unwrap());
                let timeline = Timeline::new(
                    TimelineId(self.random.random()),
                    owner,
                    (etcd.id(), etcd.position()),
                    before,
                    now,
                );
                host.disk.log.timelines.insert(timeline.id, Ok(timeline.clone()));
                (timeline.clone(), timeline.began)
            }
        };
        let end = LogPosition::new(etcd.revision, now);
        host.disk.put_segment(
            SegmentName { timeline: timeline.id, after, end, is_encrypted: false },
            etcd.history,
        );
        host.index.log.base =
            Some(BaseNeeded { revision: timeline.began.revision, timeline: timeline.clone() });
        host.recorder.log_head = Some((timeline, end, etcd.history));
        self.truth.observe(etcd, |_| false);
        self.upload_log(number, end);
        self.merge(number);
    }

    fn upload_log(&mut self, number: usize, end: LogPosition) {
        let host = &mut self.hosts[number];
        for store in [StoreName::local(), STORE.clone()] {
            let progress = host.index.log.of(&store);
            progress.location = host.settings.place_of(&store).unwrap();
            progress.error =
                (!store.is_local() && !self.is_store_up).then(|| "it is down".to_owned());
            progress.reached = if progress.error.is_none() { Some(end) } else { progress.reached };
        }
        let (progress, log) = (host.index.log.of(&STORE), &host.disk.log);
        let timelines: Vec<_> =
            log.timelines.values().flatten().filter(|_| self.is_store_up).collect();
        for (source, stretch) in recorder::backlog(log, &timelines, progress) {
            self.store
                .log
                .timelines
                .insert(source.timeline, log.timelines[&source.timeline].clone());
            self.store.put_segment(stretch, host.disk.recorded_from[&source]);
            progress.sent.insert(source.timeline, source.end);
        }
    }

    /// One pass on the host's disk or in the store. It may be cut short, and leave any of the parts.
    fn merge(&mut self, number: usize) {
        let (is_on_disk, is_cut_short) = (!self.is_store_up || self.chance(2), self.chance(3));
        let host = &mut self.hosts[number];
        let own: Vec<_> = host.disk.log.timelines.keys().copied().collect();
        let folder = if is_on_disk { &mut host.disk } else { &mut self.store };
        let mut merged = 0;
        for id in own {
            let of_timeline = folder.log.segments.iter().filter(|(name, _)| name.timeline == id);
            let segments: BTreeMap<_, _> = of_timeline.map(|(name, size)| (*name, *size)).collect();
            let Some(complete_until) = segments.keys().map(|name| name.end.at).max() else {
                continue;
            };
            for merge in Levels::new(Duration::from_mins(5), complete_until).plan(&segments) {
                // The model notes one history for each segment.
                let history = folder.recorded_from[&merge.parts[0]];
                if merge.parts.len() > 1
                    && merge.parts.iter().all(|part| folder.recorded_from[part] == history)
                {
                    for part in merge.parts.iter().filter(|_| !is_cut_short || self.random.random())
                    {
                        folder.log.segments.remove(part);
                    }
                    folder.put_segment(merge.name, history);
                    merged += 1;
                }
            }
        }
        (0..merged).for_each(|_| self.count("segments merged"));
    }
}
