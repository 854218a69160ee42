//! A retention policy.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::sys::text;

/// A retention policy.
#[derive(Debug, Clone, PartialEq)]
pub enum Keep {
    All,
    Rules(Rules),
}

/// A snapshot stays if any rule keeps it. Each keeps the newest, and there is at least one.
#[derive(Debug, Clone, PartialEq)]
pub struct Rules {
    pub(super) last: usize,
    /// Without those whose count is 0.
    pub(super) periods: Vec<(Period, usize)>,
    pub(super) within: Option<Duration>,
    pub(super) zone: TimeZone,
}

/// A calendar period, of which retention can keep the newest snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
}

impl Keep {
    /// The policy that a plain number in the configuration means. 0 keeps all.
    pub fn from_count(count: usize) -> Self {
        Self::from_rules(count, Vec::new(), None, TimeZone::UTC).unwrap_or(Self::All)
    }

    /// Refuses rules that keep nothing.
    pub fn from_rules(
        last: usize,
        mut periods: Vec<(Period, usize)>,
        within: Option<Duration>,
        zone: TimeZone,
    ) -> Option<Self> {
        periods.retain(|(_, count)| *count > 0);
        let within = within.filter(|span| !span.is_zero());
        (last > 0 || !periods.is_empty() || within.is_some()).then_some(Self::Rules(Rules {
            last,
            periods,
            within,
            zone,
        }))
    }

    /// The most that its counts keep together, and 0 for all. `within` may keep more.
    pub fn count(&self) -> usize {
        let Self::Rules(rules) = self else { return 0 };
        let counts = rules.periods.iter().map(|(_, count)| *count);
        counts.fold(rules.last, usize::saturating_add).max(1)
    }

    /// Its table in the configuration, unless a plain number says the same.
    pub fn table(&self) -> Option<Vec<(&'static str, serde_json::Value)>> {
        let Self::Rules(rules) = self else { return None };
        let periods = rules.periods.iter().map(|(period, count)| (period.key(), (*count).into()));
        let within = rules.within.map(|span| ("within", text::duration(span).into()));
        (!rules.is_plain()).then(|| {
            [("last", rules.last.into())].into_iter().chain(periods).chain(within).collect()
        })
    }
}

impl Rules {
    pub fn last(&self) -> usize {
        self.last
    }

    /// How far back the rules other than `last` reach, at least.
    pub fn span(&self) -> Duration {
        let of = |(period, count): &(Period, usize)| {
            period.length().saturating_mul(u32::try_from(count - 1).unwrap_or(u32::MAX))
        };
        self.periods.iter().map(of).chain(self.within).max().unwrap_or_default()
    }

    pub fn within(&self) -> Option<Duration> {
        self.within
    }

    pub(super) fn is_plain(&self) -> bool {
        self.periods.is_empty() && self.within.is_none()
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => write!(f, "keep all"),
            Self::Rules(rules) if rules.is_plain() => write!(f, "keep {}", rules.last),
            Self::Rules(Rules { last, periods, within, .. }) => {
                let parts: Vec<_> = ((*last > 0).then(|| format!("last {last}")).into_iter())
                    .chain(
                        periods.iter().map(|(period, count)| format!("{count} {}", period.key())),
                    )
                    .chain(within.map(|span| format!("within {}", text::duration(span))))
                    .collect();
                write!(f, "keep {}", parts.join(", "))
            }
        }
    }
}

impl Period {
    pub const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Week, Self::Month];

    pub fn key(self) -> &'static str {
        match self {
            Self::Hour => "hourly",
            Self::Day => "daily",
            Self::Week => "weekly",
            Self::Month => "monthly",
        }
    }

    /// The same for two instants only if they lie in one period. An hour that the clocks repeat
    /// counts as two, and a week starts on Monday.
    pub(super) fn number(self, at: Timestamp, zone: &TimeZone) -> (i16, i16, i8, i32) {
        let local = zone.to_datetime(at);
        let (year, day) = (local.year(), local.day_of_year());
        match self {
            Self::Hour => (year, day, local.hour(), zone.to_offset(at).seconds()),
            Self::Day => (year, day, 0, 0),
            Self::Week => {
                let week = local.date().iso_week_date();
                (week.year(), 0, week.week(), 0)
            }
            Self::Month => (year, 0, local.month(), 0),
        }
    }

    /// The length of the shortest such period, apart from clock changes.
    fn length(self) -> Duration {
        Duration::from_hours(match self {
            Self::Hour => 1,
            Self::Day => 24,
            Self::Week => 7 * 24,
            Self::Month => 28 * 24,
        })
    }
}
