//! A real Garage: an S3 server that shares no code with MinIO.

use std::fs;

use tempfile::TempDir;

use super::{Process, free_port, output_of, program, wait_for};

/// Garage takes keys only in this form.
pub const ACCESS_KEY: &str = "GK000000000000000000000001";
pub const SECRET_KEY: &str = "0000000000000000000000000000000000000000000000000000000000000002";

pub struct Garage {
    pub port: u16,
    _process: Process,
    _dir: TempDir,
}

impl Garage {
    /// With the bucket `backups`.
    pub fn start() -> Self {
        let (dir, port, rpc_port) = (tempfile::tempdir().unwrap(), free_port(), free_port());
        let config = format!(
            "metadata_dir = 'meta'\ndata_dir = 'data'\ndb_engine = 'sqlite'\nreplication_factor = 1\n\
             rpc_bind_addr = '127.0.0.1:{rpc_port}'\nrpc_public_addr = '127.0.0.1:{rpc_port}'\n\
             rpc_secret = '{SECRET_KEY}'\n\
             [s3_api]\ns3_region = 'us-east-1'\napi_bind_addr = '127.0.0.1:{port}'\n"
        );
        fs::write(dir.path().join("garage.toml"), config).unwrap();
        let garage = |arguments: &str| {
            let mut command = program("stores", "garage");
            command.current_dir(&dir).args(["-c", "garage.toml"]).args(arguments.split(' '));
            command
        };
        let process = Process::spawn(&mut garage("server"), dir.path().join("garage.log"));
        wait_for("Garage to serve", || {
            garage("status").output().ok().filter(|ran| ran.status.success())
        });
        let node = String::from_utf8(output_of(&mut garage("node id -q"))).unwrap();
        for step in [
            &format!("layout assign -z lab -c 1G {}", &node[..16]),
            "layout apply --version 1",
            &format!("key import --yes {ACCESS_KEY} {SECRET_KEY}"),
            "bucket create backups",
            &format!("bucket allow --read --write backups --key {ACCESS_KEY}"),
        ] {
            output_of(&mut garage(step));
        }
        Self { port, _process: process, _dir: dir }
    }
}
