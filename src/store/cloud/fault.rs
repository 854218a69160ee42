//! Turns a failed request into one line with the status and the next step.

use std::error::Error;
use std::io;

use object_store::client::HttpError;

use super::Provider;
use super::refusal::Refusal;
use crate::store::{Fault, FaultKind};
use crate::sys::{net, text};

/// Why one try of a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Refused(Refusal),
    /// No whole answer came.
    #[error("{}", net::root_cause(.0))]
    Transport(HttpError),
    /// Sending it again would not help.
    #[error("{0}")]
    Final(Fault),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Final(fault)
    }
}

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
        let detail = match cause {
            _ if cause.contains("lookup address") => format!("{cause} ({})", self.address),
            _ => cause,
        };
        Fault { kind: transport_kind(error), detail: text::one_line(&detail) }
    }

    pub fn fault(self, failure: Failure) -> Fault {
        match failure {
            Failure::Refused(refusal) => self.refusal(&refusal),
            Failure::Transport(error) => self.explain(&error),
            Failure::Final(fault) => fault,
        }
    }

    fn refusal(self, refusal: &Refusal) -> Fault {
        let kind = refusal.kind();
        let is_misaddressed =
            refusal.status.is_redirection() || refusal.code == "AuthorizationHeaderMalformed";
        let region = refusal.region.as_ref().filter(|_| is_misaddressed);
        let elsewhere =
            region.map(|region| format!("the bucket is in {region}; set `region` to that"));
        let advice = match kind {
            FaultKind::Held => "it is locked until the store's retention or hold ends",
            FaultKind::Archived => "it is archived; retrieve it with the provider's tools first",
            FaultKind::Exists => "a file of that name is there already",
            FaultKind::Denied => self.denied,
            _ if refusal.is_throttling() => "the store is busy, for longer than `timeout` allows",
            _ if refusal.status.is_server_error() || refusal.status.is_success() => {
                "the error is on the store's side"
            }
            _ if refusal.summary.to_lowercase().contains("encrypt") => "check `sse`",
            _ => elsewhere.as_deref().unwrap_or(self.address),
        };
        // A store that has used up its timeout once gets no second one in this run.
        let kind = if refusal.is_throttling() { FaultKind::Stalled } else { kind };
        Fault { kind, detail: text::one_line(&format!("{refusal} ({advice})")) }
    }

    /// The fault for a failed login. It is never `NotFound` or `Denied`: the store was not asked.
    pub fn without_credentials(self, error: &(dyn Error + 'static)) -> Fault {
        let cause = net::root_cause(error).replace("Server returned non-2xx status code:", "HTTP");
        let cause = cause.trim_end_matches([':', ' ', '.']);
        let detail = format!("found no credentials: {cause} ({})", self.no_credentials);
        Fault { kind: transport_kind(error), detail: text::one_line(&detail) }
    }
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
