//! Whether the snapshot folder's disk will hold what retention keeps, and whose disk it is.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Check;
use crate::model::{Compression, StoreName};
use crate::policy::retention::Keep;
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::space::{Disk, Reserve};
use crate::sys::{text, text_file, yaml};

const KUBELET_DIR: &str = "/var/lib/kubelet";
/// With their defaults. Images usually lie on the same disk, so the larger one decides.
const KUBELET_THRESHOLDS: [(&str, Reserve); 2] =
    [("nodefs.available", Reserve::Percent(10)), ("imagefs.available", Reserve::Percent(15))];
/// Until a job has a snapshot to go by. Kubernetes' data usually does twice as well.
const ASSUMED_RATIO: u64 = 3;
const MAKE_ROOM: &str = "free some space, lower `keep`, or move snapshot_dir to another disk";

pub fn examine(settings: &Settings, index: &Index, database_size: Option<u64>) -> Vec<Check> {
    let folder =
        settings.snapshot_dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
    let disk = match File::open(folder).and_then(|folder| Disk::of(&folder)) {
        Ok(disk) => disk,
        Err(error) => return vec![unreadable(folder, &error)],
    };
    let SpaceNeeded { next, growth } = SpaceNeeded::of(settings, index, database_size.unwrap_or(0));
    let left = disk.free.saturating_sub(growth);
    let reserve = settings.min_free_space.on(disk);
    let space = Check::new(
        "free space",
        format!(
            "{} is free; retention will need about {} more, and min_free_space keeps {}",
            text::bytes(disk.free),
            text::bytes(growth),
            text::bytes(reserve)
        ),
    );
    let mut checks = vec![match () {
        () if disk.free < reserve.saturating_add(next) => space.failed(MAKE_ROOM),
        () if disk.free < reserve.saturating_add(growth) => space.warning(MAKE_ROOM),
        () => space,
    }];

    let scheduled = settings.jobs.iter().filter(|(_, job)| !job.schedule.is_manual());
    for (name, _) in scheduled.filter(|(_, job)| job.keep == Keep::All) {
        checks.push(
            Check::new(
                "free space",
                format!("job {name} keeps every snapshot, so the disk will fill"),
            )
            .warning("set `keep`, or prune by other means"),
        );
    }
    if is_same_disk(folder, Path::new(KUBELET_DIR)) {
        let threshold = eviction_threshold(disk);
        let check = Check::new(
            "kubelet",
            format!(
                "evicts pods below {} on this disk, and about {} will be left",
                text::bytes(threshold),
                text::bytes(left)
            ),
        );
        checks.push(if left < threshold {
            check.warning(format!("{MAKE_ROOM}; and set min_free_space above that"))
        } else {
            check
        });
    }
    checks.push(match settings.local_etcd.data_dir.as_ref().filter(|data| data.exists()) {
        Some(data) if is_same_disk(folder, data) => Check::new("etcd's disk", format!("{} shares it with {}", settings.snapshot_dir.display(), data.display()))
            .warning("move snapshot_dir to another disk, or at least configure a store: if this disk fails, etcd and its backups are both lost"),
        Some(data) => Check::new("etcd's disk", format!("{} is on another", data.display())),
        None => Check::new("etcd's disk", "not compared, since no local etcd's data directory was found"),
    });
    checks
}

fn unreadable(folder: &Path, error: &io::Error) -> Check {
    Check::new("free space", format!("cannot read {}: {error}", folder.display()))
        .failed("run this as root")
}

fn is_same_disk(a: &Path, b: &Path) -> bool {
    a.metadata().is_ok_and(|a| b.metadata().is_ok_and(|b| a.dev() == b.dev()))
}

fn eviction_threshold(disk: Disk) -> u64 {
    let file = text_file::read(&Path::new(KUBELET_DIR).join("config.yaml")).unwrap_or_default();
    let config = yaml::parse(&file).ok();
    let threshold = |(signal, default): (&str, Reserve)| {
        let configured = || {
            let text = config.as_ref()?["evictionHard"][signal].as_str()?;
            // A fraction of a percent is rounded up.
            match text.strip_suffix('%').and_then(|percent| percent.split_once('.')) {
                Some((whole, _)) => whole
                    .parse::<u8>()
                    .ok()
                    .map(|whole| Reserve::Percent(whole.saturating_add(1).min(100))),
                None => text.parse().ok(),
            }
        };
        configured().unwrap_or(default).on(disk)
    };
    KUBELET_THRESHOLDS.into_iter().map(threshold).max().unwrap_or(0)
}

struct SpaceNeeded {
    /// The largest single snapshot, which must fit before anything is pruned.
    next: u64,
    /// Until every job has its `keep`, with one more being written.
    growth: u64,
}

impl SpaceNeeded {
    fn of(settings: &Settings, index: &Index, database_size: u64) -> Self {
        let (mut next, mut missing) = (0, 0u64);
        for (name, job) in &settings.jobs {
            let local = StoreName::local();
            let sizes: Vec<_> = index
                .series(settings, name, &local)
                .filter_map(|record| record.info.size)
                .collect();
            let ratio = if job.options.archive.compression() == Compression::None {
                1
            } else {
                ASSUMED_RATIO
            };
            let each = sizes.last().copied().unwrap_or(database_size / ratio);
            next = each.max(next);
            missing = missing.saturating_add(each.saturating_mul(
                job.files_kept(jiff::Timestamp::now()).saturating_sub(sizes.len()) as u64,
            ));
        }
        Self { next, growth: missing.saturating_add(next) }
    }
}
