//! The body of a frame.

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;
use prost::Message;

use super::frame::Frame;
use super::segment::FrameAt;
use super::{Broken, LogPosition, Segment, SegmentName};
use crate::archive::{Keys, Recipients, UnpackError, message};
use crate::model::Revision;
use crate::sys::text;

/// Unpacked. Deleting a million keys at once takes about a third of this.
pub const MAX_SIZE: usize = 256 << 20;

/// The revisions of one flush, and the TTLs of their leases.
#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    #[prost(message, repeated, tag = "1")]
    pub revisions: Vec<Revision>,
    /// The seconds that each lease was granted for, which a watch does not tell.
    #[prost(btree_map = "int64, int64", tag = "2")]
    pub ttls: BTreeMap<i64, i64>,
}

/// Why a frame's body cannot be decrypted or decoded.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot read the change log: {0}")]
    Locked(String),
    #[error(transparent)]
    Broken(#[from] Broken),
}

/// What one segment says about whether the log was behind etcd around a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lateness {
    /// Whether the last record until that time is a late revision. `None` if an earlier segment has it.
    pub before: Option<bool>,
    /// Whether the first record after that time is a late revision. `None` if the segment has none.
    pub after: Option<bool>,
}

/// What one segment has on record around a time. A record is a revision, or a probe's proof that
/// nothing more had been written.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// The last record until that time.
    pub position: LogPosition,
    /// The time of the record after that, if the segment has one.
    pub next: Option<Timestamp>,
    pub lateness: Lateness,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.revisions.is_empty() && self.ttls.is_empty()
    }

    pub fn pack(&self, recipients: Option<&Recipients>) -> io::Result<Vec<u8>> {
        match self.encoded_len() {
            0 => Ok(Vec::new()),
            1..=MAX_SIZE => message::pack(&self.encode_to_vec(), recipients),
            size => Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("one revision takes {}, which is too much", text::bytes(size as u64)),
            )),
        }
    }
}

impl Segment {
    /// The decoded frames. Each must hold exactly the revisions that its header promises.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn batches(&self, keys: &Keys) -> impl Iterator<Item = anyhow::Result<Batch>> {
        self.frames().map(move |frame| self.batch(&frame?, keys))
    }

    /// The error is an [`OpenError`], unless this machine is at fault.
    pub(super) fn batch(&self, frame: &FrameAt, keys: &Keys) -> anyhow::Result<Batch> {
        let bytes = self.bytes_of(frame)?;
        let error = match open(&Frame::parse(&bytes)?, keys) {
            Ok(batch) => return Ok(batch),
            Err(UnpackError::Locked) => OpenError::Locked(keys.explain_lock(&[])),
            Err(error) => Broken(format!("the segment {} is damaged: {error}", self.name)).into(),
        };
        Err(error.into())
    }

    /// The records around `time`, and whether the log was behind then.
    pub fn moment(&self, time: Timestamp, keys: &Keys) -> anyhow::Result<Moment> {
        let frames: Vec<_> = self.frames().collect::<Result<_, _>>()?;
        let has_earlier_record = |frame: &FrameAt| {
            let SegmentName { after, end, .. } = frame.header.covers;
            after < end && end.at <= time
        };
        let frames = &frames[frames.iter().rposition(has_earlier_record).unwrap_or(0)..];
        let mut known = frames.first().map_or(self.name.after, |frame| frame.header.covers.after);
        let mut before = None;
        for frame in frames {
            let (end, revisions) = (frame.header.covers.end, self.batch(frame, keys)?.revisions);
            let mut records: Vec<_> = (revisions.iter())
                .map(|revision| {
                    (
                        LogPosition { revision: revision.number, at: revision.received_at() },
                        revision.is_late,
                    )
                })
                .collect();
            // Only a probe moves a frame's end past its last revision.
            if end.at > records.last().map_or(known, |(position, _)| *position).at {
                records.push((end, false));
            }
            for (position, is_late) in records {
                if position.at > time {
                    let lateness = Lateness { before, after: Some(is_late) };
                    return Ok(Moment { position: known, next: Some(position.at), lateness });
                }
                (known, before) = (position, Some(is_late));
            }
        }
        Ok(Moment { position: known, next: None, lateness: Lateness { before, after: None } })
    }
}

fn open(frame: &Frame<'_>, keys: &Keys) -> Result<Batch, UnpackError> {
    let damaged = |cause: String| UnpackError::Damaged { what: "log".to_owned(), cause };
    let plain = match frame.body {
        [] => Vec::new(),
        body => message::unpack(body, frame.covers.is_encrypted.then_some(keys), MAX_SIZE)?,
    };
    let batch = Batch::decode(plain.as_slice()).map_err(|error| damaged(error.to_string()))?;
    let promised = frame.covers.after.revision + 1..=frame.covers.end.revision;
    let is_whole = batch.revisions.iter().map(|revision| revision.number).eq(promised)
        && batch.revisions.iter().all(|revision| !revision.changes.is_empty());
    is_whole.then_some(batch).ok_or_else(|| damaged("it lacks revisions".to_owned()))
}
