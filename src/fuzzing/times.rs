//! Durations, sizes and rates read back as they are shown, and are safe to calculate with.

use std::time::Instant;

use super::support::{assert_one_line, now, texts};
use crate::model::{Rate, text};
use crate::space::Reserve;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "1h30m",
        "7d",
        "1.5s",
        "2 weeks, 3 days",
        "PT90S",
        "0",
        "512MiB",
        "1.5 GB",
        "10%",
        "20MiB/s",
    ])
}

pub fn check(input: &[u8]) {
    let written = String::from_utf8_lossy(input);
    if let Ok(duration) = text::parse_duration(&written).inspect_err(assert_one_line) {
        let again = text::parse_duration(&text::duration(duration)).unwrap();
        assert_eq!(again.as_millis(), duration.as_millis());
        assert!(now().checked_add(duration).is_ok() && now().checked_sub(duration).is_ok());
        assert!(Instant::now().checked_add(duration).is_some());
    }
    if let Ok(reserve) = written.parse::<Reserve>().inspect_err(assert_one_line) {
        match (reserve, reserve.to_string().parse().unwrap()) {
            // Sizes are shown to one decimal place.
            (Reserve::Bytes(size), Reserve::Bytes(again)) => {
                assert!(size.abs_diff(again) <= size / 19);
            }
            (_, again) => assert_eq!(reserve, again),
        }
    }
    if let Ok(rate) = written.parse::<Rate>().inspect_err(assert_one_line) {
        assert!(rate.to_string().parse::<Rate>().is_ok());
        assert!(rate.time_for(64 << 10).as_millis() <= 1000);
    }
}
