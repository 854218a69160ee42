//! Compares this machine's clock with another's.

use jiff::{SignedDuration, Timestamp};

use super::Check;
use crate::sys::text;

/// Beyond this, other nodes take a snapshot for one from the future.
const SKEW_WARNING: SignedDuration = SignedDuration::from_mins(1);
/// S3 refuses requests from a quarter of an hour on.
const SKEW_FAILURE: SignedDuration = SignedDuration::from_mins(10);
pub const SET_THE_CLOCK: &str =
    "set the clock, and keep it set with NTP (`timedatectl set-ntp true`)";

pub fn compare(name: String, ours: Timestamp, theirs: Timestamp) -> Check {
    let skewed = |name| {
        Check::new(name, format!("differs from this machine's by {}", text::between(ours, theirs)))
    };
    match ours.duration_until(theirs).abs() {
        skew if skew >= SKEW_FAILURE => skewed(name).failed(SET_THE_CLOCK),
        skew if skew >= SKEW_WARNING => skewed(name).warning(SET_THE_CLOCK),
        _ => Check::new(name, "agrees with this machine's to within a minute"),
    }
}
