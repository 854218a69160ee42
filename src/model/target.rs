//! A point in a cluster's history, as people name it.

use std::fmt;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::sys::text;

/// The point to restore to: a revision, a time, or the end of the change log.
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

    /// Reads a time. One without an offset is in the zone of `now`.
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
    // Tomorrow too, since clocks can be set back across midnight.
    let days = [now.date().tomorrow().ok()?, now.date(), now.date().yesterday().ok()?];
    days.into_iter().find_map(|day| {
        let local = day.to_datetime(time);
        let mut shown = times_shown(local, now.time_zone());
        let was_skipped = shown.is_empty() && local <= now.datetime();
        shown.retain(|at| *at <= now.timestamp());
        (was_skipped || !shown.is_empty()).then(|| the_only(local, &shown, now.time_zone()))
    })
}

fn in_zone(local: DateTime, zone: &TimeZone) -> Result<Timestamp, String> {
    the_only(local, &times_shown(local, zone), zone)
}

/// When a clock in `zone` shows `local`: once, or twice or never as the clocks change.
fn times_shown(local: DateTime, zone: &TimeZone) -> Vec<Timestamp> {
    let ambiguous = || zone.to_ambiguous_timestamp(local);
    let mut times: Vec<_> =
        [ambiguous().earlier(), ambiguous().later()].into_iter().flatten().collect();
    times.retain(|at| zone.to_datetime(*at) == local);
    times.dedup();
    times
}

/// Refuses to guess, since the later of two times may lie after the mistake that is to be undone.
fn the_only(local: DateTime, times: &[Timestamp], zone: &TimeZone) -> Result<Timestamp, String> {
    let exact = |at: Timestamp| at.display_with_offset(zone.to_offset(at));
    match *times {
        [only] => Ok(only),
        [first, second] => Err(format!(
            "{local} occurred twice in this time zone, since the clocks changed; write {} or {}",
            exact(first),
            exact(second)
        )),
        _ => Err(format!(
            "{local} did not occur in this time zone, since the clocks changed; give another time, or add its offset"
        )),
    }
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
        time_at("2026-10-25T13:00:00Z", text)
    }

    fn time_at(now: &str, text: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = now.parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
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
    fn a_bare_time_is_the_last_that_the_clock_showed_while_the_clocks_change() {
        for (now, text, meant) in [
            ("2026-10-25T02:10:00+01:00", "02:45", "2026-10-25T00:45:00Z"),
            ("2026-10-25T02:50:00+02:00", "02:45", "2026-10-25T00:45:00Z"),
            ("2026-10-25T02:10:00+02:00", "02:45", "2026-10-24T00:45:00Z"),
            ("2026-10-25T02:10:00+01:00", "03:00", "2026-10-24T01:00:00Z"),
            ("2026-03-29T01:50:00+01:00", "02:30", "2026-03-28T01:30:00Z"),
        ] {
            assert_eq!(time_at(now, text).as_deref(), Ok(meant), "{text} at {now}");
        }
        assert!(
            time_at("2026-03-29T03:10:00+02:00", "02:30").unwrap_err().contains("did not occur")
        );
    }

    #[test]
    fn a_time_that_could_mean_two_is_refused() {
        assert!(time("02:30").unwrap_err().ends_with(
            "occurred twice in this time zone, since the clocks changed; write 2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00"
        ));
        for text in ["2026-07-01", "14", "10m", "13:02+05:00", "2:02 pm", "", "10 ago"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
