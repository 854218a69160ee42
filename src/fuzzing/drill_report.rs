//! A drill's report reads back as it is written, and is shown in one line.

use super::support::{assert_one_line, texts};
use crate::model::{DrillDetails, DrillReport};

pub(super) const PASSED: &str = r#"{"version":1,"result":"passed","startedAt":"2026-12-25T06:00:00.25Z",
"drilledOn":"cp-1","level":"booted","snapshot":"hourly-cp-1-1798174800.zip","store":"offsite",
"location":"s3://b/k","job":"hourly","nodeName":"cp-1","scope":"node","clusterName":"prod",
"downloadSeconds":0.5,"restoreSeconds":1.25,"bootSeconds":2,"revision":204,"keys":151,"hashKv":7,
"users":1,"etcdBinary":"/usr/bin/etcd","etcdVersion":"3.6.6"}"#;
pub(super) const FAILED: &str = r#"{"version":1,"result":"failed","startedAt":"2026-12-26T06:00:00Z",
"drilledOn":"cp-2","damaged":true,"message":"cut\nshort","scope":"cluster","store":"local"}"#;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[PASSED, FAILED, "1798178400250-cp-1.json"])
}

pub fn check(input: &[u8]) {
    DrillReport::parse_name(&String::from_utf8_lossy(input));
    let Ok(report) = DrillReport::from_json(input) else { return };
    assert_one_line(&report);
    let key = report.key();
    let (folder, file_name) = key.split_once('/').unwrap();
    assert!(folder == DrillReport::FOLDER && !file_name.contains('/'));

    let json = report.to_json();
    if json.len() <= DrillReport::MAX_SIZE {
        assert_eq!(DrillReport::from_json(&json).ok().map(untimed), Some(untimed(report)));
    }
}

/// JSON's fractions may come back wrong in their last bit.
pub(super) fn untimed(mut report: DrillReport) -> DrillReport {
    report.details = DrillDetails {
        download_seconds: None,
        restore_seconds: None,
        boot_seconds: None,
        ..report.details
    };
    report
}
