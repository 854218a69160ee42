//! Reads segments from one store, and builds new ones from their frames.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::segment::ReadError;
use super::{Data, Listing, Segment, SegmentName, parts};
use crate::store::{self, Chunks, Fault, FaultKind, Store};
use crate::sys::PROGRAM;
use crate::sys::durable::{self, if_present};
use crate::sys::space::{Cache, Reserve, Spool};
use crate::sys::task::blocking;

/// A larger download goes to a scratch file.
const MAX_IN_MEMORY: u64 = 1 << 20;
/// Most segments are small, so a distant store is slow only in answering.
const READS_AT_ONCE: usize = 16;
const BUFFER_SIZE: usize = 256 << 10;

/// The log is at fault, and not this machine or the network.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

/// The cause of a [`Broken`] whose segment is no longer there.
#[derive(Debug, thiserror::Error)]
#[error(
    "it was merged, pruned or lost; try again, and if it is still missing, run `{PROGRAM} verify --all --repair`"
)]
pub struct Gone;

/// The folder for temporary files, and the space to leave free there.
#[derive(Clone)]
pub struct Scratch {
    pub folder: PathBuf,
    pub reserve: Reserve,
}

impl Scratch {
    /// A new file without a name, and a writer for it.
    pub(super) fn file(&self) -> io::Result<(File, Spool)> {
        let file = durable::nameless(&self.folder)?;
        let spool = Spool::new(&file, &self.folder, self.reserve, Cache::Keep)?;
        Ok((file, spool))
    }
}

/// The change log in one store, as it was listed.
#[derive(Clone, Copy)]
pub struct StoredLog<'a> {
    pub store: &'a Store,
    pub listing: &'a Listing,
    pub scratch: &'a Scratch,
}

impl StoredLog<'_> {
    /// The error is [`Broken`] if the copy is at fault. A segment on this disk is not copied.
    pub async fn read(self, name: SegmentName) -> anyhow::Result<Segment> {
        let data = self.open(name).await?;
        blocking(move || Segment::check(name, data)).await.map_err(|error| match error {
            ReadError::Damaged(why) => self.broken(name, &format!("is damaged: {why}")).into(),
            ReadError::Io(error) => self.unreadable(name, error).into(),
        })
    }

    /// What is left of a damaged segment.
    pub(super) async fn salvage(self, name: SegmentName) -> anyhow::Result<Vec<Segment>> {
        let data = self.open(name).await?;
        Ok(blocking(move || Segment::salvage(name, data)).await?)
    }

    async fn open(self, name: SegmentName) -> anyhow::Result<Data> {
        let (store, key) = (self.store, self.listing.key_of(&name));
        let data = match (&self.listing.open, store.path(&key)) {
            (Some((open, bytes)), _) if *open == name => Some(Data::Memory(bytes.clone())),
            (_, Some(path)) => {
                let file = blocking(move || if_present(File::open(path))).await;
                file.map_err(|error| self.unreadable(name, error))?
                    .map(|file| Data::File(file.into()))
            }
            _ if self.listing.segments.get(&name) > Some(&MAX_IN_MEMORY) => {
                self.download(&key).await?
            }
            _ => store.read(&key, Segment::MAX_SIZE).await?.map(|bytes| Data::Memory(bytes.into())),
        };
        data.ok_or_else(|| anyhow::Error::new(Gone).context(self.broken(name, "is gone")))
    }

    fn broken(self, name: SegmentName, what: &str) -> Broken {
        Broken(format!("the segment {name} in store {} {what}", self.store.name()))
    }

    fn unreadable(self, name: SegmentName, error: io::Error) -> store::Error {
        self.store.error("read", &self.listing.key_of(&name), Fault::from(error))
    }

    async fn download(self, key: &str) -> anyhow::Result<Option<Data>> {
        let mut chunks: Chunks = match self.store.get(key).await {
            Err(error) if error.fault.kind == FaultKind::NotFound => return Ok(None),
            chunks => chunks?,
        };
        let (file, mut spool) = self.scratch.file()?;
        let cut = |fault| self.store.error("read", key, fault);
        while spool.written() <= Segment::MAX_SIZE as u64
            && let Some(chunk) = chunks.try_next().await.map_err(cut)?
        {
            spool = blocking(move || spool.write_all(&chunk).map(|()| spool)).await?;
        }
        Ok(Some(Data::File(file.into())))
    }

    /// The segment `name`: the store's own, or else one that is built in a scratch file.
    pub async fn read_or_build(self, name: SegmentName) -> anyhow::Result<Segment> {
        if self.listing.has(&name) {
            return self.read(name).await;
        }
        let (file, spool) = self.scratch.file()?;
        self.build(name, file, spool).await
    }

    /// Copies the frames of `name` out of the segments that have them. `spool` writes to `file`.
    /// That needs no key, since frames stand alone.
    pub(super) async fn build(
        self,
        name: SegmentName,
        file: File,
        spool: Spool,
    ) -> anyhow::Result<Segment> {
        let sources = parts::sources(self.listing.segments_of(name.timeline), &name);
        let mut reads = read_ahead(sources, move |source| self.read(source));
        let (mut writer, mut reached) = (BufWriter::with_capacity(BUFFER_SIZE, spool), name.after);
        while let Some((_, source)) = reads.next().await {
            let source = source?;
            let copy = move || {
                source.copy_frames((reached, name.end), &mut writer).map(|end| (writer, end))
            };
            (writer, reached) = blocking(copy).await?;
        }
        anyhow::ensure!(
            reached == name.end,
            Broken(format!("store {} does not have all of the segment {name}", self.store.name()))
        );
        blocking(move || {
            writer.flush()?;
            Ok(Segment::check(name, Data::File(file.into()))?)
        })
        .await
    }
}

/// Reads the segments in order, a few ahead.
pub(super) fn read_ahead<'a, F: Future<Output = anyhow::Result<Segment>> + Send + 'a>(
    names: Vec<SegmentName>,
    read: impl Fn(SegmentName) -> F + Send + 'a,
) -> impl Stream<Item = (SegmentName, anyhow::Result<Segment>)> + Send + Unpin + 'a {
    let named = move |name| {
        let segment = read(name);
        async move { (name, segment.await) }
    };
    stream::iter(names).map(named).buffered(READS_AT_ONCE).boxed()
}
