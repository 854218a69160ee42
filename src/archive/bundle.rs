//! A few small files and folders as one tar, in memory.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use crate::sys::durable::IoContext;
use crate::sys::text;

/// A control plane's certificates and settings take well under a hundredth of this.
const MAX_SIZE: u64 = 16 << 20;

/// A tar of the included files, and the reasons why any were left out.
pub struct Bundle {
    pub tar: Vec<u8>,
    /// The error of each file that was left out.
    pub left_out: Vec<String>,
}

/// Packs `paths` into a tar, each entry under its absolute path without the first slash.
pub fn bundle(paths: &[PathBuf]) -> io::Result<Bundle> {
    let (mut tar, mut left_out) = (tar::Builder::new(Vec::new()), Vec::new());
    let mut pending: Vec<_> = paths.iter().rev().cloned().collect();
    while let Some(path) = pending.pop() {
        match add(&mut tar, &path, paths.contains(&path)).cannot("include", &path) {
            Ok(inside) => pending.extend(inside.into_iter().rev()),
            Err(error) => left_out.push(text::one_line(&error.to_string())),
        }
    }
    Ok(Bundle { tar: tar.into_inner()?, left_out })
}

/// Returns what a folder holds. A link is followed to a file, but to a folder only if it `is_named`.
fn add(tar: &mut tar::Builder<Vec<u8>>, path: &Path, is_named: bool) -> io::Result<Vec<PathBuf>> {
    let name = path.strip_prefix("/").map_err(io::Error::other)?;
    let room = MAX_SIZE.saturating_sub(tar.get_ref().len() as u64);
    let too_much =
        || io::Error::other(format!("`include` is limited to {} in total", text::bytes(MAX_SIZE)));
    let metadata = path.metadata()?;
    if metadata.len() > room || room == 0 {
        return Err(too_much());
    }
    if metadata.is_file() {
        // Read first, since its size may change.
        let mut contents = Vec::new();
        File::open(path)?.take(room + 1).read_to_end(&mut contents)?;
        if contents.len() as u64 > room {
            return Err(too_much());
        }
        tar.append_data(&mut header(&metadata, contents.len()), name, &contents[..])?;
    } else if !metadata.is_dir() {
        return Err(io::Error::other("it is neither a file nor a folder"));
    } else if path.is_symlink() && !is_named {
        tar.append_link(&mut header(&path.symlink_metadata()?, 0), name, fs::read_link(path)?)?;
    } else {
        let mut inside =
            fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        inside.sort();
        tar.append_data(&mut header(&metadata, 0), name, io::empty())?;
        return Ok(inside);
    }
    Ok(Vec::new())
}

/// A regular file in a bundle.
pub struct BundledFile {
    /// It is absolute.
    pub path: PathBuf,
    pub mode: u32,
    pub contents: Vec<u8>,
}

pub fn bundled_files(tar: &[u8]) -> io::Result<Vec<BundledFile>> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let (path, mut contents) = (absolute(&entry.path()?)?, Vec::new());
            entry.read_to_end(&mut contents)?;
            files.push(BundledFile { path, mode: entry.header().mode()?, contents });
        }
    }
    Ok(files)
}

/// A bundle without the entries that are `unwanted`, and their paths.
pub fn bundle_without(
    tar: &[u8],
    unwanted: impl Fn(&Path) -> bool,
) -> io::Result<(Vec<u8>, Vec<PathBuf>)> {
    let (mut new, mut removed) = (tar::Builder::new(Vec::new()), Vec::new());
    for entry in tar::Archive::new(tar).entries()? {
        let entry = entry?;
        let (name, mut header) = (entry.path()?.into_owned(), entry.header().clone());
        if unwanted(&absolute(&name)?) {
            removed.push(absolute(&name)?);
        } else if let Some(target) = entry.link_name()? {
            new.append_link(&mut header, name, target)?;
        } else {
            new.append_data(&mut header, name, entry)?;
        }
    }
    Ok((new.into_inner()?, removed))
}

fn absolute(name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("an included file has `..` in its name"));
    }
    Ok(Path::new("/").join(name))
}

fn header(metadata: &Metadata, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_metadata(metadata);
    header.set_size(size as u64);
    header
}
