//! A point in a cluster's history, as people name it.

use std::fmt;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Revision(u64),
    Time(Timestamp),
    /// The newest revision on record.
    End,
}

impl Target {
    pub fn revision(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            _ if text.trim().eq_ignore_ascii_case("end") => Ok(Self::End),
            Ok(revision @ 1..) => Ok(Self::Revision(revision)),
            _ => Err(format!("{text:?} is neither a revision, such as 48213, nor \"end\"")),
        }
    }

    /// A time without an offset is in the zone of `now`.
    pub fn time(text: &str, now: &ZonedDateTime) -> Result<Self, String> {
        let written = text.trim();
        let is_clock = written.split_once(':').is_some_and(|(hour, _)| hour.len() <= 2);
        let at = if let Some(age) = written.to_lowercase().strip_suffix("ago") {
            now.timestamp().checked_sub(text::parse_duration(age)?).ok()
        } else if is_clock {
            on_the_clock(written, now).transpose()?
        } else if !written.contains(':') {
            // A bare date would silently mean its midnight.
            None
        } else if let Ok(at) = with_offset(written).parse() {
            Some(at)
        } else {
            let local = written.parse().ok().filter(|_| !written.contains('['));
            local.map(|local| in_zone(local, now.time_zone())).transpose()?
        };
        at.map(Self::Time).ok_or_else(|| {
            format!(
                "{text:?} is not a time; write it like 14:02, \"10m ago\", \"2026-12-25 14:02:30\" or 2026-12-25T14:02:30Z"
            )
        })
    }
}

/// As `date`, `journalctl` and Go print it, the offset follows a space.
fn with_offset(text: &str) -> String {
    let text = text.to_uppercase();
    match text.rsplit_once(' ') {
        Some((time, "UTC")) => time.strip_suffix(" +0000").unwrap_or(time).to_owned() + "Z",
        Some((time, offset)) if offset.starts_with(['+', '-']) => format!("{time}{offset}"),
        _ => text,
    }
}

/// The last time that the clock showed this.
fn on_the_clock(text: &str, now: &ZonedDateTime) -> Option<Result<Timestamp, String>> {
    // jiff would read an offset here, and drop it.
    if !text.chars().all(|c| c.is_ascii_digit() || matches!(c, ':' | '.')) {
        return None;
    }
    let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.to_owned() };
    let time: Time = padded.parse().ok()?;
    let day = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
    Some(in_zone(day.to_datetime(time), now.time_zone()))
}

fn in_zone(local: DateTime, zone: &TimeZone) -> Result<Timestamp, String> {
    zone.to_ambiguous_timestamp(local).unambiguous().map_err(|_| {
        format!(
            "{local} came twice or never here, since the clocks changed; add its offset, as in {local}+01:00"
        )
    })
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Revision(revision) => write!(f, "revision {revision}"),
            Self::Time(at) => write!(f, "{}", text::time(*at)),
            Self::End => write!(f, "the end of the change log"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2026-10-25T13:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
        Target::time(text, &now).map(|target| target.to_string())
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, meant) in [
            ("13:02", "2026-10-25T12:02:00Z"),
            (" 9:02:30 ", "2026-10-25T08:02:30Z"),
            ("14:02", "2026-10-24T12:02:00Z"),
            ("10m ago", "2026-10-25T12:50:00Z"),
            ("1 hour 5 minutes AGO", "2026-10-25T11:55:00Z"),
            ("2026-07-01 14:02", "2026-07-01T12:02:00Z"),
            ("2026-07-01t14:02:03z", "2026-07-01T14:02:03Z"),
            ("2026-07-01 14:02:03 UTC", "2026-07-01T14:02:03Z"),
            ("2026-07-01 14:02:03 +0000 UTC", "2026-07-01T14:02:03Z"),
            ("2026-07-01 14:02:03 -0700", "2026-07-01T21:02:03Z"),
        ] {
            assert_eq!(time(text).as_deref(), Ok(meant), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_mean_two_is_refused() {
        assert!(time("02:30").unwrap_err().contains("came twice"));
        for text in ["2026-07-01", "14", "10m", "13:02+05:00", "2:02 pm", "", "10 ago"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
