//! One writer for every kind of compression.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;

use zstd::zstd_safe::CParameter;

use super::deflate::Levels;
use super::zip_writer::{Entry, ZipWriter};
use crate::model::Compression;

/// zstd's default of four windows for each job would take most of the memory budget.
const ZSTD_JOB_SIZE: u32 = 1 << 20;

/// How many threads compress.
#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Threads(u8);

impl Threads {
    /// This many keep up with etcd's stream, without flooding a large control plane.
    const MAX_BY_DEFAULT: u8 = 4;
    const MAX: u8 = 64;

    pub fn new(count: usize) -> Result<Self, String> {
        let count = u8::try_from(count).ok().filter(|count| (1..=Self::MAX).contains(count));
        count.map(Self).ok_or_else(|| format!("must be from 1 to {}", Self::MAX))
    }
}

impl Default for Threads {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self(u8::try_from(cores).unwrap_or(u8::MAX).min(Self::MAX_BY_DEFAULT))
    }
}

/// The kind and level of compression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    compression: Compression,
    level: u8,
    /// The level that a zip falls back to on busy cores.
    fast_level: u8,
}

impl Options {
    /// Picks the fastest level that is within a tenth of the format's usual size.
    pub fn new(compression: Compression) -> Self {
        let level = if compression == Compression::Zip { 4 } else { 1 };
        Self { compression, level, fast_level: 1 }
    }

    pub fn with_level(self, level: usize) -> Result<Self, String> {
        let compression = self.compression;
        let levels = self.levels().ok_or("has no effect with compression = \"none\"; remove it")?;
        let level =
            u8::try_from(level).ok().filter(|level| levels.contains(level)).ok_or_else(|| {
                format!("must be from {} to {} for {compression}", levels.start(), levels.end())
            })?;
        Ok(Self { compression, level, fast_level: level })
    }

    pub fn compression(self) -> Compression {
        self.compression
    }

    pub fn level(self) -> Option<u8> {
        self.levels().map(|_| self.level)
    }

    fn levels(self) -> Option<RangeInclusive<u8>> {
        match self.compression {
            Compression::Zip => Some(1..=9),
            Compression::Zstd => Some(1..=19),
            Compression::None => None,
        }
    }
}

/// A compressing writer. Only [`Self::finish`] ends an archive, so a dropped one never looks whole.
pub enum Packer<W: Write> {
    Zip(ZipWriter<W>),
    Zstd(zstd::Encoder<'static, W>),
    Plain(W),
}

impl<W: Write> Packer<W> {
    pub fn new(
        output: W,
        options: Options,
        Threads(threads): Threads,
        entry: Entry,
    ) -> io::Result<Self> {
        Ok(match options.compression {
            Compression::Zip => {
                let levels = Levels { usual: options.level, fast: options.fast_level };
                Self::Zip(ZipWriter::new(output, entry, levels, threads.into())?)
            }
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(output, options.level.into())?;
                encoder.include_checksum(true)?;
                encoder.multithread(threads.into())?;
                encoder.set_parameter(CParameter::JobSize(ZSTD_JOB_SIZE))?;
                Self::Zstd(encoder)
            }
            Compression::None => Self::Plain(output),
        })
    }

    /// Adds a block. Some hundred KiB work best: for zip, each is one thread's piece of work.
    pub fn write(&mut self, block: Vec<u8>) -> io::Result<()> {
        match self {
            Self::Zip(zip) => zip.write(block),
            Self::Zstd(encoder) => encoder.write_all(&block),
            Self::Plain(output) => output.write_all(&block),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Zip(zip) => zip.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Plain(output) => Ok(output),
        }
    }
}
