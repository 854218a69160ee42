//! `check-config`

mod stores;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tracing::warn;

use self::stores::remote;
use super::exit::Exit;
use super::session::Session;
use crate::etcd;
use crate::policy::retention::Keep;
use crate::settings::{Encryption, Job, Settings};
use crate::sys::program::Program;
use crate::sys::{Secret, text};

const RUNS_SHOWN: usize = 5;

pub fn run(session: &Session) -> anyhow::Result<Exit> {
    let config = session.config()?;
    config.check_files()?;
    let now = Timestamp::now();
    let warnings = config.warnings(now);
    let settings = effective(&config.settings, now);

    let mut report = settings.clone();
    report.insert("warnings".to_owned(), json!(warnings));
    session.output.print(&report, || {
        let verdict = if config.path().exists() {
            "is valid"
        } else {
            "does not exist, so the defaults apply"
        };
        format!(
            "# {} {verdict}. The effective settings:\n{}",
            config.path().display(),
            render(&settings, "")
        )
    })?;
    for warning in warnings {
        warn!("{warning}");
    }
    Ok(Exit::Done)
}

/// A table under the configuration's own key names, without the keys that are not set.
fn table(entries: impl IntoIterator<Item = (impl ToString, Value)>) -> Map<String, Value> {
    entries
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.to_string(), value))
        .collect()
}

fn path(path: Option<&std::path::PathBuf>) -> Value {
    json!(path.map(|path| path.to_string_lossy()))
}

fn secret(key: &str, secret: Option<&Secret>) -> Map<String, Value> {
    table(secret.map(|secret| match secret {
        Secret::Inline(_) => (key.to_owned(), json!("<hidden>")),
        Secret::File(file) => (format!("{key}_file"), path(Some(file))),
    }))
}

fn effective(settings: &Settings, now: Timestamp) -> Map<String, Value> {
    table([
        ("node_name", json!(settings.node_name)),
        ("cluster_name", json!(settings.cluster_name)),
        ("state_dir", path(Some(&settings.state_dir))),
        ("snapshot_dir", path(Some(&settings.snapshot_dir))),
        ("scratch_dir", path(Some(&settings.scratch_dir))),
        ("min_free_space", json!(settings.min_free_space.to_string())),
        ("compression_threads", json!(settings.compression_threads)),
        ("etcd_binary", path(settings.etcd_binary.as_ref())),
        ("encryption", json!(settings.encryption.as_ref().map(encryption))),
        ("discovered_from", json!(settings.discovered().map(|local| &local.source))),
        ("etcd", etcd(&settings.etcd).into()),
        (
            "metrics",
            table([
                ("listen", json!(settings.metrics.listen)),
                ("textfile", path(settings.metrics.textfile.as_ref())),
            ])
            .into(),
        ),
        (
            "jobs",
            table(settings.jobs.iter().map(|(name, each)| (name, job(each, now).into()))).into(),
        ),
        (
            "stores",
            table(settings.stores.iter().map(|(name, each)| (name, remote(each).into()))).into(),
        ),
    ])
}

fn encryption(encryption: &Encryption) -> Map<String, Value> {
    let paths = |paths: &[std::path::PathBuf]| paths.iter().map(|each| path(Some(each))).collect();
    table([
        ("recipients", json!(encryption.recipients.texts())),
        ("identity_file", paths(&encryption.identity_files)),
        ("include", paths(&encryption.include)),
        ("include_control_plane", json!(encryption.include_control_plane)),
    ])
}

fn etcd(etcd: &etcd::Options) -> Map<String, Value> {
    let mut keys = table([
        ("endpoints", etcd.endpoints.iter().map(ToString::to_string).collect()),
        ("ca_file", path(etcd.ca_file.as_ref())),
        ("server_name", json!(etcd.server_name.as_ref().map(|name| name.to_str()))),
        ("cert_file", path(etcd.identity.as_ref().map(|identity| &identity.cert_file))),
        ("key_file", path(etcd.identity.as_ref().map(|identity| &identity.key_file))),
        ("min_available", json!(etcd.min_available)),
        ("username", json!(etcd.login.as_ref().map(|login| &login.username))),
    ]);
    keys.extend(secret("password", etcd.login.as_ref().map(|login| &login.password)));
    keys
}

fn job(job: &Job, now: Timestamp) -> Map<String, Value> {
    let Job { schedule, drill_schedule, changelog, scope, options, keep, remote_keep } = job;
    let policy =
        |keep: &Keep| keep.table().map_or(json!(keep.count()), |rules| table(rules).into());
    let hooks = &options.hooks;
    // A hook's arguments may hold a secret.
    let hook = |program: &Option<Program>| {
        json!(program.as_ref().map(|program| program.map_arguments(|_| "<hidden>".to_owned())))
    };
    let local =
        |slot: Timestamp| slot.display_with_offset(schedule.zone().to_offset(slot)).to_string();
    let mut keys = table([
        ("schedule", json!(schedule.to_string())),
        ("timezone", json!(schedule.zone().iana_name().unwrap_or("the system's"))),
        ("jitter", json!(text::duration(schedule.jitter()))),
        ("next_runs", schedule.slots_after(now).take(RUNS_SHOWN).map(local).collect()),
        ("timeout", json!(text::duration(options.timeout))),
        ("compression", json!(options.archive.compression())),
        ("compression_level", json!(options.archive.level())),
        ("keep", policy(keep)),
        ("remote_keep", policy(remote_keep)),
        ("scope", json!(scope)),
        ("drill_schedule", json!(drill_schedule.as_ref().map(ToString::to_string))),
        (
            "changelog",
            json!(changelog.map(|log| json!({
                "flush": text::duration(log.flush), "upload": text::duration(log.upload),
                "merge": text::duration(log.merge),
                "window": text::duration(log.window), "max_backlog": log.max_backlog,
            }))),
        ),
        ("stores", json!(options.stores)),
        ("metadata_file", path(options.metadata_file.as_ref())),
        ("metadata", json!(Some(&options.metadata).filter(|metadata| !metadata.is_empty()))),
        ("before", hook(&hooks.before)),
        ("on_success", hook(&hooks.on_success)),
        ("on_failure", hook(&hooks.on_failure)),
        ("hook_timeout", json!(text::duration(hooks.timeout))),
    ]);
    keys.extend(secret("heartbeat_url", hooks.heartbeat_url.as_ref()));
    keys
}

/// In the manner of TOML, with the next runs as comments.
fn render(keys: &Map<String, Value>, name: &str) -> String {
    let (mut lines, mut sections) = (Vec::new(), Vec::new());
    for (key, value) in keys {
        let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        let written = if is_bare { key.clone() } else { json!(key).to_string() };
        match value {
            Value::Object(inner) => {
                sections.push(render(inner, format!("{name}.{written}").trim_start_matches('.')));
            }
            Value::Array(runs) if key == "next_runs" => {
                lines.extend(
                    runs.iter().filter_map(Value::as_str).map(|run| format!("# next run: {run}\n")),
                );
            }
            Value::String(source) if key == "discovered_from" && name.is_empty() => {
                lines.push(format!("# [etcd] was discovered from {source}\n"));
            }
            _ => lines.push(format!("{written} = {value}\n")),
        }
    }
    let header =
        if name.is_empty() || lines.is_empty() { String::new() } else { format!("\n[{name}]\n") };
    [header, lines.concat(), sections.concat()].concat()
}
