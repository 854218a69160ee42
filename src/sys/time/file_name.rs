//! Times as scripts put them into file names.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::times_shown;

/// From 2013, when etcd began, to 2100.
const UNIX_SECONDS: RangeInclusive<i64> = 1_356_998_400..=4_102_444_800;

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
    digits.filter(starts_a_number).find_map(|at| {
        let date = date_first(&name[at..], zone).map(|(found, _)| found).filter(is_past);
        date.or_else(|| unix(split_number(&name[at..]).0).map(InName::Time).filter(is_past))
    })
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
        let Some(next) = after.strip_prefix(['-', '_', '.', ':', 'T', 't', ' ']) else { break };
        rest = next;
    }
    let (local, has_time, rest) = best?;
    if !has_time {
        return Some((InName::Day(local.date()), rest));
    }
    let with_offset = |length| {
        let (offset, rest) = rest.split_at_checked(length)?;
        // A hyphen and four digits could be anything.
        let is_offset = offset == "Z" || offset.starts_with('+') || offset.contains(':');
        Some((format!("{local}{offset}").parse().ok().filter(|_| is_offset)?, rest))
    };
    let in_zone = || Some((*times_shown(local, zone).first()?, rest));
    let (at, rest) = [6, 5, 1].into_iter().find_map(with_offset).or_else(in_zone)?;
    Some((InName::Time(at), rest))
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
            ("1796220123456", "2026-12-02T14:02:03Z"),
        ] {
            assert_eq!(read(name), meant, "{name}");
        }
    }

    #[test]
    fn a_date_that_is_ambiguous_impossible_or_yet_to_come_is_none() {
        for name in ["snapshot.db", "02-12-2026.db", "20261302.db", "20270101.db", "é2379-3.5.16"]
        {
            assert_eq!(read(name), "", "{name}");
        }
    }
}
