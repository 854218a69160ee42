//! Generates the gRPC code of `etcd-client` with `protox`, a protobuf compiler written in Rust.
//!
//! The build script of `etcd-client` calls `tonic-prost-build`, which needs `protoc`. The root
//! manifest patches that crate with this one, which has only the calls that the script makes.

use std::error::Error;

use tonic_build::{CodeGenBuilder, manual};

pub fn configure() -> Builder {
    Builder
}

pub struct Builder;

impl Builder {
    #[must_use]
    pub fn build_server(self, is_wanted: bool) -> Self {
        assert!(!is_wanted, "only clients are generated; turn the feature build-server off");
        self
    }

    /// Writes a file to `OUT_DIR` for each protobuf package.
    pub fn compile_protos(self, files: &[&str], includes: &[&str]) -> Result<(), Box<dyn Error>> {
        let descriptors = protox::compile(files, includes)?;
        let mut config = prost_build::Config::new();
        Ok(config.service_generator(Box::new(Clients)).compile_fds(descriptors)?)
    }
}

/// Adds a client for each service to the messages that `prost-build` generates.
struct Clients;

impl prost_build::ServiceGenerator for Clients {
    fn generate(&mut self, service: prost_build::Service, code: &mut String) {
        let methods = service.methods.iter().map(method).collect();
        let client = CodeGenBuilder::new().generate_client(&Service { service, methods }, "");
        code.push_str(&client.to_string());
    }
}

/// Unlike [`manual::Service`], this can be `Kv` in Rust and `KV` in the path of a call.
struct Service {
    service: prost_build::Service,
    methods: Vec<manual::Method>,
}

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = manual::Method;

    fn name(&self) -> &str {
        &self.service.name
    }

    fn package(&self) -> &str {
        &self.service.package
    }

    fn identifier(&self) -> &str {
        &self.service.proto_name
    }

    fn methods(&self) -> &[manual::Method] {
        &self.methods
    }

    fn comment(&self) -> &[String] {
        &[]
    }
}

fn method(rpc: &prost_build::Method) -> manual::Method {
    let mut method = manual::Method::builder()
        .name(&rpc.name)
        .route_name(&rpc.proto_name)
        .input_type(format!("super::{}", rpc.input_type))
        .output_type(format!("super::{}", rpc.output_type))
        .codec_path("tonic_prost::ProstCodec");
    if rpc.client_streaming {
        method = method.client_streaming();
    }
    if rpc.server_streaming {
        method = method.server_streaming();
    }
    method.build()
}
