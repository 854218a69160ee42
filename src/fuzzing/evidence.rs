//! A file of the evidence record reads back as it is written, and can be summed up.

use jiff::Timestamp;

use super::support::texts;
use crate::evidence::{Excerpt, File, FileName};
use crate::monitor::report::Report;

const FILE: &str = r#"{"version":1,"clusterName":"prod","entries":[
{"at":"2026-12-25T06:00:02Z","node":"a","event":"saved","snapshot":"j-a-1798178400.zip","store":"s",
"takenAt":"2026-12-25T06:00:00Z","revision":9,"clusterId":"ab","suspect":false,"onDemand":false,
"offNode":true,"allowedMs":161000},
{"at":"2026-12-25T07:00:00Z","node":"a","event":"logged","store":"s","from":"2026-12-25T06:00:10Z",
"base":{"clusterId":"ab","revision":9,"began":"2026-12-25T05:59:59Z"},"until":"2026-12-25T07:00:00Z",
"reached":"2026-12-25T06:59:59Z","worstMs":11000,"meanMs":6000,"allowedMs":161000},
{"at":"2026-12-25T08:00:00Z","node":"a","user":{"name":"root","login":"b"},"event":"deleted",
"snapshot":"j-a-1798178400.zip","store":"s"}]}"#;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[FILE, "1798178400-1798200000-00112233aabbccdd-7.json"])
}

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(text.parse::<FileName>().iter().all(|name| name.to_string() == text));
    let Ok(file) = File::from_json(input) else { return };
    assert_eq!(File::from_json(&file.to_json()).ok().as_ref(), Some(&file));

    let excerpt = Excerpt { entries: file.entries.into_iter().collect(), ..Excerpt::default() };
    let always = Timestamp::MIN..=Timestamp::MAX;
    let report = Report::new(&excerpt, always.clone(), always);
    assert!(report.gaps.windows(2).all(|pair| pair[0].until < pair[1].from));
}
