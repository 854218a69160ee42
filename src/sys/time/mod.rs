//! Times as people type or paste them.

mod file_name;
mod printed;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

pub use self::file_name::{InName, in_name};
use super::text;

const MONTHS: [&str; 12] =
    ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];

/// Reads a time. One without an offset is in the zone of `now`.
pub fn parse(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let written = text.trim();
    let is_clock = written.split_once(':').is_some_and(|(hour, _)| hour.len() <= 2);
    let at = if let Some(age) = written.to_lowercase().strip_suffix("ago") {
        now.timestamp().checked_sub(text::parse_duration(age)?).ok()
    } else if is_clock {
        on_the_clock(written, now).transpose()?
    } else if !written.contains(':') {
        // A bare date is not taken, since it would silently mean its midnight.
        let stamp = || file_name::whole(written, now.time_zone());
        file_name::unix(written.trim_start_matches('@')).or_else(stamp)
    } else if let Ok(at) = with_offset(written).parse() {
        Some(at)
    } else if let Some(local) = written.parse().ok().filter(|_| !written.contains('[')) {
        Some(in_zone(local, now.time_zone())?)
    } else {
        printed::parse(written, now).transpose()?
    };
    at.ok_or_else(|| {
        format!(
            "{text:?} is not a time; write it like 14:02, \"10m ago\", \"2026-12-25 14:02:30\" or 2026-12-25T14:02:30Z"
        )
    })
}

/// Joins an offset that follows a space.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Result<String, String> {
        time_at("2026-10-25T13:00:00Z", text)
    }

    fn time_at(now: &str, text: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = now.parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
        parse(text, &now).map(text::time)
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
    fn times_are_read_as_programs_print_them() {
        for text in [
            "Jul 01 14:02:03",
            "Jul  1 14:02:03.123456",
            "Wed 2026-07-01 12:02:03 UTC",
            "Wed 2026-07-01 14:02:03 CEST",
            "2026-07-01 14:02:03.5 +0200 CEST m=+0.012",
            "2026-07-01 09:02:03 -0300 -03",
            "Wed Jul  1 14:02:03 CEST 2026",
            "Wed Jul  1 12:02:03 PM UTC 2026",
            "Wed 01 Jul 2026 02:02:03 PM CEST",
            "Wed, 01 Jul 2026 12:02:03 GMT",
            "1782907323",
            "@1782907323",
            "20260701-140203",
            "2026-07-01T12-02-03Z",
        ] {
            assert_eq!(time(text).as_deref(), Ok("2026-07-01T12:02:03Z"), "{text}");
        }
        assert_eq!(time("Dec 25 14:02:03").unwrap(), "2025-12-25T13:02:03Z");
        assert_eq!(time("2026-10-25 02:30:00 CET").unwrap(), "2026-10-25T01:30:00Z");
        assert!(time("2026-07-01 14:02:03 CST").unwrap_err().contains("write its offset"));
        assert!(time("Fri 2026-07-01 14:02:03 UTC").unwrap_err().contains("is a Wednesday"));
        for text in ["20260701", "48213", "2026-07-01 02:02 PM", "Jul 01 14:02:03 26"] {
            assert!(time(text).is_err(), "{text}");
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
