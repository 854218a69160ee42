//! When a job is due. Everything here is a pure function of the instant it is given.

use std::fmt;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::sys::text;

/// Six fields that list every value take half of this.
const MAX_LENGTH: usize = 1024;

/// When a job is due, with its time zone and jitter.
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    text: String,
    rule: Rule,
    zone: TimeZone,
    jitter: Duration,
}

#[derive(Debug, Clone, PartialEq)]
enum Rule {
    Cron(Box<Cron>),
    /// Counted from the epoch, so that restarts do not shift it.
    Every {
        seconds: i64,
    },
    Manual,
}

impl Schedule {
    pub fn new(text: &str, zone: TimeZone, jitter: Duration) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if text.len() > MAX_LENGTH {
            return Err(format!("a schedule may be at most {MAX_LENGTH} bytes long"));
        }
        // As in Kubernetes's CronJobs and in cronie.
        let zoned =
            ["CRON_TZ=", "TZ="].iter().find_map(|it| text.strip_prefix(it)?.split_once(' '));
        let (zone, rule) = match zoned {
            Some((name, rule)) => (Self::zone_named(name)?, rule),
            None => (zone, text.as_str()),
        };
        let schedule = Self { rule: Rule::parse(rule)?, text, zone, jitter };
        if !schedule.is_manual() && schedule.next_slot(Timestamp::UNIX_EPOCH).is_none() {
            return Err(format!("{:?} never fires: no such date exists", schedule.text));
        }
        Ok(schedule)
    }

    pub fn zone_named(name: &str) -> Result<TimeZone, String> {
        TimeZone::get(name).map_err(|_| {
            format!("{name:?} is not in the time zone database; write it like \"Europe/Berlin\" or \"UTC\"")
        })
    }

    pub fn is_manual(&self) -> bool {
        self.rule == Rule::Manual
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn jitter(&self) -> Duration {
        self.jitter
    }

    /// The first slot strictly after `after`.
    pub fn next_slot(&self, after: Timestamp) -> Option<Timestamp> {
        let second = after.as_second();
        match &self.rule {
            Rule::Manual => None,
            Rule::Every { seconds } => {
                Timestamp::from_second((second.div_euclid(*seconds) + 1) * seconds).ok()
            }
            Rule::Cron(cron) => {
                let local =
                    Timestamp::from_second(second).ok()?.to_zoned_datetime(self.zone.clone());
                Some(cron.find_next_occurrence(&local, false).ok()?.timestamp())
            }
        }
    }

    pub fn slots_after(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_slot(after), |slot| self.next_slot(*slot))
    }

    /// The time from `slot` to the one after it.
    pub fn gap_after(&self, slot: Timestamp) -> Duration {
        self.next_slot(slot).map_or(Duration::ZERO, |next| slot.duration_until(next).unsigned_abs())
    }

    /// The most that a run may be delayed past `slot`.
    pub fn jitter_at(&self, slot: Timestamp) -> Duration {
        self.jitter.min(self.gap_after(slot) / 2)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        if lower == "manual" {
            return Ok(Self::Manual);
        }
        if let Some(interval) = lower.strip_prefix("@every") {
            let interval = text::parse_duration(interval.trim())?;
            return match i64::try_from(interval.as_secs()) {
                Ok(seconds @ 1..) if interval.subsec_nanos() == 0 => Ok(Self::Every { seconds }),
                _ => Err("@every needs a whole number of seconds, at least 1s".to_owned()),
            };
        }
        if text.contains('\\') {
            return Err(format!("{text:?} holds a backslash; write `*` without one"));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            // Without this, `30 2,14 * * *` loses its run on the night that the clocks go forward.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        parser.parse(text).map(|cron| Self::Cron(Box::new(cron))).map_err(|error| {
            format!(
                "{text:?} is not a schedule ({}); use five cron fields such as \"0 */6 * * *\", \
                 \"@hourly\", \"@every 30m\" or \"manual\"",
                error.to_string().trim_end_matches('.')
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(text: &str, zone: &str) -> Result<Schedule, String> {
        Schedule::new(text, TimeZone::get(zone).unwrap(), Duration::from_secs(30))
    }

    fn slots(text: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
        let schedule = schedule(text, zone).unwrap();
        schedule.slots_after(after.parse().unwrap()).take(count).map(text::time).collect()
    }

    #[test]
    fn every_form_is_read() {
        for (text, next) in [
            ("0 */12 * * *", "2027-01-01T12:00:00Z"),
            ("*/20 * * * * *", "2027-01-01T00:00:20Z"),
            ("0  0/6 * * *", "2027-01-01T06:00:00Z"),
            ("CRON_TZ=Europe/Rome 0 2 * * *", "2027-01-01T01:00:00Z"),
            ("TZ=Asia/Tokyo @daily", "2027-01-01T15:00:00Z"),
            ("@Hourly", "2027-01-01T01:00:00Z"),
            ("@weekly", "2027-01-03T00:00:00Z"),
            ("@every 7m", "2027-01-01T00:02:00Z"),
            ("0 0 29 2 *", "2028-02-29T00:00:00Z"),
            // The 15th or a Monday, as in cron.
            ("0 0 15 * mon", "2027-01-04T00:00:00Z"),
        ] {
            assert_eq!(slots(text, "UTC", "2027-01-01T00:00:00.5Z", 1), [next], "{text}");
        }
        assert!(slots("manual", "UTC", "2027-01-01T00:00:00Z", 1).is_empty());
    }

    #[test]
    fn schedules_that_would_stay_silent_are_refused() {
        for text in [r"0 \*/6 \* \* \*", "0 0 30 2 *", "", "@reboot", "@every 0s", "* * * *"] {
            assert!(schedule(text, "UTC").is_err(), "{text:?}");
        }
    }

    #[test]
    fn an_endless_schedule_is_refused() {
        let text = format!("{}0 * * * *", "0,".repeat(600));
        assert!(schedule(&text, "UTC").unwrap_err().contains("at most"));
    }

    #[test]
    fn a_daily_job_runs_once_on_both_nights_that_the_clocks_change() {
        assert_eq!(
            slots("30 2 * * *", "Europe/Berlin", "2027-03-27T00:00:00Z", 3),
            ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        assert_eq!(
            slots("30 2 * * *", "Europe/Berlin", "2027-10-30T00:00:00Z", 3),
            ["2027-10-30T00:30:00Z", "2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
        assert_eq!(
            slots("30 2,14 * * *", "Europe/Berlin", "2027-03-27T23:00:00Z", 2),
            ["2027-03-28T01:00:00Z", "2027-03-28T12:30:00Z"]
        );
    }

    #[test]
    fn an_hourly_job_keeps_its_pace_through_the_repeated_hour() {
        assert_eq!(
            slots("@hourly", "Europe/Berlin", "2027-10-30T23:30:00Z", 3),
            ["2027-10-31T00:00:00Z", "2027-10-31T01:00:00Z", "2027-10-31T02:00:00Z"]
        );
    }

    #[test]
    fn jitter_is_at_most_half_the_gap() {
        let jitter = |text| schedule(text, "UTC").unwrap().jitter_at(Timestamp::UNIX_EPOCH);
        assert_eq!(jitter("@every 10s"), Duration::from_secs(5));
        assert_eq!(jitter("@hourly"), Duration::from_secs(30));
    }
}
