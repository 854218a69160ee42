//! Appends frames to the open segment on this disk, and gives it its name when it is complete.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::frame::{Frame, FrameError, Scan, scan};
use super::listing::OPEN;
use super::{Batch, Data, Digest, FOLDER, Listing, LogPosition, Segment, SegmentName, Timeline};
use crate::archive::Recipients;
use crate::sys::durable::{self, IoContext, if_present};
use crate::sys::space::{self, Disk, Reserve};

/// Where the log ends.
#[derive(Clone)]
pub struct LogHead {
    pub timeline: Timeline,
    pub position: LogPosition,
    pub digest: Option<Digest>,
}

/// A batch to append, and where the log ends with it.
pub struct Flush {
    pub batch: Batch,
    pub end: LogPosition,
    pub digest: Option<Digest>,
}

/// Appends to the log on this disk, and blocks. After an error, drop it and repair the folder.
pub struct Writer {
    snapshot_dir: PathBuf,
    recipients: Option<Recipients>,
    reserve: Reserve,
    open: Option<Open>,
}

struct Open {
    file: File,
    covers: SegmentName,
    size: usize,
}

impl Writer {
    /// First completes the segment that a crash left open, without its torn tail, and names it.
    pub fn repair(
        snapshot_dir: &Path,
        recipients: Option<Recipients>,
        reserve: Reserve,
    ) -> io::Result<(Self, Option<SegmentName>)> {
        let (folder, path) = (snapshot_dir.join(FOLDER), snapshot_dir.join(OPEN));
        durable::create_dir(&folder)?;
        durable::sweep(&folder)?;
        let mut writer =
            Self { snapshot_dir: snapshot_dir.into(), recipients, reserve, open: None };
        let Some(bytes) = if_present(fs::read(&path)).cannot("read", &path)? else {
            return Ok((writer, None));
        };
        let Scan { covers, size, error } = scan(&bytes);
        match error {
            Some(error @ FrameError::Newer(_)) if size == 0 => {
                return Err(io::Error::other(error)).cannot("continue", &path);
            }
            Some(error) => warn!(
                "change log: the last {} bytes of {} will be fetched from etcd again: {error}",
                bytes.len() - size,
                path.display()
            ),
            None => {}
        }
        let Some(covers) = covers else { return durable::remove(&path).map(|()| (writer, None)) };
        let file = OpenOptions::new().write(true).open(&path).cannot("open", &path)?;
        file.set_len(size as u64).and_then(|()| file.sync_all()).cannot("write", &path)?;
        writer.open = Some(Open { file, covers, size });
        writer.seal().map(|name| (writer, name))
    }

    /// `listing` is this disk's. A damaged last segment only costs the digest.
    pub fn log_head(&self, listing: &Listing, timeline: &Timeline) -> LogHead {
        let last = listing.segments_of(timeline.id).max_by_key(|name| name.end);
        let digest = |name: &SegmentName| {
            let file = File::open(self.snapshot_dir.join(name.key())).ok()?;
            let segment = Segment::check(*name, Data::File(file.into())).ok()?;
            segment.frames().last()?.ok()?.header.digest
        };
        let position = last.map_or(timeline.began, |name| name.end);
        LogHead { timeline: timeline.clone(), position, digest: last.and_then(digest) }
    }

    /// Fails unless `more` bytes leave the reserve, and `headroom` bytes beyond it.
    pub fn admit(&self, more: u64, headroom: u64) -> io::Result<()> {
        let folder = self.snapshot_dir.join(FOLDER);
        let handle = File::open(&folder).cannot("open", &folder)?;
        let disk = Disk::of(&handle).cannot("measure the free space in", &folder)?;
        self.reserve.plus(disk, headroom).admit(&handle, &folder, more)
    }

    /// Writes the timeline's description, and a first frame that says where it began.
    pub fn begin(&mut self, timeline: Timeline, headroom: u64) -> io::Result<LogHead> {
        durable::write(&self.snapshot_dir.join(Timeline::key(timeline.id)), &timeline.to_json())?;
        let mut log_head = LogHead { position: timeline.began, timeline, digest: None };
        let flush = Flush { batch: Batch::default(), end: log_head.position, digest: None };
        self.append(&mut log_head, &flush, headroom)?;
        Ok(log_head)
    }

    /// Appends one frame and syncs it, so that a crash can tear only the last frame.
    pub fn append(
        &mut self,
        log_head: &mut LogHead,
        flush: &Flush,
        headroom: u64,
    ) -> io::Result<()> {
        let covers = SegmentName {
            timeline: log_head.timeline.id,
            after: log_head.position,
            end: flush.end,
            is_encrypted: self.recipients.is_some(),
        };
        let body = flush.batch.pack(self.recipients.as_ref())?;
        let frame = Frame { covers, digest: flush.digest, body: &body }.encode();
        self.admit(frame.len() as u64, headroom)?;

        let path = self.snapshot_dir.join(OPEN);
        let open = if let Some(open) = &mut self.open {
            open
        } else {
            let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
            let file = file.cannot("create", &path)?;
            durable::sync_parent(&path)?;
            self.open.insert(Open { file, covers, size: 0 })
        };
        open.file.write_all(&frame).and_then(|()| open.file.sync_data()).cannot("write", &path)?;
        (open.covers.end, open.size) = (flush.end, open.size + frame.len());
        (log_head.position, log_head.digest) = (flush.end, flush.digest);
        Ok(())
    }

    pub fn open_size(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.size)
    }

    /// Completes the open segment, which gives it its final name.
    pub fn seal(&mut self) -> io::Result<Option<SegmentName>> {
        let Some(Open { covers, .. }) = self.open.take() else { return Ok(None) };
        let path = self.snapshot_dir.join(covers.key());
        fs::rename(self.snapshot_dir.join(OPEN), &path).cannot("create", &path)?;
        durable::sync_parent(&path)?;
        space::evict(&path);
        Ok(Some(covers))
    }
}
