//! How near a member's database is to the size at which etcd refuses writes.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::Request;
use http::header::{CONNECTION, HOST};
use http_body_util::{BodyExt, Empty, Limited};
use tracing::debug;

use super::dial::dial_http1;
use super::{Endpoint, Options};
use crate::sys::{PROGRAM, text};

/// Nothing depends on the answer, so nothing waits long for it.
const DEADLINE: Duration = Duration::from_secs(2);
const MAX_PAGE_SIZE: usize = 16 << 20;
const WARNING_PERCENT: u64 = 80;

/// A member's `--quota-backend-bytes`, and the size that counts towards it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub limit: u64,
    pub used: u64,
}

impl Quota {
    pub fn fix() -> String {
        format!(
            "`{PROGRAM} keys latest --depth 2` and `{PROGRAM} changes --by key` show what fills it; compact and defragment etcd, or raise --quota-backend-bytes"
        )
    }

    /// It is read from the member's metrics, since only etcd 3.6 and later have it in their status.
    /// `None` if the member has no quota, or does not tell.
    pub async fn of(endpoint: &Endpoint, options: &Options) -> Option<Self> {
        let page = tokio::time::timeout(DEADLINE, Box::pin(metrics(endpoint, options))).await;
        let page = page.context("no answer").flatten();
        let page = page.inspect_err(|error| debug!("cannot read etcd's quota: {error:#}")).ok()?;
        Self::parse(&String::from_utf8_lossy(&page))
    }

    fn parse(page: &str) -> Option<Self> {
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
        let gauge = |name: &str| {
            let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
            value.parse::<f64>().ok().map(|value| value as u64)
        };
        Some(Self {
            limit: gauge("etcd_server_quota_backend_bytes").filter(|limit| *limit > 0)?,
            used: gauge("etcd_mvcc_db_total_size_in_bytes")?,
        })
    }

    fn percent(self) -> u64 {
        self.used.saturating_mul(100) / self.limit
    }

    pub fn is_nearly_used(self) -> bool {
        self.percent() >= WARNING_PERCENT
    }

    pub fn describe(self) -> String {
        let ([used, limit], percent) = ([self.used, self.limit].map(text::bytes), self.percent());
        format!("etcd's database has {used}, which is {percent}% of its quota of {limit}")
    }
}

async fn metrics(endpoint: &Endpoint, options: &Options) -> anyhow::Result<Bytes> {
    let socket = dial_http1(endpoint, options).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    let request = Request::get("/metrics").header(HOST, "localhost").header(CONNECTION, "close");
    let page = async move {
        let body = sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_body();
        let body = Limited::new(body, MAX_PAGE_SIZE).collect().await;
        Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
    };
    // The page's own error says if the connection failed.
    tokio::join!(page, connection).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_is_read_as_go_prints_it_and_a_negative_one_is_none() {
        let page = |limit| {
            format!(
                "# TYPE etcd_server_quota_backend_bytes gauge\netcd_server_quota_backend_bytes {limit}\netcd_mvcc_db_total_size_in_bytes 20480\n"
            )
        };
        assert_eq!(
            Quota::parse(&page("2.147483648e+09")),
            Some(Quota { limit: 2 << 30, used: 20480 })
        );
        assert_eq!([Quota::parse(&page("-1")), Quota::parse("404 page not found")], [None; 2]);
    }
}
