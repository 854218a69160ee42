//! A file unpacks alike with and without encryption, and what we pack comes back.
//!
//! The first byte picks what is done with the rest. Encrypting and packing it here gets past the
//! MACs and CRCs that no mutation would.

use std::io::{self, Write};
use std::sync::LazyLock;

use super::support::{RECIPIENT, assert_one_line, file_of, now};
use crate::archive::{
    self, Entry, Format, Keys, Options, Packer, Recipients, Threads, UnpackError,
};
use crate::model::Compression;

const K3S_ZIP: &[u8] = include_bytes!("../../tests/data/etcd-snapshot-cp-1-1798174800.zip");
const XZ: &str = "fd377a585a000004e6d6b446020021010c0000008f98419ce0002b00125d00308808865474af15e2aefcf1392c84680000000000fe29bc915de105f800012e2ce4d059191fb6f37d010000000004595a";
/// The real reader stops at the size that the database declares.
const MAX_UNPACKED: usize = 4 << 20;

const AS_IT_IS: u8 = 0;
const ALSO_ENCRYPTED: u8 = 1;
const AS_ZIP: u8 = 2;
const AS_ZSTD: u8 = 3;

static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "AGE-SECRET-KEY-1{}GFPQ4EGAEX", "GFPYYSJZ".repeat(6)).unwrap();
    Keys::load(&[file.path().to_owned()], &[]).unwrap()
});

pub fn seeds() -> Vec<Vec<u8>> {
    let contents = b"a database, a database, a database";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(contents).unwrap();
    let mut zip64 = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::DEFAULT.large_file(true);
    zip64.add_directory("folder", options).unwrap();
    zip64.start_file("folder/snapshot", options).unwrap();
    zip64.write_all(contents).unwrap();
    let (zip, zstd) = (pack(contents, Compression::Zip), pack(contents, Compression::Zstd));
    let mut tar = tar::Builder::new(Vec::new());
    let database = &include_bytes!("../../tests/data/etcd-3.6.db")[..600];
    for (name, bytes) in [("x".repeat(120), &contents[..]), ("snapshot".to_owned(), database)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, bytes).unwrap();
    }
    let (mut bzip2, mut zlib) = (
        bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast()),
        flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast()),
    );
    bzip2.write_all(contents).and_then(|()| zlib.write_all(contents)).unwrap();
    let seeds = [
        (AS_IT_IS, tar.into_inner().unwrap()),
        (AS_IT_IS, bzip2.finish().unwrap()),
        (AS_IT_IS, zlib.finish().unwrap()),
        (AS_IT_IS, hex::decode(XZ).unwrap()),
        (AS_IT_IS, K3S_ZIP.to_vec()),
        (AS_IT_IS, zip64.finish().unwrap().into_inner()),
        (AS_IT_IS, gzip.finish().unwrap().repeat(2)),
        (AS_IT_IS, [&b"\x50\x2A\x4D\x18\0\0\0\0"[..], &zstd].concat()),
        (AS_IT_IS, encrypt(&zip)),
        (ALSO_ENCRYPTED, zip),
        (ALSO_ENCRYPTED, zstd),
        (AS_ZIP, contents.to_vec()),
        (AS_ZSTD, contents.to_vec()),
    ];
    seeds.into_iter().map(|(mode, file)| [vec![mode], file].concat()).collect()
}

pub fn check(input: &[u8]) {
    let Some((&mode, file)) = input.split_first() else { return };
    let comes_back = |compression, format| {
        if Format::of(&file[..file.len().min(512)]) == Format::Raw {
            assert_eq!(unpack(&pack(file, compression)), Some((format, file.to_vec())));
        }
    };
    match mode {
        AS_ZIP => comes_back(Compression::Zip, Format::Zip),
        AS_ZSTD => comes_back(Compression::Zstd, Format::Zstd),
        ALSO_ENCRYPTED if !archive::is_encrypted(io::Cursor::new(file)).unwrap() => {
            assert_eq!(unpack(&encrypt(file)), unpack(file));
        }
        _ => drop(unpack(file)),
    }
}

fn unpack(file: &[u8]) -> Option<(Format, Vec<u8>)> {
    let mut contents = Vec::new();
    let result = archive::unpack(file_of(file), &KEYS, |block| {
        contents.extend(block);
        if contents.len() > MAX_UNPACKED { Err(UnpackError::Locked) } else { Ok(()) }
    });
    let check = |error: &UnpackError| {
        assert!(!matches!(error, UnpackError::Io(_)), "damage passes for a bad disk: {error}");
        assert_one_line(error);
    };
    Some((result.inspect_err(check).ok()?, contents))
}

fn pack(contents: &[u8], compression: Compression) -> Vec<u8> {
    let entry = Entry { name: "snapshot".to_owned(), size: contents.len() as u64, modified: now() };
    let threads = Threads::new(1).unwrap();
    let mut packer = Packer::new(Vec::new(), Options::new(compression), threads, entry).unwrap();
    contents.chunks(3000).for_each(|block| packer.write(block.to_vec()).unwrap());
    packer.finish().unwrap()
}

fn encrypt(file: &[u8]) -> Vec<u8> {
    static RECIPIENTS: LazyLock<Recipients> =
        LazyLock::new(|| Recipients::parse(&[RECIPIENT.to_owned()]).unwrap());
    RECIPIENTS.encrypt(file).unwrap()
}
