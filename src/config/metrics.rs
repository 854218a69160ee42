//! `[metrics]`

use std::net::SocketAddr;

use super::{Error, Section};
use crate::settings::Metrics;

pub const KEYS: [&str; 2] = ["listen", "textfile"];

pub fn read(section: &Section<'_>) -> Result<Metrics, Error> {
    section.allow(&KEYS)?;
    let textfile = section.path("textfile")?;
    if textfile.as_ref().is_some_and(|path| path.extension().is_none_or(|end| end != "prom")) {
        return Err(section.error("textfile", "must end in .prom, or node_exporter ignores it"));
    }
    Ok(Metrics { listen: section.with("listen", address)?, textfile })
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let address = text.to_lowercase();
    let address = address
        .trim_start_matches("http://")
        .trim_end_matches('/')
        .replace("localhost:", "127.0.0.1:");
    // As Prometheus' own flags read it.
    let address = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address };
    address
        .parse()
        .map_err(|_| format!("{text:?} is not an IP address and port, such as \"127.0.0.1:9379\""))
}
