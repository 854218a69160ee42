//! `keep` and `remote_keep`: a number, or a table of rules.

use jiff::tz::TimeZone;

use super::{Error, Section};
use crate::policy::retention::{Keep, Period};

pub const DEFAULT_LAST: usize = 5;
const KEYS: [&str; 6] = ["last", "hourly", "daily", "weekly", "monthly", "within"];

pub fn read(job: &mut Section<'_>, key: &str, zone: &TimeZone) -> Result<Option<Keep>, Error> {
    if !job.is_table(key) {
        return Ok(job.count(key)?.map(Keep::from_count));
    }
    let rules = job.section(key)?;
    rules.allow(&KEYS)?;
    let count = |period: Period| Ok((period, rules.count(period.key())?.unwrap_or(0)));
    let keep = Keep::from_rules(
        rules.count("last")?.unwrap_or(DEFAULT_LAST),
        Period::ALL.into_iter().map(count).collect::<Result<_, Error>>()?,
        rules.duration("within")?,
        zone.clone(),
    );
    let problem = format!("keeps nothing; set a rule above 0, or write {key} = 0 to keep all");
    keep.map(Some).ok_or_else(|| job.error(key, problem))
}
