//! Lets `systemctl reload` learn what became of its SIGHUP, since a signal has no answer.
//!
//! Only the daemon can judge a file: another process may lack its credentials, or have another sandbox.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::sys::durable::{self, IoContext};
use crate::sys::text;

/// The unit sets this to a path that only it can write.
const VARIABLE: &str = "RELOAD_SOCKET";
/// Less than systemd's own 90 seconds, so that the journal says what was waited for.
const TIMEOUT: Duration = Duration::from_mins(1);

fn socket_path() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).map(PathBuf::from)
}

/// Tells the daemon to reload, and fails unless it answers that it has.
pub async fn ask_to_reload(pid: i32) -> anyhow::Result<()> {
    let path =
        socket_path().with_context(|| format!("{VARIABLE} is not set; use `systemctl reload`"))?;
    let daemon = Pid::from_raw(pid.max(0)).context("the daemon's process ID must be positive")?;
    durable::remove(&path)?;
    let socket = tokio::net::UnixDatagram::bind(&path).cannot("listen on", &path)?;
    kill_process(daemon, Signal::HUP).context("cannot signal the daemon")?;

    let mut answer = [0];
    tokio::time::timeout(TIMEOUT, socket.recv(&mut answer)).await.with_context(|| {
        let waited = text::duration(TIMEOUT);
        format!("the daemon did not answer within {waited}; its log shows whether it reloaded")
    })??;
    ensure!(answer == [1], "the daemon refused the configuration; its log has the reason");
    Ok(())
}

pub(super) fn send(has_reloaded: bool) {
    let (Some(path), Ok(socket)) = (socket_path(), UnixDatagram::unbound()) else { return };
    // After a plain SIGHUP nobody listens.
    socket.set_nonblocking(true).and_then(|()| socket.send_to(&[has_reloaded.into()], path)).ok();
}
