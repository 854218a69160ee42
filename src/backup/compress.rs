//! Stage 2: check and compress the stream as it arrives, then publish the file in the local folder.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow};
use sha2::Digest;
use tokio::sync::mpsc;

use super::report::Stopped;
use super::snapshot::Source;
use super::{Context, Request};
use crate::archive::{self, Entry, Packer};
use crate::database::{Checked, Checker, HashCheck};
use crate::durable::{self, Staged, blocking};
use crate::etcd::{Member, SnapshotStream};
use crate::model::{Compression, Facts, Manifest, Meter, Record, text};
use crate::space::Reserve;

/// Between the network and the checker. A few absorb the jitter of both.
const BLOCKS_IN_FLIGHT: usize = 8;
/// One large sync at the end would stall etcd's own on a shared disk.
const SYNC_EVERY: u64 = 32 << 20;

pub async fn store_locally(
    context: Context<'_>,
    request: &Request,
    source: Source,
) -> Result<Record, Stopped> {
    let Source { name, facts, member, stream } = source;
    let (settings, local) = (context.catalog.settings(), context.catalog.local());
    let folder = settings.snapshot_dir.clone();
    let path = folder.join(name.to_string());
    let entry = Entry { name: name.stem(), size: stream.size(), modified: name.taken() };
    let meter = context.progress.begin("snapshot", stream.size());

    let (sender, blocks) = mpsc::channel(BLOCKS_IN_FLIGHT);
    let (reserve, options, timeout) =
        (settings.min_free_space, request.recipe.archive, request.recipe.timeout);
    let write =
        blocking(move || pack(Output::new(&path, folder, reserve)?, options, entry, blocks));
    let read = async {
        let too_slow =
            |_| anyhow!("it took longer than the job's timeout of {}", text::duration(timeout));
        let pumped = tokio::time::timeout(timeout, pump(stream, sender, meter))
            .await
            .map_err(too_slow)
            .flatten();
        pumped.with_context(|| format!("cannot read the snapshot from {}", member.endpoint))
    };
    // The writer is always waited for, so that its temporary file is gone before the run ends.
    let (read, written) = tokio::join!(context.stop.run_until_cancelled(read), write);
    read.ok_or(Stopped::Interrupted)??;
    let (output, checked) = written?;

    let facts = Facts {
        size: Some(output.size),
        sha256: Some(output.hasher.into()),
        database_size: Some(checked.database_size),
        revision: checked.revision(),
        ..facts
    };
    let manifest = Manifest::new(name.clone(), facts, doubt(&checked, &member));
    let json = manifest.to_json().context("cannot write the manifest")?;
    let manifest_path = settings.snapshot_dir.join(Manifest::key(&name));
    blocking(move || durable::write(&manifest_path, &json).and_then(|()| output.file.publish()))
        .await
        .map_err(anyhow::Error::from)?;

    let record =
        Record::from_manifest(manifest, local.name().clone(), local.location(&name.to_string()));
    let (job, published) = (request.job.clone(), record.clone());
    context.catalog.update(move |index| index.record_run(&job, published)).await;
    Ok(record)
}

/// Why a snapshot with the right hash is suspect. It is kept all the same: it may be all there is.
fn doubt(checked: &Checked, member: &Member) -> Option<String> {
    match (checked.contents.as_ref().map(|contents| &contents.revision), &member.freshness) {
        (Err(error), _) => {
            Some(format!("its hash is right, but its structure check failed: {error}"))
        }
        (_, Err(cause)) => {
            Some(format!("it may be stale, since {} had no quorum: {cause}", member.endpoint))
        }
        (Ok(revision), Ok(proven)) => (revision < proven).then(|| {
            format!("it is at revision {revision}, but etcd had already reached {proven}")
        }),
    }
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

fn pack(
    output: Output,
    options: archive::Options,
    entry: Entry,
    mut blocks: mpsc::Receiver<Message>,
) -> anyhow::Result<(Output, Checked)> {
    if options.compression() == Compression::None {
        output.admit(entry.size)?;
    }
    let mut checker = Checker::default();
    let mut packer = Packer::new(output, options, entry)?;
    while let Message::Block(block) = blocks.blocking_recv().context("the stream was cut")? {
        checker.feed(&block);
        packer.write(block)?;
    }
    let checked =
        checker.finish(HashCheck::Required).context("discarded the snapshot that etcd sent")?;
    Ok((packer.finish()?, checked))
}

/// The stored file while it is written.
struct Output {
    file: Staged,
    folder: PathBuf,
    reserve: Reserve,
    hasher: sha2::Sha256,
    size: u64,
    synced: u64,
}

impl Output {
    fn new(path: &Path, folder: PathBuf, reserve: Reserve) -> io::Result<Self> {
        Ok(Self {
            file: Staged::new(path)?,
            folder,
            reserve,
            hasher: sha2::Sha256::new(),
            size: 0,
            synced: 0,
        })
    }

    fn admit(&self, more: u64) -> io::Result<()> {
        self.reserve.admit(self.file.file(), &self.folder, more)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.admit(bytes.len() as u64)?;
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        if self.size - self.synced >= SYNC_EVERY {
            self.file.flush()?;
            self.synced = self.size;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
