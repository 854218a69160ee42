//! One node's TCP connections to its etcd member.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::trap::{Harm, Point, Trap};
use crate::lab::RUNTIME;

/// Past etcd's first message of 32 KiB, and well short of the database's size.
const MID_STREAM: usize = 48 << 10;

/// Returns the URL that stands for `member`.
pub fn start(member: &str, trap: Arc<Trap>) -> String {
    let upstream = member.trim_start_matches("http://").to_owned();
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        while let Ok((daemon, _)) = listener.accept().await {
            tokio::spawn(carry(daemon, upstream.clone(), Arc::clone(&trap)));
        }
    });
    url
}

async fn carry(mut daemon: TcpStream, upstream: String, trap: Arc<Trap>) -> io::Result<()> {
    // An older connection is not the run's own.
    let is_aimed_at = trap.is_armed();
    let mut etcd = TcpStream::connect(upstream).await?;
    daemon.set_nodelay(true)?;
    etcd.set_nodelay(true)?;
    let ((mut from_daemon, mut to_daemon), (mut from_etcd, mut to_etcd)) =
        (daemon.split(), etcd.split());
    let answers = async {
        let (mut buffer, mut carried) = (vec![0; 16 << 10], 0);
        while let length @ 1.. = from_etcd.read(&mut buffer).await? {
            let point = match carried {
                0 => Some(Point::FirstAnswer),
                MID_STREAM.. => Some(Point::MidStream),
                _ => None,
            };
            match trap.pass(point.filter(|_| is_aimed_at)).await {
                None => to_daemon.write_all(&buffer[..length]).await?,
                Some(Harm::Stall) => std::future::pending().await,
                Some(Harm::Cut | Harm::Answer(_)) => break,
            }
            carried += length;
        }
        Ok(())
    };
    tokio::select! {
        result = tokio::io::copy(&mut from_daemon, &mut to_etcd) => result.map(drop),
        result = answers => result,
    }
}
