//! S3's `ListObjectVersions`.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Deserialize;

use crate::store::cloud::client::Client;
use crate::store::cloud::listing::{INCOMPLETE, Subfolder, object};
use crate::store::cloud::page;
use crate::store::versions::{Depth, FileHistory, Version, Visitor};
use crate::store::{Fault, FaultKind};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Page {
    version: Vec<Entry>,
    delete_marker: Vec<Entry>,
    common_prefixes: Vec<Subfolder>,
    is_truncated: bool,
    next_key_marker: String,
    next_version_id_marker: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: String,
    version_id: String,
    is_latest: bool,
    last_modified: Timestamp,
    #[serde(default)]
    size: u64,
    #[serde(default, rename = "ETag")]
    etag: String,
    #[serde(default)]
    storage_class: String,
}

impl Client {
    /// Shows `visit` each key that starts with `prefix`, and returns the subfolders.
    pub(in crate::store::cloud) async fn histories(
        &self,
        prefix: &str,
        depth: Depth,
        visit: &mut Visitor<'_>,
    ) -> Result<Vec<String>, Fault> {
        let (mut after, mut folders) = (<(String, String)>::default(), Vec::new());
        // A key's versions may go on in the next page.
        let mut open = FileHistory::default();
        loop {
            let mut page = self.page_of_versions(prefix, depth, &after).await?;
            folders.extend(page.common_prefixes.iter().filter_map(|it| it.name_below(prefix)));
            page.take_histories(prefix, &mut open, visit);
            let next = (page.next_key_marker, page.next_version_id_marker);
            if !page.is_truncated {
                break;
            } else if next.0.is_empty() || next == after {
                return Err(Fault::other(INCOMPLETE));
            }
            after = next;
        }
        if !open.changes.is_empty() {
            visit(open);
        }
        folders.dedup();
        Ok(folders)
    }

    async fn page_of_versions(
        &self,
        prefix: &str,
        depth: Depth,
        (key, version): &(String, String),
    ) -> Result<Page, Fault> {
        let delimiter = if depth == Depth::Folder { "/" } else { "" };
        let options = [
            ("prefix", prefix),
            ("delimiter", delimiter),
            ("key-marker", key),
            ("version-id-marker", version),
        ];
        let given = options.into_iter().filter(|(_, value)| !value.is_empty());
        let query: Vec<_> = std::iter::once(("versions", "")).chain(given).collect();
        match self.ask(&query).await.map_err(|failure| self.signed.fault(failure)) {
            Ok(xml) if xml.contains("<ListVersionsResult") => page::parse(&xml),
            Ok(_) => Err(Fault::other("this server does not list old versions")),
            Err(fault) if fault.kind == FaultKind::Denied => {
                let rights = "s3:ListBucketVersions and s3:GetObjectVersion";
                Err(Fault { detail: format!("{fault}; old versions need {rights}"), ..fault })
            }
            Err(fault) => Err(fault),
        }
    }
}

impl Page {
    /// Adds its entries to `open`, and hands that on whenever another key begins.
    fn take_histories(&mut self, prefix: &str, open: &mut FileHistory, visit: &mut Visitor<'_>) {
        let deletions = self.delete_marker.drain(..).map(|entry| (entry, true));
        let mut all: Vec<_> =
            deletions.chain(self.version.drain(..).map(|it| (it, false))).collect();
        // AWS gives whole seconds. Within one, the stable sort keeps the order of the page.
        all.sort_by_cached_key(|(it, _)| {
            (it.key.clone(), !it.is_latest, Reverse(it.last_modified))
        });
        for (entry, is_deletion) in all {
            let Some(name) = entry.key.strip_prefix(prefix).map(str::to_owned) else { continue };
            if name != open.name {
                let done = std::mem::replace(open, FileHistory { name, changes: Vec::new() });
                if !done.changes.is_empty() {
                    visit(done);
                }
            }
            let at = entry.last_modified;
            let object = object(open.name.clone(), entry.size, Some(at), &entry.storage_class);
            let version = Version { id: entry.version_id, etag: entry.etag, object };
            open.changes.push((at, (!is_deletion).then_some(version)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(tag: &str, key: &str, second: i64, is_latest: bool) -> String {
        let at = Timestamp::from_second(second).unwrap();
        format!(
            "<{tag}><Key>f/{key}</Key><VersionId>{second}</VersionId><IsLatest>{is_latest}</IsLatest>\
             <LastModified>{at}</LastModified></{tag}>"
        )
    }

    #[test]
    fn a_files_history_is_whole_across_pages_and_gives_its_state_at_any_time() {
        let pages = [
            [
                entry("Version", "a", 5, true),
                entry("DeleteMarker", "a", 5, false),
                entry("DeleteMarker", "b", 30, true),
            ],
            [
                entry("Version", "b", 20, false),
                entry("Version", "b", 10, false),
                entry("DeleteMarker", "c", 1, true),
            ],
        ];
        let (mut open, mut seen) = (FileHistory::default(), Vec::new());
        for entries in pages {
            let mut page: Page = page::parse(&format!("<L>{}</L>", entries.concat())).unwrap();
            page.take_histories("f/", &mut open, &mut |history| seen.push(history));
        }
        let [a, b] = &seen[..] else { panic!("{seen:?}") };
        let id_at = |second| b.at(Timestamp::from_second(second).unwrap()).map(|it| it.id.as_str());
        assert_eq!([9, 10, 29, 30].map(id_at), [None, Some("10"), Some("20"), None]);
        assert!(a.current().is_some() && b.deleted_at().is_some() && open.deleted_at().is_none());
    }
}
