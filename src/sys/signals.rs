//! What the signals mean.

use std::io;

use anyhow::Context;
use futures::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio_util::sync::CancellationToken;

/// What a signal asks the process to do.
pub enum Signal {
    Reload,
    Stop,
}

pub struct Signals(signal_hook_tokio::Signals);

impl Signals {
    pub fn register() -> io::Result<Self> {
        signal_hook_tokio::Signals::new([SIGHUP, SIGINT, SIGTERM]).map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        if self.0.next().await == Some(SIGHUP) { Signal::Reload } else { Signal::Stop }
    }

    /// Waits for [`Signal::Stop`], and notes whether a reload was asked for before it.
    pub async fn stop(&mut self, wants_reload: &mut bool) {
        while let Signal::Reload = self.next().await {
            *wants_reload = true;
        }
    }
}

/// For a command, which should clean up before it ends. SIGHUP, from a lost terminal, is ignored,
/// so that a dropped SSH session does not cost a snapshot.
pub fn cancel_on_termination() -> io::Result<CancellationToken> {
    let (mut signals, token) = (Signals::register()?, CancellationToken::new());
    let cancel = token.clone();
    tokio::spawn(async move {
        while let Signal::Reload = signals.next().await {}
        cancel.cancel();
    });
    Ok(token)
}

/// Runs `work`, and fails with "interrupted" if `stop` is cancelled first.
pub async fn unless_stopped<T>(
    stop: &CancellationToken,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    stop.run_until_cancelled(Box::pin(work)).await.context("interrupted")?
}

/// Fails once `stop` is cancelled. It is for work that blocks, and so cannot simply be dropped.
pub fn fail_if_stopped(stop: &CancellationToken) -> io::Result<()> {
    if stop.is_cancelled() { Err(io::Error::other("interrupted")) } else { Ok(()) }
}
