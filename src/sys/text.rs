//! Durations, sizes, times and commands as people write and read them.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

/// Keeps every sum of a time and a duration far from overflow.
const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);

/// Reads `90s`, `15m`, `1h30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.trim() == "0" {
        return Ok(Duration::ZERO);
    }
    // A capital M means months to some and minutes to others.
    let span = text.trim().parse::<Span>();
    if span.is_err() && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{text:?} is ambiguous; write m for minutes, or months as days: 30d"));
    }
    span.or_else(|_| text.trim().to_lowercase().parse())
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| format!("{text:?} is not a duration; write it like 90s, 15m, 1h30m or 7d"))
}

/// `1h30m` or `7d`, as [`parse_duration`] reads it.
pub fn duration(duration: Duration) -> String {
    let parts = duration_parts(duration);
    if parts.is_empty() { "0s".to_owned() } else { parts.concat() }
}

/// The two largest units of the time between two instants, to the second.
pub fn between(a: Timestamp, b: Timestamp) -> String {
    roughly(a.duration_until(b).unsigned_abs())
}

/// A duration in its largest unit and the next, such as 2h5m but never 2h5s, and at least a second.
/// It rounds to the nearest, so that a moment less than two days is 2d, and not 1d23h.
pub fn roughly(length: Duration) -> String {
    let seconds = length.as_secs().max(1);
    let steps = [(86_400, 3600), (3600, 60)].into_iter();
    let step = steps.filter(|(from, _)| seconds >= *from).map(|(_, step)| step).max().unwrap_or(1);
    duration(Duration::from_secs(seconds.saturating_add(step / 2) / step * step))
}

fn duration_parts(duration: Duration) -> Vec<String> {
    let mut rest = duration.as_millis();
    [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")]
        .into_iter()
        .filter_map(|(millis, unit)| {
            let count = rest / millis;
            rest %= millis;
            (count > 0).then(|| format!("{count}{unit}"))
        })
        .collect()
}

/// Such as "1 segment" or "2 segments".
pub fn count<N: Copy + Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1.into() { "" } else { "s" })
}

pub fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).display().iec().to_string()
}

/// An instant in UTC, to the second.
pub fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

pub fn time_and_age(at: Timestamp, now: Timestamp) -> String {
    format!("{} ({} ago)", time(at), between(at, now))
}

/// For a command that is run elsewhere. Links stay as typed, since another host may lack them.
pub fn absolute_path(path: &Path) -> String {
    std::path::absolute(path).as_deref().unwrap_or(path).display().to_string()
}

/// For JSON, which cannot hold a path that is not UTF-8.
pub fn lossy_path<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// Words as a shell command that can be pasted, whatever they hold.
pub fn shell(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |word: &str| {
        let is_plain = !word.is_empty()
            && word.chars().all(|c| c.is_alphanumeric() || "_-+=.,:/@%".contains(c));
        if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Makes text from elsewhere safe for a terminal, a log line or systemd's status.
pub fn one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Joins lines, each made safe by [`one_line`].
pub fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| one_line(line.as_ref())).collect::<Vec<_>>().join("\n")
}

/// Such as "local, offsite".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Any bytes as one line that is safe for a terminal, and that no other bytes give.
pub fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\'' => text.push(c),
                '\0' => text.push_str("\\x00"),
                _ => text.extend(c.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// As [`one_line`], for a parser's message, which may quote any amount of its input.
pub fn brief(text: &str) -> String {
    const END: usize = 200;
    let (head, tail) = (text.floor_char_boundary(END), text.len().saturating_sub(END));
    match text.get(text.ceil_char_boundary(tail)..).filter(|_| tail > END) {
        Some(tail) => one_line(&format!("{}…{tail}", &text[..head])),
        None => one_line(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip() {
        for (text, seconds) in [("1m30s", 90), ("1h30m", 5400), ("7d", 604_800), ("0s", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)));
            assert_eq!(duration(Duration::from_secs(seconds)), text);
        }
    }

    #[test]
    fn a_rough_duration_is_the_same_just_below_and_just_above_a_round_one() {
        for (text, seconds) in [("2d", 172_800), ("1d", 86_400), ("2h5m", 7500)] {
            let near = [seconds - 20, seconds + 20].map(Duration::from_secs);
            assert_eq!(near.map(roughly), [text; 2]);
        }
        assert_eq!(roughly(Duration::from_secs(3599)), "59m59s");
    }

    #[test]
    fn a_duration_needs_a_unit_of_fixed_length() {
        for text in ["30", "-5s", "1mo", "soon", "", "99999999d"] {
            assert!(parse_duration(text).is_err(), "{text:?}");
        }
    }
}
