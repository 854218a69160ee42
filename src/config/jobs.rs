//! `[jobs.<name>]`

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::tz::TimeZone;

use super::error::suggest;
use super::{Error, Section, changelog, keep};
use crate::archive;
use crate::model::{Compression, JobName, Metadata, Scope, StoreName, check_metadata};
use crate::policy::retention::Keep;
use crate::policy::schedule::Schedule;
use crate::settings::{BackupOptions, Hooks, Job, read_heartbeat_url};
use crate::sys::Secret;

pub const KEYS: [&str; 20] = [
    "schedule",
    "timezone",
    "jitter",
    "timeout",
    "compression",
    "compression_level",
    "keep",
    "remote_keep",
    "stores",
    "metadata",
    "metadata_file",
    "drill_schedule",
    "changelog",
    "scope",
    "before",
    "on_success",
    "on_failure",
    "hook_timeout",
    "heartbeat_url",
    "heartbeat_url_file",
];
const DEFAULT_SCHEDULE: &str = "0 */12 * * *";
const DEFAULT_JITTER: Duration = Duration::from_secs(30);

pub fn read(jobs: &mut Section<'_>, stores: &[StoreName]) -> Result<BTreeMap<JobName, Job>, Error> {
    let mut sections = jobs.named_sections()?;
    if sections.is_empty() {
        let name = JobName::default_job();
        sections.push((name.clone(), jobs.section(&name.to_string())?));
    }
    let mut jobs = BTreeMap::<_, Job>::new();
    for (name, mut section) in sections {
        let job = job(&mut section, stores)?;
        if let Some((first, _)) =
            jobs.iter().find(|(_, other)| other.changelog.and(job.changelog).is_some())
        {
            let problem =
                format!("is set for job {first} too; one log covers all jobs, so set it only once");
            return Err(section.error("changelog", problem));
        }
        jobs.insert(name, job);
    }
    Ok(jobs)
}

fn job(section: &mut Section<'_>, stores: &[StoreName]) -> Result<Job, Error> {
    section.allow(&KEYS)?;
    let defaults = BackupOptions::new(stores.to_vec());
    let schedule = schedule(section)?;
    let keep = keep::read(section, "keep", schedule.zone())?;
    let keep = keep.unwrap_or_else(|| Keep::from_count(keep::DEFAULT_LAST));
    let stores = chosen_stores(section, stores)?.unwrap_or(defaults.stores);
    Ok(Job {
        remote_keep: keep::read(section, "remote_keep", schedule.zone())?.unwrap_or(keep.clone()),
        keep,
        drill_schedule: section
            .with("drill_schedule", |text| {
                Schedule::new(text, schedule.zone().clone(), schedule.jitter())
            })?
            .filter(|drills| !drills.is_manual()),
        schedule,
        changelog: changelog::read(section)?,
        scope: scope(section, &stores)?,
        options: BackupOptions {
            timeout: section.timeout("timeout")?.unwrap_or(defaults.timeout),
            archive: archive(section, defaults.archive)?,
            stores,
            metadata: metadata(section)?,
            metadata_file: section.path("metadata_file")?,
            hooks: hooks(section, defaults.hooks.timeout)?,
        },
    })
}

fn scope(section: &Section<'_>, stores: &[StoreName]) -> Result<Scope, Error> {
    match section.choice("scope", &[("node", Scope::Node), ("cluster", Scope::Cluster)])? {
        Some(Scope::Cluster) if stores.is_empty() => Err(section.error(
            "scope",
            "\"cluster\" needs a store that all nodes share, and this job has none; add a [stores.<name>]",
        )),
        scope => Ok(scope.unwrap_or_default()),
    }
}

fn hooks(section: &Section<'_>, default_timeout: Duration) -> Result<Hooks, Error> {
    let heartbeat_url = section.secret("heartbeat_url")?;
    if let Some(url @ Secret::Inline(_)) = &heartbeat_url {
        read_heartbeat_url(url)
            .map_err(|error| section.error("heartbeat_url", error.to_string()))?;
    }
    Ok(Hooks {
        before: section.program("before")?,
        on_success: section.program("on_success")?,
        on_failure: section.program("on_failure")?,
        timeout: section.timeout("hook_timeout")?.unwrap_or(default_timeout),
        heartbeat_url,
    })
}

fn schedule(section: &Section<'_>) -> Result<Schedule, Error> {
    let chosen = section.with("timezone", Schedule::zone_named)?;
    let zone = chosen.clone().unwrap_or_else(|| TimeZone::try_system().unwrap_or(TimeZone::UTC));
    let jitter = section.duration("jitter")?.unwrap_or(DEFAULT_JITTER);
    let text = section.text("schedule")?;
    let schedule = Schedule::new(text.as_deref().unwrap_or(DEFAULT_SCHEDULE), zone, jitter)
        .map_err(|problem| section.error("schedule", problem))?;
    if chosen.is_some_and(|zone| zone.iana_name() != schedule.zone().iana_name()) {
        return Err(section.error("timezone", "differs from the zone in `schedule`; remove one"));
    }
    Ok(schedule)
}

fn archive(section: &Section<'_>, default: archive::Options) -> Result<archive::Options, Error> {
    let kinds =
        [("zip", Compression::Zip), ("zstd", Compression::Zstd), ("none", Compression::None)];
    let options = section.choice("compression", &kinds)?.map_or(default, archive::Options::new);
    let Some(level) = section.count("compression_level")? else { return Ok(options) };
    options.with_level(level).map_err(|problem| section.error("compression_level", problem))
}

fn chosen_stores(
    section: &Section<'_>,
    configured: &[StoreName],
) -> Result<Option<Vec<StoreName>>, Error> {
    let Some(names) = section.list("stores")? else { return Ok(None) };
    let known: Vec<_> = configured.iter().map(ToString::to_string).collect();
    let mut chosen = BTreeSet::new();
    for name in names {
        match name.parse::<StoreName>() {
            // Every job writes there anyway.
            Ok(store) if store.is_local() => {}
            Ok(store) if configured.contains(&store) => drop(chosen.insert(store)),
            _ => {
                let problem = format!("there is no [stores.{name}]; {}", suggest(&name, &known));
                return Err(section.error("stores", problem));
            }
        }
    }
    Ok(Some(chosen.into_iter().collect()))
}

fn metadata(section: &mut Section<'_>) -> Result<Metadata, Error> {
    let table = section.section("metadata")?;
    let entry = |key: String| Ok((key.clone(), table.text(&key)?.unwrap_or_default()));
    let metadata = table.keys().into_iter().map(entry).collect::<Result<_, Error>>()?;
    check_metadata(&metadata).map_err(|problem| section.error("metadata", problem))?;
    Ok(metadata)
}
