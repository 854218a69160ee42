//! When to try again. Counted on the monotonic clock, so that clock steps do not affect it.

use std::time::Duration;

use tokio::time::Instant;

/// The limit is how long a recovered etcd or store can go unnoticed.
const RUN_DELAY: Delay = Delay::new(Duration::from_secs(1), Duration::from_mins(5));

/// A wait that doubles each time that it is used, up to a limit.
#[derive(Debug, Clone, Copy)]
pub struct Delay {
    first: Duration,
    limit: Duration,
    current: Duration,
}

impl Delay {
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit, current: first }
    }

    /// The next wait. After progress, that is the shortest one again.
    pub fn next(&mut self, made_progress: bool) -> Duration {
        let delay = if made_progress { self.first } else { self.current };
        self.current = (delay * 2).min(self.limit);
        delay
    }
}

/// When to retry a run, or housekeeping, that keeps failing.
#[derive(Debug)]
pub struct Backoff {
    delay: Delay,
    pub retry_at: Option<Instant>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { delay: RUN_DELAY, retry_at: None }
    }
}

impl Backoff {
    /// Plans the next attempt, and returns how far off it is. After a long attempt it rests at least
    /// as long, so that retries never keep etcd's read transaction open most of the time.
    pub fn failed(&mut self, now: Instant, attempt_took: Duration) -> Duration {
        let delay = self.delay.next(false).max(attempt_took);
        self.retry_at = Some(now + delay);
        delay
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.retry_at.is_some_and(|at| at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_limit() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> =
            (0..100).map(|_| backoff.failed(Instant::now(), Duration::ZERO).as_secs()).collect();
        assert_eq!(delays[..4], [1, 2, 4, 8]);
        assert_eq!(delays[99], 300);
        assert_eq!(backoff.failed(Instant::now(), Duration::from_mins(10)).as_secs(), 600);
    }
}
