//! Whatever the files that start etcd hold, the addresses that come of them can be used again.

use std::path::Path;

use super::support::{assert_one_line, texts};
use crate::etcd::{Endpoint, Security};
use crate::node::discovery::unit::Unit;
use crate::node::flags::Flags;
use crate::sys::text_file;

const POD: &str = "
apiVersion: v1
metadata: { name: &name etcd, labels: &labels { tier: control-plane }, more: [*labels, *labels] }
spec:
  containers:
  - name: *name
    command:
    - etcd
    - --listen-client-urls=https://10.0.0.1:2379,https://127.0.0.1:2379
    - --initial-advertise-peer-urls=https://10.0.0.1:2380
    args: [--name, 'cp-1', --cert-file, /a.crt, --key-file, /a.key, --trusted-ca-file=/ca.crt]
";
const YAML: &str = "---
name: 7
data-dir: >-
  /var/lib/etcd
listen-client-urls: \"http://[::]:2379\"
client-transport-security:
  cert-file: !!str /a.crt
";
const ENVIRONMENT: &str = "#ETCD_NAME=x
export ETCD_LISTEN_CLIENT_URLS=\"https://0.0.0.0:2379\"\r
ETCD_ADVERTISE_CLIENT_URLS='unix://etcd.sock:0'
ETCDCTL_CACERT=/ca.crt
DAEMON_ARGS=\"--name a --initial-advertise-peer-urls=http://[::1]:2380 --debug\"
";

const UNIT: &str = "[Service]
Environment=A=%H \"B=--debug -x\"
EnvironmentFile=-/etc/default/%p
ExecStart=/usr/bin/etcd --name=${A} \\
  $B
";

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[POD, YAML, ENVIRONMENT, UNIT])
}

pub fn check(input: &[u8]) {
    let Ok(text) = text_file::decode(input) else { return };
    let mut unit = Unit::default();
    unit.apply(&text, "cp-1.example");
    assert!(unit.arguments().iter().all(|word| !word.contains('\n')));
    for parse in [Flags::from_pod, Flags::from_yaml, Flags::from_environment_or_yaml] {
        let Ok(flags) = parse(&text).inspect_err(assert_one_line) else { continue };
        let etcd = flags.into_local_etcd("");
        let again = Endpoint::parse(&etcd.endpoints[0].to_string(), Security::Tls, Path::new("/"));
        assert_eq!(again.as_ref(), Ok(&etcd.endpoints[0]));
        for url in etcd.peer_urls {
            assert_eq!(url.to_string().parse(), Ok(url));
        }
    }
}
