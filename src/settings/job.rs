//! One job's settings, and how much history they give.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Compression, Metadata, Scope, StoreName};
use crate::policy::retention::Keep;
use crate::policy::schedule::Schedule;
use crate::sys::Secret;
use crate::sys::program::Program;
use crate::{archive, changelog};

/// The settings of one `[jobs.<name>]` table.
#[derive(Debug, Clone)]
pub struct Job {
    pub schedule: Schedule,
    pub drill_schedule: Option<Schedule>,
    pub changelog: Option<changelog::Options>,
    pub scope: Scope,
    pub options: BackupOptions,
    pub keep: Keep,
    pub remote_keep: Keep,
}

/// How one snapshot is taken, and where it goes.
#[derive(Debug, Clone)]
pub struct BackupOptions {
    /// The time limit for reading the snapshot from etcd.
    pub timeout: Duration,
    pub archive: archive::Options,
    pub stores: Vec<StoreName>,
    pub metadata: Metadata,
    pub metadata_file: Option<PathBuf>,
    pub hooks: Hooks,
}

/// The programs and the heartbeat around a run.
#[derive(Debug, Clone)]
pub struct Hooks {
    pub before: Option<Program>,
    pub on_success: Option<Program>,
    pub on_failure: Option<Program>,
    /// The time limit for each hook.
    pub timeout: Duration,
    pub heartbeat_url: Option<Secret>,
}

impl BackupOptions {
    pub fn new(stores: Vec<StoreName>) -> Self {
        Self {
            timeout: Duration::from_mins(10),
            archive: archive::Options::new(Compression::Zip),
            stores,
            metadata: Metadata::new(),
            metadata_file: None,
            hooks: Hooks {
                before: None,
                on_success: None,
                on_failure: None,
                timeout: Duration::from_mins(1),
                heartbeat_url: None,
            },
        }
    }
}

impl Job {
    /// With less history than this, a mistake is rarely noticed while a snapshot from before it exists.
    const SHORT_HISTORY: Duration = Duration::from_hours(1);
    /// Enough to see every burst in a day of minutes.
    const SLOTS_EXAMINED: usize = 1500;
    /// Even on the tightest schedule, a run needs a moment before it is late.
    const MIN_GRACE: Duration = Duration::from_secs(5);

    /// The policy of the store, or the disk, that keeps most.
    pub fn deepest_keep(&self) -> &Keep {
        let depth = |keep: &Keep| match keep {
            Keep::All => (Duration::MAX, usize::MAX),
            Keep::Rules(rules) => (rules.span(), rules.last()),
        };
        let remote = if self.options.stores.is_empty() { &self.keep } else { &self.remote_keep };
        std::cmp::max_by_key(remote, &self.keep, |keep| depth(keep))
    }

    /// How far back its history reaches at least, once it has run for long enough.
    pub fn reach(&self, now: Timestamp) -> Option<Duration> {
        let Keep::Rules(rules) = self.deepest_keep() else { return None };
        let slots: Vec<_> = self.schedule.slots_after(now).take(Self::SLOTS_EXAMINED).collect();
        let lifetimes = slots.iter().zip(slots.iter().skip(rules.last().max(1)));
        let shortest = lifetimes.map(|(born, pruned)| born.duration_until(*pruned).unsigned_abs());
        Some(shortest.min()?.max(rules.span()))
    }

    /// About how many snapshots the disk comes to hold, or 0 if there is no bound.
    pub fn files_kept(&self, now: Timestamp) -> usize {
        let Keep::Rules(rules) = &self.keep else { return 0 };
        let gap = self.schedule.next_slot(now).map(|slot| self.schedule.gap_after(slot).as_secs());
        let within =
            rules.within().zip(gap).and_then(|(span, gap)| span.as_secs().checked_div(gap));
        self.keep
            .count()
            .saturating_add(within.and_then(|count| count.try_into().ok()).unwrap_or(0))
    }

    /// `* */5 * * *` looks like "every five hours", and fires sixty times in one of them.
    pub fn has_short_history(&self, now: Timestamp) -> bool {
        self.reach(now).is_some_and(|reach| reach < Self::SHORT_HISTORY)
    }

    /// How old a snapshot of this time may get before the next one is overdue in `store`.
    pub fn allowed_age(&self, taken: Timestamp, store: &StoreName) -> Option<Duration> {
        let slot = self.schedule.next_slot(taken)?;
        let gap = self.schedule.gap_after(slot);
        let for_the_run =
            gap.min(self.schedule.jitter_at(slot) + self.options.timeout).max(Self::MIN_GRACE);
        // An upload that moves has no time limit, so it gets until the next slot.
        let grace = if store.is_local() { for_the_run } else { for_the_run.max(gap) };
        Some(taken.duration_until(slot).unsigned_abs() + grace)
    }

    pub fn keep_in(&self, store: &StoreName) -> &Keep {
        if store.is_local() { &self.keep } else { &self.remote_keep }
    }
}
