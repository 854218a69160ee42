//! An index reads back as it is written, and whatever it holds can be recomputed and judged.

use std::path::Path;
use std::sync::LazyLock;

use super::drill_report::{FAILED, PASSED, untimed};
use super::manifest::FIELDS;
use super::pin::ALARM;
use super::support::{assert_one_line, now};
use crate::model::Stage;
use crate::monitor::health::Report;
use crate::repo::IndexState;
use crate::repo::index::{Index, IndexFile};
use crate::settings::Settings;

const CONFIG: &str = "
node_name = 'cp-1'
cluster_name = 'prod'
jobs.hourly = { schedule = '@every 1h', drill_schedule = '@every 1d', timezone = 'UTC' }
stores.offsite = { type = 'dir', path = '/offsite' }
";

static SETTINGS: LazyLock<Settings> =
    LazyLock::new(|| super::config::load(CONFIG.to_owned()).unwrap().settings);

pub fn seeds() -> Vec<Vec<u8>> {
    let record = |store: &str, status: &str| {
        format!(r#"{{{FIELDS},"store":"{store}","status":"{status}","compressed":true}}"#)
    };
    let later = record("local", "successful").replace("4800.", "8400.").replace(":151", ":3");
    let records = [record("local", "successful"), record("offsite", "failed"), later].join(",");
    let (name, problem) =
        (r#""hourly-cp-1-1.zst""#, r#"{"at":"2026-12-25T05:00:00Z","message":"x"}"#);
    let full = format!(
        r#"{{"version":1,"updatedAt":"2026-12-25T05:00:00Z","records":[{records}],
"jobs":{{"hourly":{{"lastSuccess":"2026-12-25T05:00:00Z","lastError":{problem},"failures":1,
"skipped":2,"stageSeconds":{{"upload":0.5}},"stageFailures":{{"upload":1}},
"uploadErrors":{{"offsite":{problem}}},"pruneErrors":{{"local":{problem}}}}}}},
"stores":{{"local":{{"pins":{{{name}:{ALARM}}},"stamps":{{{name}:"1@2 -"}},"damaged":{{{name}:"x"}}}},
"offsite":{{"error":{problem},"withdrawn":[{name}],"held":{{{name}:"x"}},"putOnly":false}}}},
"drills":[{FAILED},{PASSED}]}}"#
    );
    vec![full.into_bytes(), IndexFile::encode(&Index::default()).unwrap()]
}

pub fn check(input: &[u8]) {
    let file = IndexFile::new(Path::new("/nonexistent"));
    let Ok(mut index) = file.parse(input).inspect_err(assert_one_line) else { return };
    let again = file.parse(&IndexFile::encode(&index).unwrap()).unwrap();
    assert_eq!(exact_part(again), exact_part(index.clone()));

    index.recompute(&SETTINGS, now());
    assert!(index.records.is_sorted_by_key(|record| &record.name));
    let report = Report::new(&index, IndexState::Saved, &SETTINGS, now());
    serde_json::to_vec(&report).unwrap();
    for job in index.jobs.values_mut() {
        job.failed("once more");
        job.count_failure(Stage::Upload);
    }
}

fn exact_part(mut index: Index) -> String {
    index.jobs.values_mut().for_each(|job| job.stage_seconds.clear());
    index.drills = index.drills.into_iter().map(untimed).collect();
    format!("{index:?}")
}
