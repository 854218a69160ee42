//! Azurite, Microsoft's emulator of Azure Blob Storage.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::subject::Rclone;
use super::{Process, SERVERS, free_port, program, wait_until};

pub const ACCOUNT_KEY: &str = "hunter2hunter2hunter2hunter2hunt";

pub struct Azurite {
    pub port: u16,
    _process: Process,
    _dir: TempDir,
}

/// A `[stores.<name>]` table without its credentials.
pub fn store(name: &str, server: &str) -> String {
    format!(
        "[stores.{name}]\ntype = 'azure'\naccount = 'lab'\ncontainer = 'backups'\nendpoint = '{server}/lab'\n"
    )
}

impl Azurite {
    /// With the account `lab` and its container `backups`.
    pub fn start() -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut command = program("stores", "node");
        command
            .arg(SERVERS.join("stores/node_modules/.bin/azurite-blob"))
            .args(["--disableTelemetry", "--skipApiVersionCheck", "--silent"])
            .args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string()])
            .current_dir(&dir)
            .env("AZURITE_ACCOUNTS", format!("lab:{ACCOUNT_KEY}"));
        let process = Process::spawn(&mut command, dir.path().join("azurite.log"));
        wait_until("Azurite to serve", || process.log().contains("successfully listens"));
        let azurite = Self { port, _process: process, _dir: dir };
        azurite.view().run(&["mkdir", "lab:backups"], b"");
        azurite
    }

    pub fn view(&self) -> Rclone {
        let endpoint = format!("http://127.0.0.1:{}/lab", self.port);
        Rclone::new(&[
            ("TYPE", "azureblob"),
            ("ACCOUNT", "lab"),
            ("KEY", ACCOUNT_KEY),
            ("ENDPOINT", &endpoint),
        ])
    }
}

/// A shared access signature for the container, with these permissions.
pub fn sas_token(permissions: &str) -> String {
    let (expiry, version) = ("2100-01-01T00:00:00Z", "2018-11-09");
    let signed =
        format!("{permissions}\n\n{expiry}\n/blob/lab/backups\n\n\n\n{version}\nc\n\n\n\n\n\n");
    let mut key = BASE64_STANDARD.decode(ACCOUNT_KEY).unwrap();
    key.resize(64, 0);
    let padded =
        |pad: u8| Sha256::new_with_prefix(key.iter().map(|byte| byte ^ pad).collect::<Vec<_>>());
    let hmac = padded(0x5c).chain_update(padded(0x36).chain_update(signed).finalize()).finalize();
    url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("sv", version), ("sr", "c"), ("sp", permissions), ("se", expiry)])
        .append_pair("sig", &BASE64_STANDARD.encode(hmac))
        .finish()
}
