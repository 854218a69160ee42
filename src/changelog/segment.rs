//! A checked segment. It is read one frame at a time, since a merged one may be too large for memory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};

use super::frame::{Frame, FrameError, HEADER_SIZE, Header};
use super::{LogPosition, SegmentName};
use crate::store::{Chunks, Fault};
use crate::sys::durable::blocking;

const CHUNK_SIZE: usize = 256 << 10;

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

    /// The rows of good frames in a damaged segment. They end where a frame's length cannot be read.
    pub(super) fn salvage(name: SegmentName, data: Data) -> io::Result<Vec<Self>> {
        let (whole, mut rows) = (Self::unchecked(name, data)?, Vec::<Self>::new());
        for at in whole.frames().map_while(Result::ok) {
            let (covers, size) = (at.header.covers, at.header.frame_size() as u64);
            if !name.spans(&covers)
                || !whole.bytes_of(&at).is_ok_and(|bytes| Frame::parse(&bytes).is_ok())
            {
                continue;
            }
            let start = whole.start + at.offset;
            if let Some(row) = rows.last_mut().filter(|row| row.start + row.size == start)
                && let Some(joined) = row.name.join(&covers)
            {
                (row.name, row.size) = (joined, row.size + size);
            } else {
                rows.push(Self { name: covers, start, size, data: whole.data.clone() });
            }
        }
        Ok(rows)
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
                let header = Header::parse(&self.read(offset, HEADER_SIZE)?)?;
                next = offset + header.frame_size() as u64;
                Ok(FrameAt { header, offset })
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
