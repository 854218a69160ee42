//! A checked segment. It is read one frame at a time, since a merged one may be too large for memory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::frame::{Frame, FrameError, HEADER_SIZE, Header, MAGIC};
use super::{LogPosition, SegmentName};
use crate::store::{Chunks, Fault};
use crate::sys::task::blocking;

const CHUNK_SIZE: usize = 256 << 10;
const SEARCH_SIZE: usize = 4 << 10;

/// A segment whose checksums are right, and whose frames cover just what its name says. Its methods
/// block, unless they return a stream.
#[derive(Clone)]
pub struct Segment {
    pub name: SegmentName,
    data: Data,
    /// Where it lies in `data`.
    start: u64,
    size: u64,
}

/// Where a segment's bytes are.
#[derive(Clone)]
pub enum Data {
    Memory(Bytes),
    /// The file stays readable if it is deleted meanwhile.
    File(Arc<File>),
}

/// A frame's header, and where in its segment the frame starts.
#[derive(Clone, Copy)]
pub(super) struct FrameAt {
    pub header: Header,
    offset: u64,
}

/// Why a segment cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Damaged(#[from] FrameError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Segment {
    /// A revision is never split, so one frame may be nearly this large.
    pub const MAX_SIZE: usize = super::batch::MAX_SIZE + (64 << 20);

    pub fn check(name: SegmentName, data: Data) -> Result<Self, ReadError> {
        let segment = Self::unchecked(name, data)?;
        let mut covers = None;
        for at in segment.frames() {
            covers = Some(Frame::parse(&segment.bytes_of(&at?)?)?.appended_to(covers)?);
        }
        if covers == Some(name) { Ok(segment) } else { Err(FrameError::Misnamed.into()) }
    }

    /// The rows of good frames in a damaged segment. They end at a frame of a newer format, which
    /// is not damaged and must not be skipped.
    pub(super) fn salvage(name: SegmentName, data: Data) -> Result<Vec<Self>, ReadError> {
        let (whole, mut rows) = (Self::unchecked(name, data)?, Vec::<Self>::new());
        // The bytes that may be read in vain, so that the search stays linear.
        let (mut offset, mut budget) = (0, 2 * whole.size);
        while offset < whole.size && budget > 0 {
            let frame = match whole.frame_at(offset) {
                Err(ReadError::Damaged(FrameError::Newer(_))) => break,
                frame => frame.ok().filter(|at| name.spans(&at.header.covers)),
            };
            let is_good =
                |at: &FrameAt| whole.bytes_of(at).is_ok_and(|bytes| Frame::parse(&bytes).is_ok());
            let size = frame.map_or(0, |at| at.header.frame_size() as u64).min(whole.size - offset);
            let Some(covers) = frame.filter(is_good).map(|at| at.header.covers) else {
                // Its length may be what is damaged.
                (offset, budget) = (whole.next_magic(offset + 1)?, budget.saturating_sub(size));
                continue;
            };
            if let Some(row) = rows.last_mut().filter(|row| row.start + row.size == offset)
                && let Some(joined) = row.name.join(&covers)
            {
                (row.name, row.size) = (joined, row.size + size);
            } else {
                rows.push(Self { name: covers, start: offset, size, data: whole.data.clone() });
            }
            offset += size;
        }
        Ok(rows)
    }

    /// Where a frame may start, from `offset` on, or else the end.
    fn next_magic(&self, offset: u64) -> Result<u64, ReadError> {
        for start in (offset..self.size).step_by(SEARCH_SIZE - MAGIC.len()) {
            let size = usize::try_from(self.size - start).unwrap_or(usize::MAX).min(SEARCH_SIZE);
            if let Some(found) = memchr::memmem::find(&self.read(start, size)?, MAGIC) {
                return Ok(start + found as u64);
            }
        }
        Ok(self.size)
    }

    fn frame_at(&self, offset: u64) -> Result<FrameAt, ReadError> {
        Ok(FrameAt { header: Header::parse(&self.read(offset, HEADER_SIZE)?)?, offset })
    }

    fn unchecked(name: SegmentName, data: Data) -> io::Result<Self> {
        let size = match &data {
            Data::Memory(bytes) => bytes.len() as u64,
            Data::File(file) => file.metadata()?.len(),
        };
        // What is beyond the limit counts as cut off.
        Ok(Self { name, start: 0, size: size.min(Self::MAX_SIZE as u64), data })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.data, Data::Memory(_))
    }

    /// The same segment, now that a copy of its bytes is in `file`, from `start` on.
    pub(super) fn moved_to(self, file: Arc<File>, start: u64) -> Self {
        Self { data: Data::File(file), start, ..self }
    }

    /// Reads only their headers.
    pub(super) fn frames(&self) -> impl Iterator<Item = Result<FrameAt, ReadError>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            // An error is the last item.
            let offset = std::mem::replace(&mut next, self.size);
            (offset < self.size).then(|| {
                let frame = self.frame_at(offset)?;
                next = offset + frame.header.frame_size() as u64;
                Ok(frame)
            })
        })
    }

    pub(super) fn bytes_of(&self, frame: &FrameAt) -> Result<Bytes, ReadError> {
        self.read(frame.offset, frame.header.frame_size())
    }

    /// Every position at which one of its frames starts or ends.
    pub(super) fn positions(&self) -> Result<BTreeSet<LogPosition>, ReadError> {
        let ends = self.frames().map(|frame| Ok(frame?.header.covers.end));
        ends.chain([Ok(self.name.after)]).collect()
    }

    /// The first and the last time of the frame that `time` lies in.
    pub fn span_around(
        &self,
        time: Timestamp,
    ) -> Result<Option<(Timestamp, Timestamp)>, ReadError> {
        for frame in self.frames() {
            let SegmentName { after, end, .. } = frame?.header.covers;
            if after.at < time && time < end.at {
                return Ok(Some((after.at, end.at)));
            }
        }
        Ok(None)
    }

    /// Its frames that make up `name`, unless none start and end there.
    pub(super) fn stretch(&self, name: SegmentName) -> Result<Option<Self>, ReadError> {
        let frames: Vec<_> = self.frames().collect::<Result<_, _>>()?;
        let first = frames.iter().find(|frame| frame.header.covers.after == name.after);
        let last = frames.iter().rfind(|frame| frame.header.covers.end == name.end);
        Ok(first.zip(last).filter(|(first, last)| first.offset <= last.offset).map(
            |(first, last)| {
                let size = last.offset + last.header.frame_size() as u64 - first.offset;
                Self { name, data: self.data.clone(), start: self.start + first.offset, size }
            },
        ))
    }

    /// Writes the frames that lead from `after` towards `until`, and returns where they end.
    pub(super) fn copy_frames(
        &self,
        (mut after, until): (LogPosition, LogPosition),
        to: &mut impl Write,
    ) -> Result<LogPosition, ReadError> {
        for frame in self.frames() {
            let frame = frame?;
            if frame.header.covers.after == after && frame.header.covers.end <= until {
                to.write_all(&self.bytes_of(&frame)?)?;
                after = frame.header.covers.end;
            }
        }
        Ok(after)
    }

    /// Its bytes, for an upload.
    pub fn chunks(&self) -> Chunks {
        let segment = self.clone();
        let chunk = move |offset: u64| {
            let segment = segment.clone();
            let size = usize::try_from(segment.size - offset).unwrap_or(usize::MAX).min(CHUNK_SIZE);
            blocking(move || {
                segment.read(offset, size).map_err(|error| Fault::other(error.to_string()))
            })
        };
        stream::iter((0..self.size).step_by(CHUNK_SIZE)).then(chunk).boxed()
    }

    fn read(&self, offset: u64, size: usize) -> Result<Bytes, ReadError> {
        if offset + size as u64 > self.size {
            return Err(FrameError::Cut.into());
        }
        let offset = self.start + offset;
        match &self.data {
            Data::Memory(bytes) => {
                Ok(bytes.slice(usize::try_from(offset).map_err(io::Error::other)?..).slice(..size))
            }
            Data::File(file) => {
                let mut bytes = vec![0; size];
                file.read_exact_at(&mut bytes, offset)?;
                Ok(bytes.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changelog::tests::names;

    #[test]
    fn the_frames_after_a_lost_header_or_a_wrong_length_are_salvaged() {
        let frames = names(&[(1, 2), (2, 3), (3, 4), (4, 5), (5, 6), (6, 7)]).into_iter();
        let frames = frames.map(|covers| Frame { covers, digest: None, body: &[7; 5000] }.encode());
        let mut frames: Vec<_> = frames.collect();
        frames[1][..512].fill(0);
        frames[4][14] ^= 1;
        let rows = Segment::salvage(names(&[(1, 7)])[0], Data::Memory(frames.concat().into()));
        let rows: Vec<_> = rows.unwrap().iter().map(|row| row.name).collect();
        assert_eq!(rows, names(&[(1, 2), (3, 5), (6, 7)]));
    }
}
