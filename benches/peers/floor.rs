//! The least that any client can do: read the stream, and drop it.

use etcd_client::{Channel, Client};

/// Large enough that etcd never waits for the reader.
const WINDOW: u32 = 8 << 20;

pub fn drain(endpoint: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let endpoint = tonic::transport::Endpoint::from_shared(endpoint.to_owned()).unwrap();
        let endpoint =
            endpoint.initial_stream_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let channel = Channel::Tonic(endpoint.connect().await.unwrap());
        let client = Client::from_channel(channel, None).await.unwrap();
        let mut stream = client.maintenance_client().snapshot().await.unwrap();
        while stream.message().await.unwrap().is_some() {}
    });
}
