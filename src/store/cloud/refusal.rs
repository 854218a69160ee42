//! An answer that is not a success, and what its status and code mean.

use std::fmt;
use std::time::Duration;

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;

use super::page;
use crate::store::FaultKind;

/// With these, a 404 says nothing about the file.
const NO_BUCKET: [&str; 2] = ["NoSuchBucket", "ContainerNotFound"];
const ARCHIVED: [&str; 3] = ["InvalidObjectState", "BlobArchived", "BlobBeingRehydrated"];
/// How Azure, Google and Alibaba refuse to delete or replace an object that is locked.
const LOCKED: [&str; 5] = [
    "BlobImmutableDueToPolicy",
    "BlobImmutableDueToLegalHold",
    "RetentionPolicyNotMet",
    "ObjectUnderActiveHold",
    "FileImmutable",
];
const BUSY: [&str; 5] =
    ["SlowDown", "SlowDownRead", "SlowDownWrite", "ServerBusy", "RequestLimitExceeded"];
/// Faults that pass, although the status does not say so.
const PASSING: [&str; 4] =
    ["InternalError", "RequestTimeout", "OperationAborted", "ConditionalRequestConflict"];

/// What a server said to a request that it did not carry out.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub status: StatusCode,
    /// The provider's name for the error. Empty if it gave none, as for most `HEAD` requests.
    pub code: String,
    /// The code and the message, without any secret.
    pub summary: String,
    pub retry_after: Option<Duration>,
    /// The bucket's real region, which S3 gives when a request was signed for another.
    pub region: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, headers: &HeaderMap, page: &str, secrets: &[String]) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let date = |text: &str| DateTimeParser::new().parse_timestamp(text).ok();
        // A date counts from the server's own clock, which may differ from ours.
        let wait = |text: &str| match text.trim().parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => date(text)?.duration_since(date(header(DATE.as_str())?)?).try_into().ok(),
        };
        Self {
            status,
            code: page::code(headers, page).unwrap_or_default().to_owned(),
            summary: page::summarise(headers, page, secrets),
            retry_after: header(RETRY_AFTER.as_str()).and_then(wait),
            region: header("x-amz-bucket-region").map(str::to_owned),
        }
    }

    pub fn kind(&self) -> FaultKind {
        match self.status.as_u16() {
            _ if self.is_one_of(&ARCHIVED) => FaultKind::Archived,
            // Google has only a sentence for some of its holds.
            _ if self.is_one_of(&LOCKED)
                || self.summary.contains("cannot be deleted, overwritten") =>
            {
                FaultKind::Held
            }
            409 if self.code == "BlobAlreadyExists" => FaultKind::Exists,
            401 | 403 => FaultKind::Denied,
            404 if !self.is_one_of(&NO_BUCKET) => FaultKind::NotFound,
            _ => FaultKind::Other,
        }
    }

    /// Whether the server works, and asks for fewer requests.
    pub fn is_throttling(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || self.is_one_of(&BUSY)
            || (self.status.is_server_error() && self.retry_after.is_some())
    }

    /// Whether the same request may well succeed in a moment.
    pub fn may_pass(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 500 | 502..=504) || self.is_one_of(&PASSING)
    }

    /// Whether the server does not know a header or parameter of the request.
    pub fn is_unsupported(&self) -> bool {
        self.status == StatusCode::NOT_IMPLEMENTED || self.code == "NotImplemented"
    }

    fn is_one_of(&self, codes: &[&str]) -> bool {
        codes.contains(&self.code.as_str())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let answer = format!("HTTP {}: {}", self.status, self.summary);
        f.write_str(answer.trim_end_matches([':', ' ', '.']))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn refusal(status: u16, code: &str, headers: &[(&'static str, &str)]) -> Refusal {
        let headers = headers
            .iter()
            .map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap()));
        let page = format!("<Error><Code>{code}</Code><Message>NoSuchBucket?</Message></Error>");
        Refusal::new(status.try_into().unwrap(), &headers.collect(), &page, &[])
    }

    #[test]
    fn the_code_decides_before_the_status_and_the_message_never_does() {
        for (status, code, kind) in [
            (403, "InvalidObjectState", FaultKind::Archived),
            (409, "BlobArchived", FaultKind::Archived),
            (403, "RetentionPolicyNotMet", FaultKind::Held),
            (403, "AccessDenied", FaultKind::Denied),
            (404, "NoSuchKey", FaultKind::NotFound),
            (404, "NoSuchBucket", FaultKind::Other),
        ] {
            assert_eq!(refusal(status, code, &[]).kind(), kind, "{code}");
        }
    }

    #[test]
    fn a_wait_is_given_in_seconds_or_as_a_date_on_the_servers_clock() {
        let now = ("date", "Wed, 02 Jan 2002 00:00:00 GMT");
        for (text, seconds) in
            [("2", Some(2)), ("Wed, 02 Jan 2002 00:00:07 GMT", Some(7)), ("soon", None)]
        {
            let found = refusal(503, "", &[now, ("retry-after", text)]).retry_after;
            assert_eq!(found, seconds.map(Duration::from_secs));
        }
    }
}
