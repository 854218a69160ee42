//! Settings that may be in files of their own, which are read anew for each run.

use std::path::Path;

use anyhow::{Context, ensure};
use http::Uri;
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use crate::model::{Metadata, check_metadata};
use crate::sys::{Secret, text, text_file};

/// Reads and checks `heartbeat_url`. Whoever knows the URL can feign success, so no message shows it.
pub fn read_heartbeat_url(url: &Secret) -> anyhow::Result<Uri> {
    let url = url::Url::parse(url.read()?.expose_secret().trim()).ok();
    let mut url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("must be a URL that starts with https:// or http://")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "must not hold a user name or password; for a monitor that needs one, run curl in on_success"
    );
    url.set_fragment(None);
    url.as_str().parse().context("is not a valid URL")
}

/// Reads the labels in a job's `metadata_file`, and says what it had to leave out.
pub fn read_metadata_file(path: &Path) -> (Metadata, Option<String>) {
    let read = || {
        // serde's message would quote a value, and the file may be the wrong one.
        let values: Map<_, _> = serde_json::from_str(&text_file::read(path)?)
            .ok()
            .context("it is not a JSON object of strings")?;
        let (mut labels, mut left_out) = (Metadata::new(), Vec::new());
        for (key, value) in values {
            match value {
                Value::String(text) => drop(labels.insert(key, text)),
                _ => left_out.push(format!("{key:?}")),
            }
        }
        check_metadata(&labels).map_err(anyhow::Error::msg)?;
        anyhow::Ok((labels, text::brief(&left_out.join(", "))))
    };
    let shown = path.display();
    match read() {
        Ok((labels, left_out)) if left_out.is_empty() => (labels, None),
        Ok((labels, keys)) => {
            let problem = format!(
                "its metadata_file is used without {keys}: put each value in {shown} in quotes"
            );
            (labels, Some(problem))
        }
        Err(error) => {
            let problem = format!("its metadata_file is left out: cannot read {shown}: {error:#}");
            (Metadata::new(), Some(problem))
        }
    }
}
