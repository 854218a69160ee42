//! Whether and when to send a request again. No I/O happens here.

use std::time::Duration;

use super::fault::Failure;
use crate::sys::backoff::Delay;

/// For a fault that may be an outage. The daemon waits that out, without holding up other work.
const RETRIES: usize = 3;
const DELAY: Delay = Delay::new(Duration::from_millis(200), Duration::from_secs(15));

/// The retries of one request.
pub struct Retries {
    /// No try begins later than this after the first.
    limit: Duration,
    delay: Delay,
    left: usize,
}

impl Retries {
    pub fn within(limit: Duration) -> Self {
        Self { limit, delay: DELAY, left: RETRIES }
    }

    /// How long to wait after `failure`, or `None` to give up. A store that only asks for fewer
    /// requests gets the whole limit.
    pub fn after(&mut self, failure: &Failure, elapsed: Duration) -> Option<Duration> {
        let asked = match failure {
            Failure::Refused(refusal) if refusal.is_throttling() => refusal.retry_after,
            Failure::Refused(refusal) if !refusal.may_pass() => return None,
            Failure::Final(_) => return None,
            Failure::Refused(_) | Failure::Transport(_) => {
                self.left = self.left.checked_sub(1)?;
                None
            }
        };
        // The jitter keeps the nodes of a cluster from all coming back at once.
        let backoff = self.delay.next(false).mul_f64(rand::random_range(0.5..1.0));
        let wait = asked.unwrap_or_default().saturating_add(backoff);
        (elapsed.saturating_add(wait) < self.limit).then_some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::cloud::refusal::tests::refusal;

    fn waits(status: u16, code: &str, headers: &[(&'static str, &str)]) -> Vec<Duration> {
        let failure = Failure::Refused(refusal(status, code, headers));
        let (mut retries, mut waits) =
            (Retries::within(Duration::from_mins(1)), Vec::<Duration>::new());
        while let Some(wait) = retries.after(&failure, waits.iter().sum()) {
            waits.push(wait);
        }
        waits
    }

    #[test]
    fn throttling_is_waited_out_and_an_outage_is_not() {
        let throttled: Duration = waits(503, "SlowDown", &[]).iter().sum();
        assert!((45..60).contains(&throttled.as_secs()), "{throttled:?}");
        assert_eq!(waits(503, "Unavailable", &[]).len(), RETRIES);
        assert_eq!(waits(200, "InternalError", &[]).len(), RETRIES);
        assert!(waits(403, "AccessDenied", &[]).is_empty());
        assert!(waits(501, "NotImplemented", &[]).is_empty());
    }

    #[test]
    fn no_try_comes_sooner_than_the_server_asked() {
        let asked = waits(503, "", &[("retry-after", "9")]);
        assert!(asked.len() > RETRIES && asked.iter().all(|wait| wait.as_secs() >= 9));
        assert!(waits(429, "", &[("retry-after", "18446744073709551615")]).is_empty());
    }
}
