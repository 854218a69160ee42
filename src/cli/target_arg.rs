//! `--to-revision` and `--to-time`

use jiff::{Timestamp, ZonedDateTime};
use tracing::info;

use super::exit::Usage;
use crate::model::Target;
use crate::sys::{text, time};

#[derive(clap::Args)]
pub struct TargetArg {
    /// Follow the change log up to this revision, or to its "end"
    #[arg(long, value_name = "REVISION", value_parser = Target::revision, help_heading = "Point in time")]
    to_revision: Option<Target>,
    /// Follow the change log up to this time: RFC 3339, a local 14:02, or "10m ago"
    #[arg(
        long,
        value_name = "TIME",
        conflicts_with = "to_revision",
        help_heading = "Point in time"
    )]
    to_time: Option<String>,
}

impl TargetArg {
    /// The target, if one was given. Call this once, since "10m ago" moves.
    pub fn target(&self) -> Result<Option<Target>, Usage> {
        self.to_time.as_deref().map_or(Ok(self.to_revision), |text| time(text).map(Some))
    }
}

/// Reads a time, and logs how it was understood.
pub fn time(written: &str) -> Result<Target, Usage> {
    let now = ZonedDateTime::now();
    let at = time::parse(written, &now).map_err(Usage)?;
    let (target, local) = (Target::Time(at), at.to_zoned_datetime(now.time_zone().clone()));
    let side = if at > now.timestamp() { "from now" } else { "ago" };
    let distance = text::between(at, now.timestamp());
    info!(
        "{written:?} means {} here, which is {target}, {distance} {side}",
        local.strftime("%F %T %Z")
    );
    Ok(target)
}

/// Reads a time while the arguments are parsed, so that "10m ago" means one time throughout.
pub fn timestamp(written: &str) -> Result<Timestamp, String> {
    time::parse(written, &ZonedDateTime::now())
}
