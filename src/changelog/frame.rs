//! One flush: a clear header, a body that may be encrypted, and a SHA-256 of both.

use bytes::{Buf, BufMut};
use jiff::Timestamp;
use sha2::{Digest as _, Sha256};

use super::{Digest, LogPosition, SegmentName, TimelineId};

pub const MAGIC: &[u8] = b"etcd-log";
const VERSION: u16 = 1;
pub(super) const HEADER_SIZE: usize = 72;
const CHECKSUM_SIZE: usize = 32;

/// One flush as it is stored in a segment.
pub struct Frame<'a> {
    pub covers: SegmentName,
    /// The digest of the revision that it ends at.
    pub digest: Option<Digest>,
    /// Empty if nothing was written in its time.
    pub body: &'a [u8],
}

/// What a frame's first [`HEADER_SIZE`] bytes say.
#[derive(Clone, Copy)]
pub struct Header {
    pub covers: SegmentName,
    pub digest: Option<Digest>,
    body_size: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("it is cut short")]
    Cut,
    #[error("its checksum is wrong")]
    Damaged,
    #[error("its frames do not follow each other")]
    OutOfOrder,
    #[error("it does not hold what its name says")]
    Misnamed,
    #[error("it has format version {0}, which needs a newer etcd-snapshotd")]
    Newer(u16),
}

impl<'a> Frame<'a> {
    pub fn size(&self) -> usize {
        HEADER_SIZE + self.body.len() + CHECKSUM_SIZE
    }

    /// What a row of frames covers with this one at its end.
    pub(super) fn appended_to(&self, row: Option<SegmentName>) -> Result<SegmentName, FrameError> {
        row.map_or(Some(self.covers), |row| row.join(&self.covers)).ok_or(FrameError::OutOfOrder)
    }

    /// The body must be under 4 GiB.
    pub fn encode(&self) -> Vec<u8> {
        let SegmentName { timeline, after, end, is_encrypted } = self.covers;
        let mut bytes = Vec::with_capacity(self.size());
        bytes.put_slice(MAGIC);
        bytes.put_u16(VERSION);
        bytes.put_u16(is_encrypted.into());
        bytes.put_u32(self.body.len().try_into().unwrap_or(u32::MAX));
        bytes.put_slice(&timeline.0);
        for position in [after, end] {
            bytes.put_u64(position.revision);
            bytes.put_i64(position.at.as_microsecond());
        }
        let Digest { whole, puts } = self.digest.unwrap_or_default();
        bytes.put_u64(whole);
        bytes.put_u64(puts);
        bytes.put_slice(self.body);
        bytes.put_slice(&Sha256::digest(&bytes));
        bytes
    }

    /// The one that `bytes` start with.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FrameError> {
        let frame = Self::parse_unchecked(bytes)?;
        let (contents, checksum) = bytes[..frame.size()].split_at(frame.size() - CHECKSUM_SIZE);
        if Sha256::digest(contents).as_slice() != checksum {
            return Err(FrameError::Damaged);
        }
        Ok(frame)
    }

    pub fn parse_unchecked(bytes: &'a [u8]) -> Result<Self, FrameError> {
        let header = Header::parse(bytes)?;
        let frame = bytes.get(..header.frame_size()).ok_or(FrameError::Cut)?;
        let body = &frame[HEADER_SIZE..][..header.body_size];
        Ok(Self { covers: header.covers, digest: header.digest, body })
    }
}

impl Header {
    pub fn frame_size(&self) -> usize {
        HEADER_SIZE + self.body_size + CHECKSUM_SIZE
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, FrameError> {
        let header = bytes.get(..HEADER_SIZE).ok_or(FrameError::Cut)?;
        let mut header = header.strip_prefix(MAGIC).ok_or(FrameError::Damaged)?;
        let version = header.get_u16();
        if version > VERSION {
            return Err(FrameError::Newer(version));
        }
        let (is_encrypted, body_size) = (header.get_u16() == 1, header.get_u32() as usize);
        let timeline = TimelineId(header.get_u64().to_be_bytes());
        let mut position = || {
            let (revision, at) = (header.get_i64(), header.get_i64());
            let at = Timestamp::from_microsecond(at).ok().filter(|_| at >= 0);
            let position =
                at.zip(revision.try_into().ok()).map(|(at, revision)| LogPosition { revision, at });
            position.ok_or(FrameError::Damaged)
        };
        let covers = SegmentName { timeline, after: position()?, end: position()?, is_encrypted };
        let digest = Digest { whole: header.get_u64(), puts: header.get_u64() };
        if !covers.is_in_order() {
            return Err(FrameError::Damaged);
        }
        let digest = Some(digest).filter(|digest| *digest != Digest::default());
        Ok(Self { covers, digest, body_size })
    }
}

/// Whether a file with this start was written by a newer release, and must not be replaced.
pub fn has_newer_format(start: &[u8]) -> bool {
    matches!(Header::parse(start), Err(FrameError::Newer(_)))
}

/// How far a row of frames is good.
pub(super) struct Scan {
    pub covers: Option<SegmentName>,
    pub size: usize,
    /// About what follows.
    pub error: Option<FrameError>,
}

pub(super) fn scan(bytes: &[u8]) -> Scan {
    let mut scan = Scan { covers: None, size: 0, error: None };
    while scan.size < bytes.len() && scan.error.is_none() {
        let next = Frame::parse(&bytes[scan.size..])
            .and_then(|frame| Ok((frame.appended_to(scan.covers)?, frame.size())));
        match next {
            Ok((covers, size)) => (scan.covers, scan.size) = (Some(covers), scan.size + size),
            Err(error) => scan.error = Some(error),
        }
    }
    scan
}
