//! One Deflate stream from several threads.
//!
//! Each block is compressed alone, primed with the bytes before it, and flushed to a byte boundary.
//! Such pieces, in order, are a valid stream once [`END`] follows them.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flate2::{Compress, Crc, FlushCompress};
use rustix::time::{ClockId, clock_gettime};

use super::effort::{Effort, Governor, Times};
use super::incompressible::{self, WINDOW};

/// An empty final block.
pub const END: [u8; 2] = [0x03, 0x00];

/// The Deflate output for one block of input.
pub struct Piece {
    pub bytes: Vec<u8>,
    /// The checksum of the block before compression.
    pub crc: Crc,
}

/// The compression level for each [`Effort`]. They are equal if the operator chose a level.
#[derive(Clone, Copy)]
pub struct Levels {
    pub usual: u8,
    pub fast: u8,
}

/// A thread's result, with the CPU time that it took.
type Done = io::Result<(Piece, Duration)>;

struct Work {
    effort: Effort,
    before: Vec<u8>,
    block: Vec<u8>,
    done: Sender<Done>,
}

/// A pool of threads that compress blocks in order. Dropping it ends them.
pub struct Deflater {
    work: Sender<Work>,
    in_flight: VecDeque<Receiver<Done>>,
    max_in_flight: usize,
    window: Vec<u8>,
    governor: Governor,
    last_piece: Instant,
}

impl Deflater {
    pub fn new(levels: Levels, threads: usize) -> io::Result<Self> {
        let (work, queue) = mpsc::channel::<Work>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = Arc::clone(&queue);
            let next = move || queue.lock().ok()?.recv().ok();
            std::thread::Builder::new().name("deflate".to_owned()).spawn(move || {
                let [mut usual, mut fast] = [levels.usual, levels.fast]
                    .map(|level| Compress::new(flate2::Compression::new(level.into()), false));
                while let Some(Work { effort, before, block, done }) = next() {
                    let compress = if effort == Effort::Usual { &mut usual } else { &mut fast };
                    let (start, piece) = (cpu_time(), deflate(compress, &before, &block));
                    let timed = piece.map(|piece| (piece, cpu_time().saturating_sub(start)));
                    if done.send(timed).is_err() {
                        break;
                    }
                }
            })?;
        }
        Ok(Self {
            work,
            in_flight: VecDeque::new(),
            max_in_flight: 2 * threads,
            window: Vec::new(),
            governor: Governor::default(),
            last_piece: Instant::now(),
        })
    }

    /// Queues a block. When enough are queued, waits for the oldest and returns it.
    pub fn push(&mut self, block: Vec<u8>) -> io::Result<Option<Piece>> {
        let newest = block[block.len().saturating_sub(WINDOW)..].to_vec();
        let before = std::mem::replace(&mut self.window, newest);
        let (done, result) = mpsc::channel();
        self.work
            .send(Work { effort: self.governor.effort(), before, block, done })
            .map_err(|_| stopped())?;
        self.in_flight.push_back(result);
        if self.in_flight.len() < self.max_in_flight { Ok(None) } else { self.pop() }
    }

    /// Waits for the oldest queued block.
    pub fn pop(&mut self) -> io::Result<Option<Piece>> {
        let Some(result) = self.in_flight.pop_front() else { return Ok(None) };
        let asked = Instant::now();
        let (piece, cpu) = result.recv().map_err(|_| stopped())??;
        let wall = std::mem::replace(&mut self.last_piece, Instant::now()).elapsed();
        self.governor.record(Times { wall, waited: asked.elapsed(), cpu });
        Ok(Some(piece))
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn stopped() -> io::Error {
    io::Error::other("a compression thread stopped")
}

fn deflate(compress: &mut Compress, before: &[u8], block: &[u8]) -> io::Result<Piece> {
    compress.reset();
    if !before.is_empty() {
        compress.set_dictionary(before)?;
    }
    let (mut bytes, mut done) = (Vec::new(), 0);
    for incompressible in incompressible::ranges(block) {
        compress_part(compress, &block[done..incompressible.start], &mut bytes)?;
        done = incompressible.end;
        store_part(compress, &block[incompressible], &mut bytes)?;
    }
    compress_part(compress, &block[done..], &mut bytes)?;
    let mut crc = Crc::new();
    crc.update(block);
    Ok(Piece { bytes, crc })
}

/// Compresses `rest`, up to a byte boundary.
fn compress_part(compress: &mut Compress, mut rest: &[u8], bytes: &mut Vec<u8>) -> io::Result<()> {
    if rest.is_empty() {
        return Ok(());
    }
    loop {
        // With room for the worst case, one call is enough.
        bytes.reserve(rest.len() + rest.len() / 8 + 64);
        let read_so_far = compress.total_in();
        compress.compress_vec(rest, bytes, FlushCompress::Sync)?;
        let read = usize::try_from(compress.total_in() - read_so_far).map_err(io::Error::other)?;
        rest = &rest[read..];
        // Room left over proves that the flush is complete.
        if rest.is_empty() && bytes.len() < bytes.capacity() {
            return Ok(());
        }
    }
}

/// Writes a stored block. The compressor is shown its bytes, so that later distances count them.
fn store_part(
    compress: &mut Compress,
    incompressible: &[u8],
    bytes: &mut Vec<u8>,
) -> io::Result<()> {
    let length = u16::try_from(incompressible.len()).map_err(io::Error::other)?;
    bytes.push(0);
    bytes.extend([length, !length].map(u16::to_le_bytes).as_flattened());
    bytes.extend_from_slice(incompressible);
    compress.set_dictionary(incompressible)?;
    Ok(())
}
