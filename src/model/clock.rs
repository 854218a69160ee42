//! What the monotonic clock says of the wall clock.

use jiff::{SignedDuration, Timestamp};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::Fingerprint;

/// A reading of both clocks. Within one boot, `booted_at` moves only when the wall clock is stepped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Clock {
    pub boot: Fingerprint,
    /// The wall clock less the uptime.
    pub booted_at: Timestamp,
}

impl Clock {
    /// `None` if nothing names this boot.
    pub fn read() -> Option<Self> {
        // The unit hides /proc/sys, and passes the same ID in the environment.
        let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let id = id.ok().or_else(|| std::env::var("BOOT_ID").ok())?;
        let uptime = SignedDuration::from_secs(clock_gettime(ClockId::Boottime).tv_sec);
        let booted_at = Timestamp::now().checked_sub(uptime).ok()?.as_second();
        Some(Self {
            boot: Fingerprint::of(id.trim().replace('-', "").as_bytes()),
            booted_at: Timestamp::from_second(booted_at).ok()?,
        })
    }
}
