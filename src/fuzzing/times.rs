//! Durations, times, sizes and rates read back as they are shown, and are safe to calculate with.

use std::time::Instant;

use jiff::tz::TimeZone;

use super::support::{assert_one_line, now, texts};
use crate::model::Target;
use crate::sys::space::Reserve;
use crate::sys::{Rate, text, time};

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
        "14:02",
        "10m ago",
        "2026-03-29 02:30",
        "2026-12-25T14:02:30.5Z",
        "2026-12-25 14:02:30 +0100 UTC",
        "end",
        "Fri Dec 25 02:02:03 PM CET 2026",
        "etcd-2026-12-02_14-02-03+01:00.db",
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
    let here = now().to_zoned_datetime(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    time::in_name(&written, here.time_zone(), now());
    drop(Target::revision(&written).inspect_err(assert_one_line));
    if let Ok(at) = time::parse(&written, &here).inspect_err(assert_one_line) {
        assert_eq!(time::parse(&at.to_string(), &here), Ok(at));
        assert_one_line(&text::time_and_age(at, now()));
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
