//! Whether a store's own lock keeps an object.

use http::HeaderMap;
use jiff::Timestamp;

use crate::store::{Fault, FaultKind};
use crate::sys::text;

const LEGAL_HOLDS: [(&str, &str); 2] =
    [("x-amz-object-lock-legal-hold", "ON"), ("x-ms-legal-hold", "true")];
const DATES: [&str; 3] = [
    "x-amz-object-lock-retain-until-date",
    "x-goog-object-lock-retain-until-date",
    "x-ms-immutability-policy-until-date",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hold {
    Legal,
    Until(Timestamp),
    /// There is a date, but not in a form that we know.
    Undated,
}

impl Hold {
    /// The hold, if any, in the headers of an answer about one object.
    pub fn of(headers: &HeaderMap, now: Timestamp) -> Option<Self> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let is_on = |(name, on): &(&str, &str)| {
            header(name).is_some_and(|value| value.eq_ignore_ascii_case(on))
        };
        if LEGAL_HOLDS.iter().any(is_on) {
            return Some(Self::Legal);
        }
        let date = DATES.into_iter().find_map(header).filter(|date| !date.is_empty())?;
        let http_date = |_| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date);
        match date.parse().or_else(http_date) {
            Ok(until) => (until > now).then_some(Self::Until(until)),
            Err(_) => Some(Self::Undated),
        }
    }

    pub fn refuse(&self) -> Result<(), Fault> {
        let detail = match self {
            Self::Legal => "it is locked until its legal hold is lifted".to_owned(),
            Self::Until(until) => format!("it is locked until {}", text::time(*until)),
            Self::Undated => "it is locked until a date that cannot be read".to_owned(),
        };
        Err(Fault { kind: FaultKind::Held, detail })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_legal_hold_or_a_date_to_come_holds() {
        let (now, later) = ("2030-01-01T00:00:00Z".parse().unwrap(), "2030-01-02T00:00:00Z");
        let until = Some(Hold::Until(later.parse().unwrap()));
        for (name, value, expected) in [
            (DATES[0], "2030-01-02T00:00:00.000Z", until.clone()),
            (DATES[0], "2029-12-31T00:00:00Z", None),
            (DATES[1], later, until.clone()),
            (DATES[2], "Wed, 02 Jan 2030 00:00:00 GMT", until),
            (DATES[2], "soon", Some(Hold::Undated)),
            (LEGAL_HOLDS[0].0, "ON", Some(Hold::Legal)),
            (LEGAL_HOLDS[0].0, "OFF", None),
            (LEGAL_HOLDS[1].0, "true", Some(Hold::Legal)),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(Hold::of(&headers, now), expected, "{name}: {value}");
        }
    }
}
