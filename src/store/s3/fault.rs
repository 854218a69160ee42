//! Turns `object_store`'s errors into one line with the status and the next step.

use std::error::Error;
use std::io;

use object_store::Error as StoreError;

use crate::model::text;
use crate::store::{Fault, FaultKind};

/// `object_store` keeps the status private, except in its message.
const STATUS_PREFIX: &str = "Server returned non-2xx status code: ";

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        let cause = text::root_cause(&error);
        let kind = match &error {
            StoreError::NotFound { .. } => FaultKind::Absent,
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
                FaultKind::Denied
            }
            _ if timed_out(&error) => FaultKind::Stalled,
            _ => FaultKind::Other,
        };
        let answer = cause
            .strip_prefix(STATUS_PREFIX)
            .map(|answer| answer.trim_end_matches([':', ' ', '.']));
        let whole = error.to_string();
        let advice = match answer.and_then(|answer| answer.get(..3)) {
            _ if whole.contains("/latest/api/token") || whole.contains("/latest/meta-data/") => {
                "no keys are configured, and the instance metadata service gave none; set access_key and secret_key"
            }
            Some("401" | "403") => {
                "check access_key, secret_key, the bucket's policy and `addressing`"
            }
            Some(status) if status.starts_with('5') => "the store has a fault of its own",
            Some(_) => "check bucket, endpoint, region and `addressing`",
            None if cause.contains("redirect") => "check `region`",
            None if cause.contains("lookup address") => "check endpoint and `addressing`",
            None => return Self { kind, detail: text::one_line(&cause) },
        };
        let cause = answer.map_or(cause.clone(), |answer| format!("HTTP {answer}"));
        Self { kind, detail: text::one_line(&format!("{cause} ({advice})")) }
    }
}

fn timed_out(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| (*error).source())
        .filter_map(<dyn Error>::downcast_ref::<io::Error>)
        .any(|error| error.kind() == io::ErrorKind::TimedOut)
}
