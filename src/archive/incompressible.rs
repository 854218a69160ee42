//! Finds the parts of a block that cannot be compressed, such as keys and encrypted values.
//!
//! Deflate is slowest on exactly these. A wrong guess costs only size or time.

use std::ops::Range;

/// How far back Deflate can refer.
pub const WINDOW: usize = 32 << 10;
const CHUNK: usize = 128;
/// The shortest part worth storing: each ends a Deflate block, and the next needs a new code table.
const MIN_LENGTH: usize = 8 * CHUNK;
/// The longest part, so that a repeat is looked for at least this often.
const MAX_LENGTH: usize = 32 * CHUNK;
const FINGERPRINT: usize = 8;

/// The incompressible parts of `block`, in order and never overlapping.
pub fn ranges(block: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::<Range<usize>>::new();
    let chunks = block.as_chunks().0.iter().zip((0..).step_by(CHUNK));
    for (_, start) in chunks.filter(|(chunk, _)| has_even_top_bits(chunk)) {
        match found.last_mut() {
            Some(last) if last.end == start && last.len() < MAX_LENGTH => last.end += CHUNK,
            _ => found.push(start..start + CHUNK),
        }
    }
    found.retain(|range| {
        let middle = range.start.midpoint(range.end);
        range.len() >= MIN_LENGTH && is_varied(&block[middle..][..CHUNK]) && is_new(block, middle)
    });
    found
}

/// A quick first test, which ASCII, protobuf and padding all fail.
fn has_even_top_bits(chunk: &[u8; CHUNK]) -> bool {
    // Eight bytes at a time, since every byte of the database comes through here.
    const LOW_BITS: u64 = 0x0101_0101_0101_0101;
    let words = chunk.as_chunks().0.iter();
    let counts: u64 = words.map(|word| (u64::from_le_bytes(*word) >> 7) & LOW_BITS).sum();
    (40..=88).contains(&(counts.wrapping_mul(LOW_BITS) >> 56))
}

/// True if `chunk` looks random: random bytes take about 101 different values, and text far fewer.
fn is_varied(chunk: &[u8]) -> bool {
    let mut seen = [0u8; 256];
    for byte in chunk {
        seen[usize::from(*byte)] = 1;
    }
    seen.iter().sum::<u8>() >= 88
}

/// True unless the bytes at `at` repeat recent ones, which would compress very well.
fn is_new(block: &[u8], at: usize) -> bool {
    let before = &block[at.saturating_sub(WINDOW)..at];
    memchr::memmem::find(before, &block[at..][..FINGERPRINT]).is_none()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn incompressible(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        rand::rngs::StdRng::seed_from_u64(1).fill(&mut bytes[..]);
        bytes
    }

    fn covered(block: &[u8]) -> usize {
        ranges(block).iter().map(ExactSizeIterator::len).sum()
    }

    #[test]
    fn new_random_data_is_found_but_not_its_repeats_nor_text() {
        assert_eq!(
            covered(&[vec![0; 1024], incompressible(16_384), vec![b'a'; 1024]].concat()),
            16_384
        );
        assert!(covered(&incompressible(3000).repeat(50)) <= MAX_LENGTH);
        assert_eq!(covered("name: значение 設定 value\n".repeat(1000).as_bytes()), 0);
    }
}
