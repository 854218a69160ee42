//! Which job runs next. It is told the time and does no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::model::JobName;
use crate::policy::schedule::Schedule;
use crate::sys::backoff::Backoff;

/// Each job's next slot, and the jobs that are due now.
#[derive(Default)]
pub struct JobQueue {
    timers: BTreeMap<JobName, JobTimer>,
    /// Due, and waiting to run. A job is in here once at most, so runs cannot pile up.
    queue: VecDeque<JobName>,
    running: Option<JobName>,
}

#[derive(Clone)]
pub struct Job {
    pub name: JobName,
    pub schedule: Schedule,
    /// When its newest good snapshot was taken.
    pub newest: Option<Timestamp>,
}

struct JobTimer {
    schedule: Schedule,
    next: Option<NextRun>,
    last_fired: Option<Timestamp>,
    /// When the jitter of the slot that came last has passed, on every node.
    all_due: Timestamp,
    backoff: Backoff,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct NextRun {
    nominal: Timestamp,
    jittered: Timestamp,
}

impl JobTimer {
    fn first_slot_after(&self, now: Timestamp) -> Option<Timestamp> {
        // A clock that was set back a little must not fire the same slot twice.
        self.schedule.slots_after(now).find(|slot| Some(*slot) != self.last_fired)
    }

    fn plan(&mut self, now: Timestamp) {
        self.next = self.first_slot_after(now).map(|nominal| {
            let jitter = self.schedule.jitter_at(nominal).mul_f64(rand::random());
            NextRun { nominal, jittered: nominal.checked_add(jitter).unwrap_or(nominal) }
        });
    }

    /// Whether a slot has come. However many have passed, they count as one.
    fn fires(&mut self, now: Timestamp) -> bool {
        let Some(next) = self.next else { return false };
        let is_due = next.jittered <= now;
        if is_due {
            self.last_fired = Some(next.nominal);
            let jitter = self.schedule.jitter_at(next.nominal);
            self.all_due = next.nominal.checked_add(jitter).unwrap_or(now);
        }
        let clock_went_back = || self.first_slot_after(now).is_some_and(|slot| slot < next.nominal);
        if is_due || clock_went_back() {
            self.plan(now);
        }
        is_due
    }
}

impl JobQueue {
    /// Takes on a set of jobs. One whose schedule is unchanged keeps its timer. Each runs once now
    /// if it has no snapshot or missed a slot.
    pub fn set_jobs(&mut self, jobs: Vec<Job>, now: Timestamp) {
        let mut old = std::mem::take(&mut self.timers);
        for Job { name, schedule, newest } in jobs {
            let (timer, is_due) = match old.remove(&name) {
                // A job that is failing tries at once: the reload may be its cure.
                Some(timer) if timer.schedule == schedule => {
                    let is_failing = timer.backoff.retry_at.is_some();
                    (
                        JobTimer { backoff: Backoff::default(), ..timer },
                        is_failing || newest.is_none(),
                    )
                }
                _ => {
                    let missed = newest.is_none_or(|newest| {
                        schedule.next_slot(newest).is_some_and(|slot| slot <= now)
                    });
                    let mut timer = JobTimer {
                        schedule,
                        next: None,
                        last_fired: None,
                        all_due: now,
                        backoff: Backoff::default(),
                    };
                    timer.plan(now);
                    (timer, missed)
                }
            };
            if is_due && !self.is_busy(&name) {
                self.queue.push_back(name.clone());
            }
            self.timers.insert(name, timer);
        }
        self.queue
            .retain(|job| self.timers.get(job).is_some_and(|timer| !timer.schedule.is_manual()));
    }

    /// Queues the jobs that are due. Returns those that skip a slot because they are still busy.
    pub fn advance(&mut self, now: Timestamp, instant: Instant) -> Vec<JobName> {
        let due: Vec<_> = (self.timers.iter_mut())
            .filter_map(|(name, timer)| {
                let is_due = timer.fires(now) || timer.backoff.is_due(instant);
                is_due.then(|| {
                    timer.backoff.retry_at = None;
                    name.clone()
                })
            })
            .collect();
        let (skipped, free): (Vec<_>, Vec<_>) = due.into_iter().partition(|job| self.is_busy(job));
        self.queue.extend(free);
        skipped
    }

    fn is_busy(&self, job: &JobName) -> bool {
        self.running.as_ref() == Some(job) || self.queue.contains(job)
    }

    pub fn is_retrying(&self, job: &JobName) -> bool {
        self.timers.get(job).is_some_and(|timer| timer.backoff.retry_at.is_some())
    }

    pub fn has_due_jobs(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn start_next(&mut self) -> Option<JobName> {
        self.running = self.queue.pop_front();
        self.running.clone()
    }

    pub fn running(&self) -> Option<&JobName> {
        self.running.as_ref()
    }

    /// The running job filled its slot.
    pub fn succeeded(&mut self) {
        if let Some(timer) = self.running.take().and_then(|job| self.timers.get_mut(&job)) {
            timer.backoff = Backoff::default();
        }
    }

    /// The running job leaves its slot to another node, and looks again at `retry_at`.
    pub fn stand_by(&mut self, retry_at: Option<Instant>) {
        if let Some(timer) = self.running.take().and_then(|job| self.timers.get_mut(&job)) {
            timer.backoff.retry_at = retry_at;
        }
    }

    pub fn all_due(&self, job: &JobName) -> Option<Timestamp> {
        self.timers.get(job).map(|timer| timer.all_due)
    }

    /// The running job gave no file. Returns how soon it is tried again, if it still exists.
    pub fn failed(&mut self, instant: Instant, took: Duration) -> Option<Duration> {
        let timer = self
            .timers
            .get_mut(&self.running.take()?)
            .filter(|timer| !timer.schedule.is_manual())?;
        Some(timer.backoff.failed(instant, took))
    }

    pub fn next_run(&self) -> Option<(&JobName, Timestamp)> {
        let next =
            self.timers.iter().filter_map(|(name, timer)| Some((name, timer.next?.jittered)));
        next.min_by_key(|(_, at)| *at)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.timers.values().filter_map(|timer| timer.backoff.retry_at).min()
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2027-01-{time}Z").parse().unwrap()
    }

    fn job(name: &str, schedule: &str, jitter: u64, newest: Option<&str>) -> Job {
        let schedule = Schedule::new(schedule, TimeZone::UTC, Duration::from_secs(jitter)).unwrap();
        Job { name: name.parse().unwrap(), schedule, newest: newest.map(at) }
    }

    fn queue(jobs: Vec<Job>, now: &str) -> JobQueue {
        let mut queue = JobQueue::default();
        queue.set_jobs(jobs, at(now));
        queue
    }

    /// Runs whatever is due at `now`, and returns the names.
    fn runs(queue: &mut JobQueue, now: &str) -> Vec<String> {
        queue.advance(at(now), Instant::now());
        std::iter::from_fn(|| queue.start_next().inspect(|_| queue.succeeded()))
            .map(|job| job.to_string())
            .collect()
    }

    #[test]
    fn at_start_only_jobs_that_are_behind_run() {
        // The 4th is a Monday, the 7th a Thursday.
        let jobs = vec![
            job("missed", "0 9 * * 1-3", 0, Some("04T09:00:05")),
            job("current", "0 9 * * 1-3", 0, Some("06T09:00:05")),
            job("new", "0 9 * * 1-3", 0, None),
            job("by-hand", "manual", 0, None),
        ];
        assert_eq!(runs(&mut queue(jobs, "07T12:00:00"), "07T12:00:00"), ["missed", "new"]);
    }

    #[test]
    fn a_busy_job_skips_its_slot_and_others_queue() {
        let jobs = ["a", "b"].map(|name| job(name, "@hourly", 0, Some("01T00:00:00")));
        let mut queue = queue(jobs.to_vec(), "01T00:30:00");
        assert!(queue.advance(at("01T01:00:00"), Instant::now()).is_empty());
        queue.start_next();
        assert_eq!(queue.advance(at("01T02:00:00"), Instant::now()).len(), 2);
        queue.succeeded();
        assert_eq!(runs(&mut queue, "01T02:00:01"), ["b"]);
    }

    #[test]
    fn clock_steps_neither_stack_runs_up_nor_silence_the_job() {
        let mut queue = queue(vec![job("a", "@hourly", 0, Some("10T00:00:00"))], "10T00:30:00");
        assert_eq!(runs(&mut queue, "20T00:30:00"), ["a"]);
        assert_eq!(runs(&mut queue, "20T01:00:00"), ["a"]);
        // A little back: the slot that has just run does not run again.
        assert!(runs(&mut queue, "20T00:59:50").is_empty());
        assert!(runs(&mut queue, "20T01:00:00").is_empty());
        // Far back: the job does not wait for the old time to return.
        assert!(runs(&mut queue, "02T00:30:00").is_empty());
        assert_eq!(runs(&mut queue, "02T01:00:00"), ["a"]);
    }

    #[test]
    fn jitter_varies_within_its_bounds_and_survives_a_reload() {
        let jobs = || vec![job("a", "@hourly", 7200, Some("01T00:00:00"))];
        let planned = |queue: &JobQueue| queue.next_run().unwrap().1;
        let times: std::collections::BTreeSet<_> = (0..50)
            .map(|_| {
                let mut queue = queue(jobs(), "01T00:30:00");
                let first = planned(&queue);
                queue.set_jobs(jobs(), at("01T01:00:00"));
                assert_eq!(planned(&queue), first);
                assert!(!queue.has_due_jobs());
                first
            })
            .collect();
        assert!(times.len() > 1);
        assert!(times.iter().all(|time| (at("01T01:00:00")..=at("01T01:30:00")).contains(time)));
    }

    #[test]
    fn a_failed_run_is_retried_once_its_delay_has_passed() {
        let mut queue = queue(vec![job("a", "@daily", 0, None)], "01T00:30:00");
        queue.start_next();
        let start = Instant::now();
        let delay = queue.failed(start, Duration::ZERO).unwrap();
        queue.advance(at("01T00:30:00"), start);
        assert!(!queue.has_due_jobs());
        queue.advance(at("01T00:30:00"), start + delay);
        assert!(queue.has_due_jobs());
    }
}
