//! A zip file with one Deflate entry, written front to back as k3s writes it.
//!
//! The zip crate cannot take data that other threads compressed without `unsafe`, and it completes
//! an archive when dropped, which would turn a cut-off snapshot into a valid file.

use std::io::{self, Write};

use bytes::BufMut;
use flate2::Crc;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::deflate::{self, Deflater, Levels, Piece};

/// From here on a zip64 entry is written. Deflate can grow its input, by an eighth at worst.
const ZIP64_FROM: u64 = 3 << 30;
/// In a 32-bit field: the value is in the zip64 field.
const SEE_ZIP64: u32 = u32::MAX;
/// The sizes follow the data, and the name is UTF-8.
const FLAGS: u16 = 0x0808;
const DEFLATE: u16 = 8;
const MADE_ON_UNIX: u16 = 3 << 8;
const PRIVATE_FILE: u32 = 0o100_600 << 16;

/// The one file in an archive.
pub struct Entry {
    pub name: String,
    pub size: u64,
    pub modified: Timestamp,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    crc: u32,
    packed: u64,
    unpacked: u64,
}

pub struct ZipWriter<W> {
    output: W,
    layout: Layout,
    deflater: Deflater,
    crc: Crc,
    totals: Totals,
}

impl<W: Write> ZipWriter<W> {
    pub fn new(mut output: W, entry: Entry, levels: Levels, threads: usize) -> io::Result<Self> {
        let layout = Layout { zip64: entry.size >= ZIP64_FROM, entry };
        output.write_all(&layout.local_header()?)?;
        let deflater = Deflater::new(levels, threads)?;
        Ok(Self { output, layout, deflater, crc: Crc::new(), totals: Totals::default() })
    }

    pub fn write(&mut self, block: Vec<u8>) -> io::Result<()> {
        self.totals.unpacked += block.len() as u64;
        self.deflater.push(block)?.map_or(Ok(()), |piece| self.append(&piece))
    }

    fn append(&mut self, piece: &Piece) -> io::Result<()> {
        self.crc.combine(&piece.crc);
        self.totals.packed += piece.bytes.len() as u64;
        self.output.write_all(&piece.bytes)
    }

    pub fn finish(mut self) -> io::Result<W> {
        while let Some(piece) = self.deflater.pop()? {
            self.append(&piece)?;
        }
        self.append(&Piece { bytes: deflate::END.to_vec(), crc: Crc::new() })?;
        self.totals.crc = self.crc.sum();
        self.output.write_all(&self.layout.trailer(self.totals)?)?;
        Ok(self.output)
    }
}

/// The records around the data, as PKWARE's APPNOTE lays them out.
struct Layout {
    entry: Entry,
    zip64: bool,
}

impl Layout {
    fn local_header(&self) -> io::Result<Vec<u8>> {
        let mut out = b"PK\x03\x04".to_vec();
        let extra = self.put_entry_fields(&mut out, Totals::default())?;
        out.put_slice(self.entry.name.as_bytes());
        out.put_slice(&extra);
        Ok(out)
    }

    fn trailer(&self, totals: Totals) -> io::Result<Vec<u8>> {
        let mut descriptor = b"PK\x07\x08".to_vec();
        descriptor.put_u32_le(totals.crc);
        for size in [totals.packed, totals.unpacked] {
            if self.zip64 {
                descriptor.put_u64_le(size);
            } else {
                descriptor.put_u32_le(narrow(size)?);
            }
        }

        let mut directory = b"PK\x01\x02".to_vec();
        directory.put_u16_le(MADE_ON_UNIX | self.version());
        let extra = self.put_entry_fields(&mut directory, totals)?;
        directory.put_bytes(0, 6); // no comment, first disk, no internal attributes
        directory.put_u32_le(PRIVATE_FILE);
        directory.put_u32_le(0); // where the entry starts
        directory.put_slice(self.entry.name.as_bytes());
        directory.put_slice(&extra);

        let offset = (self.local_header()?.len() + descriptor.len()) as u64 + totals.packed;
        let end = self.end_records(offset, directory.len() as u64)?;
        Ok([descriptor, directory, end].concat())
    }

    fn end_records(&self, directory_offset: u64, directory_size: u64) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        if self.zip64 {
            out.put_slice(b"PK\x06\x06");
            out.put_u64_le(44); // the size of the rest of this record
            out.put_u16_le(MADE_ON_UNIX | self.version());
            out.put_u16_le(self.version());
            // First disk; one entry on it; one in all.
            for field in [0, 1, 1, directory_size, directory_offset] {
                out.put_u64_le(field);
            }
            out.put_slice(b"PK\x06\x07");
            out.put_u32_le(0);
            out.put_u64_le(directory_offset + directory_size);
            out.put_u32_le(1); // disks
        }
        out.put_slice(b"PK\x05\x06");
        for field in [0, 0, 1, 1] {
            out.put_u16_le(field);
        }
        out.put_u32_le(narrow(directory_size)?);
        out.put_u32_le(self.size_field(directory_offset)?);
        out.put_u16_le(0); // no comment
        Ok(out)
    }

    /// Writes the fields that the local header and the directory share, and returns the extra field.
    fn put_entry_fields(&self, out: &mut Vec<u8>, totals: Totals) -> io::Result<Vec<u8>> {
        let mut extra = Vec::new();
        if self.zip64 {
            extra.put_u16_le(1);
            extra.put_u16_le(16);
            extra.put_u64_le(totals.unpacked);
            extra.put_u64_le(totals.packed);
        }
        let (time, date) = self.dos_time();
        for field in [self.version(), FLAGS, DEFLATE, time, date] {
            out.put_u16_le(field);
        }
        out.put_u32_le(totals.crc);
        out.put_u32_le(self.size_field(totals.packed)?);
        out.put_u32_le(self.size_field(totals.unpacked)?);
        out.put_u16_le(narrow(self.entry.name.len() as u64)?);
        out.put_u16_le(narrow(extra.len() as u64)?);
        Ok(extra)
    }

    fn version(&self) -> u16 {
        if self.zip64 { 45 } else { 20 }
    }

    fn size_field(&self, size: u64) -> io::Result<u32> {
        if self.zip64 { Ok(SEE_ZIP64) } else { narrow(size) }
    }

    fn dos_time(&self) -> (u16, u16) {
        let at = TimeZone::UTC.to_datetime(self.entry.modified);
        let [month, day, hour, minute, second] =
            [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(i8::unsigned_abs);
        let year = at.year().unsigned_abs();
        // A zip knows only the years from 1980 to 2107.
        let at = zip::DateTime::from_date_and_time(year, month, day, hour, minute, second)
            .unwrap_or_default();
        (at.timepart(), at.datepart())
    }
}

fn narrow<T: TryFrom<u64>>(value: u64) -> io::Result<T> {
    T::try_from(value).map_err(|_| io::Error::other("the entry is too large for its zip header"))
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn any_blocks_come_back_through_an_independent_reader(
            blocks in prop::collection::vec(prop::collection::vec((any::<prop::sample::Index>(), 1..4usize), 0..40), 0..6),
            // Random bytes and text, which recur at every distance.
            parts in prop::collection::vec(prop_oneof![prop::collection::vec(any::<u8>(), 0..9000), prop::collection::vec(b'a'..b'e', 0..3000)], 1..20),
            announced_size in prop::sample::select(vec![0, ZIP64_FROM]),
            level in 1..=9u8,
        ) {
            let join = |block: &Vec<(prop::sample::Index, usize)>| block.iter().flat_map(|(part, times)| part.get(&parts).repeat(*times)).collect();
            let blocks: Vec<Vec<u8>> = blocks.iter().map(join).collect();
            let entry = Entry { name: "é".to_owned(), size: announced_size, modified: Timestamp::UNIX_EPOCH };
            let mut writer = ZipWriter::new(Vec::new(), entry, Levels { usual: level, fast: level }, 2).unwrap();
            for block in &blocks {
                writer.write(block.clone()).unwrap();
            }
            let mut archive = zip::ZipArchive::new(Cursor::new(writer.finish().unwrap())).unwrap();
            let mut unpacked = Vec::new();
            archive.by_name("é").unwrap().read_to_end(&mut unpacked).unwrap();
            prop_assert_eq!(unpacked, blocks.concat());
        }
    }
}
