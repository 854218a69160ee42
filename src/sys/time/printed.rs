//! Times as other programs print them: the journal, `systemctl`, `date`, Go and HTTP.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::{MONTHS, in_zone, times_shown};

const DAYS: [&str; 7] = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];
/// What is left without the weekday and the zone.
const FORMATS: [&str; 8] = [
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M",
    "%b %d %H:%M:%S%.f %Y",
    "%b %d %H:%M %Y",
    "%b %d %I:%M:%S %p %Y",
    "%d %b %H:%M:%S %Y",
    "%d %b %Y %H:%M:%S",
    "%d %b %Y %I:%M:%S %p",
];

/// `None` if it has none of these forms.
pub fn parse(text: &str, now: &ZonedDateTime) -> Option<Result<Timestamp, String>> {
    let text = text.to_uppercase();
    // Go adds the reading of its monotonic clock.
    let is_wanted = |word: &&str| !word.is_empty() && !word.starts_with("M=");
    let mut words: Vec<_> = text.split([' ', ',']).filter(is_wanted).collect();
    let mut take = |is_it: fn(&str) -> bool| words.extract_if(.., |word| is_it(word)).next();
    let weekday = take(|word| DAYS.contains(&word));
    let offset = take(|word| word.starts_with(['+', '-']));
    let zone = take(|word| {
        word.chars().all(char::is_alphabetic)
            && !MONTHS.contains(&word)
            && !matches!(word, "AM" | "PM")
    });
    // Go repeats the offset where a zone has no name.
    words.retain(|word| offset.is_none_or(|offset| word.len() < 3 || !offset.starts_with(word)));

    let local = local_time(&words.join(" "), now)?;
    let real_day = DAYS[usize::try_from(local.weekday().to_monday_zero_offset()).ok()?];
    if weekday.is_some_and(|weekday| weekday != real_day) {
        return Some(Err(format!(
            "{} is a {}; check the date",
            local.date(),
            local.strftime("%A")
        )));
    }
    Some(match (offset, zone) {
        (Some(offset), _) => Ok(format!("{local}{offset}").parse().ok()?),
        (None, Some("UTC" | "GMT" | "Z")) => in_zone(local, &TimeZone::UTC),
        (None, Some(name)) => by_abbreviation(local, name, now.time_zone()),
        (None, None) => in_zone(local, now.time_zone()),
    })
}

/// The journal gives no year, so it is the last one in which that day has begun.
fn local_time(text: &str, now: &ZonedDateTime) -> Option<DateTime> {
    let read = |text: &str| FORMATS.iter().find_map(|format| DateTime::strptime(format, text).ok());
    let in_year = |year| read(&format!("{text} {year}")).filter(|it| it.date() <= now.date());
    // A year of two digits would be taken for one of the first century.
    let dated = read(text).filter(|local| local.year() >= 1970);
    dated.or_else(|| in_year(now.year())).or_else(|| in_year(now.year() - 1))
}

/// An abbreviation such as CST has several meanings, so only this machine's own is taken.
fn by_abbreviation(local: DateTime, name: &str, zone: &TimeZone) -> Result<Timestamp, String> {
    let is_it = |at: &Timestamp| zone.to_offset_info(*at).abbreviation().eq_ignore_ascii_case(name);
    times_shown(local, zone).into_iter().find(is_it).ok_or_else(|| {
        format!("{name:?} is not this machine's time zone at {local}; write its offset instead, such as +01:00")
    })
}
