//! Stage 2: check, compress and encrypt the stream as it arrives, into the local folder.

use anyhow::{Context as _, anyhow};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Request;
use super::publish::{Written, publish};
use super::report::Stopped;
use super::snapshot::SnapshotSource;
use crate::archive::{Entry, Recipients};
use crate::db::HashError;
use crate::etcd::SnapshotStream;
use crate::model::{Record, SnapshotInfo};
use crate::repo::Context;
use crate::repo::packing::{Packed, Packing};
use crate::sys::durable::Staged;
use crate::sys::space::{Cache, Spool};
use crate::sys::task::blocking;
use crate::sys::{Meter, text};

/// Between the network and the checker. A few absorb the jitter of both.
const BLOCKS_IN_FLIGHT: usize = 8;

pub async fn store_locally(
    context: Context<'_>,
    request: &Request,
    source: SnapshotSource,
) -> Result<Record, Stopped> {
    let SnapshotSource { name, info, member, baseline, stream } = source;
    let settings = context.repo.settings();
    let folder = settings.snapshot_dir.clone();
    let target = folder.join(name.to_string());
    let entry = Entry { name: name.stem(), size: stream.size(), modified: name.taken() };
    let meter = context.progress.begin("snapshot", stream.size());

    let (sender, blocks) = mpsc::channel(BLOCKS_IN_FLIGHT);
    let (reserve, threads) = (settings.min_free_space, settings.compression_threads);
    let (options, timeout) = (request.options.archive, request.options.timeout);

    let recipients = settings.recipients().cloned();
    let info = SnapshotInfo {
        recipients: recipients.iter().flat_map(Recipients::texts).collect(),
        ..info
    };
    let write = blocking(move || {
        let file = Staged::new(&target)?;
        let spool = Spool::new(file.file(), &folder, reserve, Cache::Drop)?;
        let packing = Packing::new(spool, (options, threads), recipients.as_ref(), entry)?;
        anyhow::Ok((file, pack(packing, blocks)?))
    });
    let read = async {
        let too_slow =
            |_| anyhow!("it took longer than the job's timeout of {}", text::duration(timeout));
        // As a task it shares a thread, and that thread's cache, with its connection.
        let mut task = JoinSet::new();
        task.spawn(pump(stream, sender, meter));
        let pumped = tokio::time::timeout(timeout, task.join_all()).await.map_err(too_slow);
        let pumped = pumped.and_then(|results| results.into_iter().collect::<anyhow::Result<()>>());
        pumped.with_context(|| format!("cannot read the snapshot from {}", member.endpoint))
    };
    // The writer is always waited for, so that its temporary file is gone before the run ends.
    let (read, written) = tokio::join!(context.stop.run_until_cancelled(read), write);
    read.ok_or(Stopped::Interrupted)??;
    let (file, Packed { size, sha256, checked }) = written?;
    let mut info = SnapshotInfo { size: Some(size), sha256: Some(sha256), ..info };
    baseline.describe(&mut info, &checked, &member, settings);
    Ok(Box::pin(publish(context, request, Written { name, info, member, file, checked })).await?)
}

enum Message {
    Block(Vec<u8>),
    /// Without this, the stream was cut.
    End,
}

/// Ends early, without an error, when the writer has failed and has its own to report.
async fn pump(
    mut stream: SnapshotStream,
    writer: mpsc::Sender<Message>,
    meter: Meter,
) -> anyhow::Result<()> {
    while let Ok(room) = writer.reserve().await {
        let Some(block) = stream.next_block().await? else {
            room.send(Message::End);
            break;
        };
        meter(block.len());
        room.send(Message::Block(block));
    }
    Ok(())
}

fn pack(mut packing: Packing, mut blocks: mpsc::Receiver<Message>) -> anyhow::Result<Packed> {
    while let Message::Block(block) = blocks.blocking_recv().context("the stream was cut")? {
        packing.write(block)?;
    }
    packing.finish().map_err(|error| {
        if error.is::<HashError>() {
            error.context("discarded the snapshot that etcd sent")
        } else {
            error
        }
    })
}
