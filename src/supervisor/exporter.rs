//! Keeps the metrics listener and the textfile in step with the settings. Trouble with either is
//! logged and retried, and never stops a backup.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{error, info};

use crate::monitor::metrics::{self, View};

/// A job becomes overdue with time alone, so the file is also written without any change.
const TEXTFILE_INTERVAL: Duration = Duration::from_mins(1);
const BIND_INTERVAL: Duration = Duration::from_secs(1);

/// The metrics listener and the task that writes the textfile.
pub struct Exporter {
    view: watch::Sender<View>,
    address: Option<SocketAddr>,
    /// Dropping these ends their tasks.
    listener: JoinSet<()>,
    _textfile: JoinSet<()>,
}

impl Exporter {
    pub fn new(view: View) -> Self {
        let view = watch::Sender::new(view);
        let mut textfile = JoinSet::new();
        textfile.spawn(keep_writing(view.subscribe()));
        Self { view, address: None, listener: JoinSet::new(), _textfile: textfile }
    }

    /// Has the metrics written again, after a change to the index or the settings.
    pub async fn refresh(&mut self, view: View) {
        let address = view.settings.metrics.listen;
        self.view.send_replace(view);
        if std::mem::replace(&mut self.address, address) == address {
            return;
        }
        self.listener.shutdown().await;
        if let Some(address) = address {
            // The first try is made here, so that the port is open by the time that we are ready.
            let bound = TcpListener::bind(address).await;
            self.listener.spawn(listen(address, bound, self.view.subscribe()));
        }
    }
}

async fn listen(
    address: SocketAddr,
    mut bound: std::io::Result<TcpListener>,
    view: watch::Receiver<View>,
) {
    if let Err(error) = &bound {
        error!(
            "cannot serve metrics on {address}: {error}; backups go on, and this is tried again"
        );
    }
    loop {
        if let Ok(listener) = bound {
            info!("serving /metrics and /healthz on {}", listener.local_addr().unwrap_or(address));
            return metrics::serve(listener, view).await;
        }
        tokio::time::sleep(BIND_INTERVAL).await;
        bound = TcpListener::bind(address).await;
    }
}

async fn keep_writing(mut views: watch::Receiver<View>) {
    let mut last_error = None;
    loop {
        let view = views.borrow_and_update().clone();
        let error = view.write_textfile(None).await.err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            error!("{error}");
        }
        last_error = error;
        if let Ok(Err(_closed)) = tokio::time::timeout(TEXTFILE_INTERVAL, views.changed()).await {
            return;
        }
    }
}
