//! Lists a bucket, page by page.
//!
//! `object_store` fails on one odd name, leaves out the storage class, and takes any page without a
//! token for the last one.

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::Deserialize;

use super::client::Client;
use super::page;
use crate::store::{Entries, Fault, Object};

/// The classes of S3, Azure and Alibaba OSS whose objects must be retrieved before they are read.
/// Google's `ARCHIVE` is not one of them.
pub const ARCHIVE_CLASSES: [&str; 5] =
    ["GLACIER", "DEEP_ARCHIVE", "Archive", "ColdArchive", "DeepColdArchive"];
pub const INCOMPLETE: &str = "the listing is incomplete, and does not say where it goes on";

/// The form of a provider's listings. Google and Alibaba use S3's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    S3,
    Azure,
}

/// Where the next page begins.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Cursor {
    Token(String),
    /// Azure's, and that of a server which has only the first version of S3's listing.
    Marker(String),
}

impl Client {
    /// All that starts with `prefix`, up to the next slash. The names are what follows the prefix.
    pub(super) async fn list(&self, prefix: &str) -> Result<Entries, Fault> {
        let (mut all, mut cursors) = (Entries::default(), Vec::new());
        loop {
            let mut query = match (self.dialect, cursors.last()) {
                (Dialect::Azure, _) => vec![("restype", "container"), ("comp", "list")],
                (Dialect::S3, Some(Cursor::Marker(_))) => Vec::new(),
                (Dialect::S3, _) => vec![("list-type", "2")],
            };
            query.push(("delimiter", "/"));
            query.extend((!prefix.is_empty()).then_some(("prefix", prefix)));
            query.extend(cursors.last().map(|cursor| match cursor {
                Cursor::Token(token) => ("continuation-token", token.as_str()),
                Cursor::Marker(marker) => ("marker", marker.as_str()),
            }));
            let xml = self.ask(&query).await.map_err(|failure| self.signed.fault(failure))?;
            let (page, next) = parse(self.dialect, &xml)?;
            add(&mut all, page, prefix);
            match next {
                Some(next) if cursors.contains(&next) => return Err(Fault::other(INCOMPLETE)),
                Some(next) => cursors.push(next),
                None => return Ok(all),
            }
        }
    }
}

fn add(all: &mut Entries, page: Entries, prefix: &str) {
    let file = |file: Object| Some(Object { name: name_below(&file.name, prefix)?, ..file });
    all.files.extend(page.files.into_iter().filter_map(file));
    all.folders
        .extend(page.folders.into_iter().filter_map(|key| Subfolder { key }.name_below(prefix)));
}

fn name_below(key: &str, prefix: &str) -> Option<String> {
    Some(key.strip_prefix(prefix).filter(|name| !name.contains('/'))?.to_owned())
}

/// One page, with whole keys as its names.
fn parse(dialect: Dialect, xml: &str) -> Result<(Entries, Option<Cursor>), Fault> {
    // Any other page would pass for an empty listing.
    if !xml.contains("<ListBucket") && !xml.contains("<EnumerationResults") {
        return Err(Fault::other(
            "the answer is not a listing (check endpoint, and look for a proxy)",
        ));
    }
    match dialect {
        Dialect::S3 => page::parse::<S3Page>(xml)?.into_entries(),
        Dialect::Azure => Ok(page::parse::<AzurePage>(xml)?.into_entries()),
    }
}

pub fn object(name: String, size: u64, modified: Option<Timestamp>, class: &str) -> Object {
    let is_archived = ARCHIVE_CLASSES.contains(&class);
    // Released indexes hold this time in whole milliseconds.
    let modified = modified.and_then(|at| Timestamp::from_millisecond(at.as_millisecond()).ok());
    Object { is_archived, ..Object::new(name, size, modified.unwrap_or_default()) }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct S3Page {
    contents: Vec<S3Object>,
    common_prefixes: Vec<Subfolder>,
    is_truncated: bool,
    next_continuation_token: String,
    next_marker: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Object {
    key: String,
    size: u64,
    last_modified: String,
    #[serde(default)]
    storage_class: String,
}

#[derive(Deserialize)]
pub struct Subfolder {
    #[serde(rename = "Prefix", alias = "Name")]
    key: String,
}

impl Subfolder {
    pub fn name_below(&self, prefix: &str) -> Option<String> {
        name_below(self.key.strip_suffix('/')?, prefix)
    }
}

impl S3Page {
    fn into_entries(self) -> Result<(Entries, Option<Cursor>), Fault> {
        let file = |it: S3Object| {
            object(it.key, it.size, it.last_modified.parse().ok(), &it.storage_class)
        };
        let files: Vec<_> = self.contents.into_iter().map(file).collect();
        let folders: Vec<_> = self.common_prefixes.into_iter().map(|it| it.key).collect();
        let next = if !self.next_continuation_token.is_empty() {
            Some(Cursor::Token(self.next_continuation_token))
        } else if !self.is_truncated {
            None
        } else if !self.next_marker.is_empty() {
            Some(Cursor::Marker(self.next_marker))
        } else {
            let last = files.iter().map(|file| &file.name).chain(&folders).max();
            Some(Cursor::Marker(last.ok_or(Fault::other(INCOMPLETE))?.clone()))
        };
        Ok((Entries { files, folders }, next))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct AzurePage {
    blobs: Blobs,
    next_marker: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blobs {
    blob: Vec<Blob>,
    blob_prefix: Vec<Subfolder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
    properties: BlobProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BlobProperties {
    #[serde(rename = "Content-Length")]
    size: u64,
    #[serde(rename = "Last-Modified")]
    modified: String,
    #[serde(default)]
    access_tier: String,
    /// An account with a hierarchical namespace lists its folders as blobs too.
    #[serde(default)]
    resource_type: String,
}

impl AzurePage {
    fn into_entries(self) -> (Entries, Option<Cursor>) {
        let file = |Blob { name, properties: it }| {
            let modified = DateTimeParser::new().parse_timestamp(&it.modified).ok();
            (it.resource_type != "directory")
                .then(|| object(name, it.size, modified, &it.access_tier))
        };
        let entries = Entries {
            files: self.blobs.blob.into_iter().filter_map(file).collect(),
            folders: self.blobs.blob_prefix.into_iter().map(|it| it.key).collect(),
        };
        (entries, (!self.next_marker.is_empty()).then_some(Cursor::Marker(self.next_marker)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(keys: &[&str], rest: &str) -> Result<(Entries, Option<Cursor>), Fault> {
        let entry = |key: &&str| {
            format!(
                "<Contents><Key>{key}</Key><Size>1</Size><StorageClass>GLACIER</StorageClass>\
                 <LastModified>2030-01-01T00:00:00.000Z</LastModified></Contents>"
            )
        };
        let entries: String = keys.iter().map(entry).collect();
        parse(Dialect::S3, &format!("<ListBucketResult>{entries}{rest}</ListBucketResult>"))
    }

    #[test]
    fn odd_names_are_listed_as_they_are() {
        let mut all = Entries::default();
        let keys = ["f/a&#x1;", "f/..", "f/b ", "f/c&amp;d", "other"];
        let (found, next) =
            page(&keys, "<CommonPrefixes><Prefix>f/x/</Prefix></CommonPrefixes>").unwrap();
        add(&mut all, found, "f/");
        let names: Vec<_> = all.files.iter().map(|file| file.name.as_str()).collect();
        assert_eq!(names, ["a\u{1}", "..", "b ", "c&d"]);
        assert_eq!((all.folders, next, all.files[0].is_archived), (vec!["x".into()], None, true));
    }

    #[test]
    fn a_page_that_is_cut_short_goes_on_from_its_token_or_its_last_key() {
        let next = |keys, rest: &str| {
            page(keys, &format!("<IsTruncated>true</IsTruncated>{rest}")).map(|(_, next)| next)
        };
        let token = "<NextContinuationToken>t</NextContinuationToken>";
        assert_eq!(next(&[], token).unwrap(), Some(Cursor::Token("t".into())));
        assert_eq!(next(&["a", "b"], "").unwrap(), Some(Cursor::Marker("b".into())));
        assert!(next(&[], "").is_err());
        assert!(parse(Dialect::S3, "<ListBucketResult><Contents>").is_err());
    }
}
