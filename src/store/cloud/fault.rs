//! Turns `object_store`'s errors into one line with the status and the next step.

use std::error::Error;
use std::io;

use object_store::client::HttpResponse;

use super::{Provider, hold};
use crate::store::{Fault, FaultKind};
use crate::sys::{net, text};

/// `object_store` keeps the status private, except in its message.
const STATUS_PREFIX: &str = "Server returned non-2xx status code: ";
/// The codes for a missing bucket. With these, a 404 says nothing about the file.
const NO_BUCKET: [&str; 2] = ["NoSuchBucket", "ContainerNotFound"];

/// The settings to look at, for each way in which a request can fail.
#[derive(Clone, Copy)]
pub struct Advice {
    denied: &'static str,
    address: &'static str,
    no_credentials: &'static str,
}

impl Advice {
    pub fn of(provider: &Provider) -> Self {
        match provider {
            Provider::S3(_) | Provider::Oss(_) => Self {
                denied: "check access_key, secret_key, the bucket's policy and `addressing`",
                address: "check bucket, endpoint, region and `addressing`",
                no_credentials: "check the role or profile, or set access_key and secret_key",
            },
            Provider::Azure(_) => Self {
                denied: "check account_key, the rights and expiry of sas_token, or the identity's role",
                address: "check account, container and endpoint",
                no_credentials: "check the identity, or set account_key or sas_token",
            },
            Provider::Gcs(_) => Self {
                denied: "check service_account_file, and the account's role on the bucket",
                address: "check bucket and endpoint",
                no_credentials: "check the machine's service account, or set service_account_file",
            },
        }
    }

    pub fn explain(self, error: &(dyn Error + 'static)) -> Fault {
        // Ours, from before the request was sent or after its answer was read.
        if let Some(fault) = causes(error).find_map(<dyn Error>::downcast_ref::<Fault>) {
            return fault.clone();
        }
        let cause = net::root_cause(error);
        if let Some(answer) = cause.strip_prefix(STATUS_PREFIX) {
            return self.refusal(answer);
        }
        let detail = match cause {
            _ if cause.contains("redirect") => format!("{cause} (check `region`)"),
            _ if cause.contains("lookup address") => format!("{cause} ({})", self.address),
            _ => cause,
        };
        Fault { kind: transport_kind(error), detail: text::one_line(&detail) }
    }

    /// The fault for an HTTP error. `answer` starts with the status.
    pub fn refusal(self, answer: &str) -> Fault {
        let (kind, advice) = match answer.get(..3).unwrap_or_default() {
            _ if hold::is_refusal(answer) => {
                (FaultKind::Held, "it is locked until the store's retention or hold ends")
            }
            "401" | "403" => (FaultKind::Denied, self.denied),
            "404" if !NO_BUCKET.iter().any(|code| answer.contains(code)) => {
                (FaultKind::NotFound, self.address)
            }
            status if status.starts_with('5') => {
                (FaultKind::Other, "the error is on the store's side")
            }
            _ if answer.to_lowercase().contains("encrypt") => (FaultKind::Other, "check `sse`"),
            _ => (FaultKind::Other, self.address),
        };
        let answer = answer.trim_end_matches([':', ' ', '.']);
        Fault { kind, detail: text::one_line(&format!("HTTP {answer} ({advice})")) }
    }

    /// The fault for a failed login. It is never `NotFound` or `Denied`: the store was not asked.
    pub fn without_credentials(self, error: &(dyn Error + 'static)) -> Fault {
        let cause = net::root_cause(error).replace(STATUS_PREFIX, "HTTP ");
        let cause = cause.trim_end_matches([':', ' ', '.']);
        let detail = format!("found no credentials: {cause} ({})", self.no_credentials);
        Fault { kind: transport_kind(error), detail: text::one_line(&detail) }
    }
}

/// The status and summary of an answer that is not a success.
pub async fn answer(response: HttpResponse) -> String {
    let status = response.status();
    let summary = response.into_body().bytes().await.unwrap_or_default();
    format!("{status}: {}", String::from_utf8_lossy(&summary))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn transport_kind(error: &(dyn Error + 'static)) -> FaultKind {
    let mut of_io = causes(error).filter_map(<dyn Error>::downcast_ref::<io::Error>);
    if of_io.any(|error| error.kind() == io::ErrorKind::TimedOut) {
        FaultKind::Stalled
    } else {
        FaultKind::Other
    }
}
