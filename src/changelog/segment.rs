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
    size: u64,
    data: Data,
}

/// Where a segment's bytes are.
#[derive(Clone)]
pub enum Data {
    Memory(Bytes),
    /// From this offset on. The file stays readable if it is deleted meanwhile.
    File(Arc<File>, u64),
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
        let size = match &data {
            Data::Memory(bytes) => bytes.len() as u64,
            Data::File(file, offset) => file.metadata()?.len().saturating_sub(*offset),
        };
        // What is beyond the limit counts as cut off.
        let segment = Self { name, size: size.min(Self::MAX_SIZE as u64), data };
        let mut covers = None;
        for at in segment.frames() {
            covers = Some(Frame::parse(&segment.bytes_of(&at?)?)?.appended_to(covers)?);
        }
        if covers == Some(name) { Ok(segment) } else { Err(FrameError::Misnamed.into()) }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.data, Data::Memory(_))
    }

    /// The same segment, now that a copy of its bytes is in `data`.
    pub(super) fn moved_to(self, data: Data) -> Self {
        Self { data, ..self }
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
        match &self.data {
            Data::Memory(bytes) => {
                Ok(bytes.slice(usize::try_from(offset).map_err(io::Error::other)?..).slice(..size))
            }
            Data::File(file, start) => {
                let mut bytes = vec![0; size];
                file.read_exact_at(&mut bytes, start + offset)?;
                Ok(bytes.into())
            }
        }
    }
}
