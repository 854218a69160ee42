//! Tells an outside monitor of each full success, so that it can notice when they stop.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::Empty;

use crate::settings::read_heartbeat_url;
use crate::sys::Secret;
use crate::sys::net::{self, Client, Trust};
use crate::sys::task::{blocking, within};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A heartbeat that is lost raises a false alarm.
const ATTEMPTS: usize = 3;
const PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn call(url: &Secret) -> anyhow::Result<()> {
    let url = url.clone();
    let prepare =
        move || anyhow::Ok((read_heartbeat_url(&url)?, Client::new(Trust::System, TIMEOUT)?));
    let (url, client) = blocking(prepare).await.context("cannot use heartbeat_url")?;
    let mut result = get(&client, &url).await;
    for _ in 1..ATTEMPTS {
        if result.is_err() {
            tokio::time::sleep(PAUSE).await;
            result = get(&client, &url).await;
        }
    }
    result.context("cannot call heartbeat_url")
}

async fn get(client: &Client<Empty<Bytes>>, url: &Uri) -> anyhow::Result<()> {
    let answer = within(TIMEOUT, client.send(Request::get(url).body(Empty::new())?)).await?;
    let status = answer.map_err(|error| anyhow!(net::root_cause(&error)))?.status();
    ensure!(!status.is_redirection(), "HTTP {status}; configure the address that it points to");
    ensure!(status.is_success(), "HTTP {status}");
    Ok(())
}
