//! Times as scripts put them into file names.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::{MONTHS, times_shown};

/// From 2013, when etcd began, to 2100.
const UNIX_SECONDS: RangeInclusive<i64> = 1_356_998_400..=4_102_444_800;
const SEPARATORS: [char; 7] = ['-', '_', '.', ':', 'T', 't', ' '];

/// What a name says of its file's age.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InName {
    Time(Timestamp),
    Day(Date),
}

/// Reads unix seconds or milliseconds.
pub fn unix(digits: &str) -> Option<Timestamp> {
    let seconds = digits.get(..10).filter(|_| matches!(digits.len(), 10 | 13))?;
    let seconds = seconds.parse().ok().filter(|seconds| UNIX_SECONDS.contains(seconds))?;
    Timestamp::from_second(seconds).ok().filter(|_| digits.bytes().all(|it| it.is_ascii_digit()))
}

/// Reads a text that is nothing but a date and a time, such as `20261225-140203`.
pub fn whole(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    match date_first(text, zone)? {
        (InName::Time(at), "") => Some(at),
        _ => None,
    }
}

/// The first date or time in `name` that is not after `now`. One without an offset is in `zone`.
pub fn in_name(name: &str, zone: &TimeZone, now: Timestamp) -> Option<InName> {
    let is_past = |found: &InName| match found {
        InName::Time(at) => *at <= now,
        InName::Day(day) => *day <= zone.to_datetime(now).date(),
    };
    let starts_a_number = |at: &usize| !name[..*at].ends_with(|c: char| c.is_ascii_digit());
    let digits = name.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at);
    let numbers: Vec<_> = digits.filter(starts_a_number).map(|at| name.split_at(at)).collect();
    let date = |(before, text): &(&str, &str)| {
        // In 29-12-2026_03-15, the hour and the minute would pass for a month and a day.
        let may_end_a_date = split_number(text).0.len() == 4 && ends_with_a_day(before);
        let is_clear = |found: &InName| matches!(found, InName::Time(_)) || !may_end_a_date;
        date_first(text, zone).map(|(found, _)| found).filter(is_clear).filter(is_past)
    };
    // The last, since a revision may come before it.
    let seconds =
        |(_, text): &(_, &str)| unix(split_number(text).0).map(InName::Time).filter(is_past);
    numbers.iter().find_map(date).or_else(|| numbers.iter().rev().find_map(seconds))
}

/// Whether it ends like a day and a month, in either order.
fn ends_with_a_day(text: &str) -> bool {
    let text = text.to_uppercase();
    let mut words = text.rsplit(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let is_number =
        |word: &str| word.len() <= 2 && word.parse().is_ok_and(|it: u8| (1..=31).contains(&it));
    let is_month = |word: &str| MONTHS.contains(&word.trim_matches(|c: char| c.is_ascii_digit()));
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    // A version or an address has dots within it, and another sign after it.
    let mut signs = text.rsplit(char::is_alphanumeric).filter(|sign| !sign.is_empty());
    let is_evenly_joined = signs.next() == signs.next();
    is_month(last)
        || (is_number(last) && ((is_number(before) && is_evenly_joined) || is_month(before)))
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// Reads the year, month and day that `text` starts with, and any time after them. Returns the rest too.
fn date_first<'a>(text: &'a str, zone: &TimeZone) -> Option<(InName, &'a str)> {
    let (mut digits, mut rest, mut best) = (String::new(), text, None);
    while digits.len() < 14 {
        let (number, after) = split_number(rest);
        if number.is_empty() || number.len() % 2 == 1 || (digits.is_empty() && number.len() < 4) {
            break;
        }
        digits += number;
        // A lone number after the date is more often a counter than an hour.
        let is_whole = matches!(digits.len(), 8 | 12 | 14) || number.len() == 10;
        let local = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok();
        if let Some(local) = local.filter(|it| is_whole && (2013..2100).contains(&it.year())) {
            best = Some((local, digits.len() > 8, after));
        }
        let Some(next) = after.strip_prefix(SEPARATORS) else { break };
        rest = next;
    }
    let (local, has_time, rest) = best?;
    let clock = &text[..text.len() - rest.len()];
    let fraction = rest.strip_prefix('.').map(split_number).filter(|(it, _)| !it.is_empty());
    let is_an_address = fraction.is_some() && clock.contains('.');
    if !has_time || is_an_address {
        return Some((InName::Day(local.date()), rest));
    }
    let (at, rest) = in_its_zone(local, clock, fraction.map_or(rest, |(_, rest)| rest), zone)?;
    Some((InName::Time(at), rest))
}

/// Applies what follows a time that was written as `clock`: AM or PM, and UTC or an offset.
fn in_its_zone<'a>(
    mut local: DateTime,
    clock: &str,
    mut rest: &'a str,
    zone: &TimeZone,
) -> Option<(Timestamp, &'a str)> {
    let word = |text: &'a str, word: &str| {
        let (first, rest) =
            text.trim_start_matches(['-', '_', ' ']).split_at_checked(word.len())?;
        (first.eq_ignore_ascii_case(word) && !rest.starts_with(char::is_alphanumeric))
            .then_some(rest)
    };
    for (half, hours) in [("AM", 0), ("PM", 12)] {
        if let Some(after) = word(rest, half) {
            (local, rest) = (local.with().hour(local.hour() % 12 + hours).build().ok()?, after);
        }
    }
    let utc = ["Z", "UTC", "GMT"].into_iter().find_map(|name| word(rest, name));
    let with_offset = |length| {
        let (offset, rest) = rest.split_at_checked(length)?;
        // After a time that is joined by hyphens, one more hyphen and a number could be anything.
        let is_offset = offset.starts_with('+') || (length > 3 && clock.contains([':', 'T']));
        let at = format!("{local}{offset}").parse().ok();
        Some((at.filter(|_| is_offset && !rest.starts_with(char::is_alphanumeric))?, rest))
    };
    let shown = |zone, rest| Some((*times_shown(local, zone).first()?, rest));
    match utc {
        Some(rest) => shown(&TimeZone::UTC, rest),
        None => [6, 5, 3].into_iter().find_map(with_offset).or_else(|| shown(zone, rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str) -> String {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        match in_name(name, &zone, "2026-12-25T00:00:00Z".parse().unwrap()) {
            Some(InName::Time(at)) => at.to_string(),
            Some(InName::Day(day)) => day.to_string(),
            None => String::new(),
        }
    }

    #[test]
    fn the_names_that_scripts_and_other_tools_give_are_dated() {
        for (name, meant) in [
            ("etcd-20261202.db.gz", "2026-12-02"),
            ("etcd-2026-12-02-01.db", "2026-12-02"),
            ("10.0.0.12_2026-12-02_14-02-03.db", "2026-12-02T13:02:03Z"),
            ("snapshot_2026-07-02_140203.db", "2026-07-02T12:02:03Z"),
            ("backup-202612021402.db", "2026-12-02T13:02:00Z"),
            ("backup-2026120214.db", "2026-12-02T13:00:00Z"),
            ("k0s_backup_2026-12-02T14_02_03Z.tar.gz", "2026-12-02T14:02:03Z"),
            ("2026-12-02T14:02:03-05:00_etcd.zip", "2026-12-02T19:02:03Z"),
            ("20261202T140203+0530.db", "2026-12-02T08:32:03Z"),
            ("etcd-snapshot-cp-1-1796220123.zip", "2026-12-02T14:02:03Z"),
            ("Full-00000000-00048213-1796220123.gz", "2026-12-02T14:02:03Z"),
            ("Full-0-1500000000-1796220123.gz", "2026-12-02T14:02:03Z"),
            ("2026-12-02T14:02:03.123456Z.db", "2026-12-02T14:02:03Z"),
            ("2026-12-02T14:02:03.123+03.db", "2026-12-02T11:02:03Z"),
            ("2026-12-02T14:02:03-0800.db", "2026-12-02T22:02:03Z"),
            ("20261202-140203-0800.db", "2026-12-02T13:02:03Z"),
            ("2026-12-02_02-02-03_PM_UTC.db", "2026-12-02T14:02:03Z"),
            ("etcd-20261202-10.20.30.40.db", "2026-12-02"),
            ("cp-01-2026-12-02.db", "2026-12-02"),
            ("etcd-v3.5.16-20261202.db", "2026-12-02"),
            ("ip-10-0-1-23-20261202.db", "2026-12-02"),
            ("etcd-10.0.1.12-2026-12-02.db", "2026-12-02"),
            ("1796220123456", "2026-12-02T14:02:03Z"),
        ] {
            assert_eq!(read(name), meant, "{name}");
        }
    }

    #[test]
    fn a_date_that_is_ambiguous_impossible_or_yet_to_come_is_none() {
        for name in [
            "snapshot.db",
            "02-12-2026.db",
            "29-12-2026_03-15-00.db",
            "12-02-2026-03-04",
            "etcd-29.11.2026_03.15.db",
            "29Dec2026_0315",
            "Dec-29-2026-03-15",
            "20261302.db",
            "20270101.db",
            "é2379-3.5.16",
        ] {
            assert_eq!(read(name), "", "{name}");
        }
    }
}
