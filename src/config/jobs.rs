//! `[jobs.<name>]`

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::tz::TimeZone;

use super::error::suggest;
use super::{Error, Section};
use crate::archive;
use crate::model::{Compression, JobName, Metadata, StoreName, check_metadata};
use crate::retention::Keep;
use crate::schedule::Schedule;
use crate::settings::{Job, Recipe};

pub const KEYS: [&str; 11] = [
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
];
const DEFAULT_SCHEDULE: &str = "0 */12 * * *";
const DEFAULT_JITTER: Duration = Duration::from_secs(30);
const DEFAULT_KEEP: usize = 5;

pub fn read(jobs: &mut Section<'_>, stores: &[StoreName]) -> Result<BTreeMap<JobName, Job>, Error> {
    let mut sections = jobs.named_sections()?;
    if sections.is_empty() {
        let name = JobName::default_job();
        sections.push((name.clone(), jobs.section(&name.to_string())?));
    }
    sections.into_iter().map(|(name, mut section)| Ok((name, job(&mut section, stores)?))).collect()
}

fn job(section: &mut Section<'_>, stores: &[StoreName]) -> Result<Job, Error> {
    section.allow(&KEYS)?;
    let defaults = Recipe::new(stores.to_vec());
    let keep = section.count("keep")?.unwrap_or(DEFAULT_KEEP);
    Ok(Job {
        schedule: schedule(section)?,
        keep: Keep::from_count(keep),
        remote_keep: Keep::from_count(section.count("remote_keep")?.unwrap_or(keep)),
        recipe: Recipe {
            timeout: section.timeout("timeout")?.unwrap_or(defaults.timeout),
            archive: archive(section, defaults.archive)?,
            stores: chosen_stores(section, stores)?.unwrap_or(defaults.stores),
            metadata: metadata(section)?,
            metadata_file: section.path("metadata_file")?,
        },
    })
}

fn schedule(section: &Section<'_>) -> Result<Schedule, Error> {
    let zone = section.with("timezone", |name| {
        TimeZone::get(name).map_err(|_| format!("{name:?} is not in the time zone database; write it like \"Europe/Berlin\" or \"UTC\""))
    })?;
    let zone = zone.unwrap_or_else(|| TimeZone::try_system().unwrap_or(TimeZone::UTC));
    let jitter = section.duration("jitter")?.unwrap_or(DEFAULT_JITTER);
    let text = section.text("schedule")?;
    Schedule::new(text.as_deref().unwrap_or(DEFAULT_SCHEDULE), zone, jitter)
        .map_err(|problem| section.error("schedule", problem))
}

fn archive(section: &Section<'_>, default: archive::Options) -> Result<archive::Options, Error> {
    let kinds =
        [("zip", Compression::Zip), ("zstd", Compression::Zstd), ("none", Compression::None)];
    let options = section.choice("compression", &kinds)?.map_or(default, archive::Options::new);
    match section.count("compression_level")? {
        Some(level) => {
            options.with_level(level).map_err(|problem| section.error("compression_level", problem))
        }
        None => Ok(options),
    }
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
                return Err(section.error(
                    "stores",
                    format!("there is no [stores.{name}]; {}", suggest(&name, &known)),
                ));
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
