//! Whether etcd can be reached, has a quorum, and will give this user a snapshot.

use super::Check;
use crate::etcd::{self, Freshness, PickError, Quota, SnapshotStream};
use crate::settings::Settings;
use crate::sys::{PROGRAM, text};

/// What etcd told, for the other checks.
#[derive(Default)]
pub struct EtcdInfo {
    pub database_size: Option<u64>,
    pub cluster_id: Option<String>,
}

pub async fn examine(settings: &Settings) -> (Vec<Check>, EtcdInfo) {
    let origin =
        settings.discovered().map_or(String::new(), |local| format!(", found in {}", local.source));
    let member = match etcd::pick(&settings.etcd, Freshness::AllowStale).await {
        Ok(member) => member,
        Err(refusal) => return (vec![refused(&refusal, &origin)], EtcdInfo::default()),
    };
    let mut checks = vec![Check::new(
        "etcd",
        format!("version {} answers at {}{origin}", member.version, member.endpoint),
    )];

    // Dropping the stream at once ends it on the server too.
    let size = SnapshotStream::open(&member).await.map(|stream| stream.size());
    checks.push(match &size {
        Ok(size) => {
            Check::new("etcd rights", format!("may take a snapshot, of {}", text::bytes(*size)))
        }
        Err(error) => {
            Check::new("etcd rights", format!("no snapshot: {error:#}")).failed(ROOT_ROLE)
        }
    });
    checks.push(match (&member.freshness, etcd::pick(&settings.etcd, Freshness::Proven).await) {
        (_, Ok(_)) => Check::new("etcd quorum", "a linearizable read works"),
        (Err(cause), _) => Check::new("etcd quorum", cause).failed(bring_back()),
        (Ok(_), Err(refusal)) => {
            Check::new("etcd quorum", refusal.to_string()).failed(bring_back())
        }
    });
    checks.push(match member.alarms().collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => Check::new("etcd alarms", "none"),
        alarms => Check::new("etcd alarms", alarms).failed(
            "for NOSPACE, compact and defragment, or raise the quota; for CORRUPT, replace the member; then `etcdctl alarm disarm`",
        ),
    });
    checks.extend(Quota::of(&member.endpoint, &settings.etcd).await.map(|quota| {
        let check = Check::new("etcd quota", quota.describe());
        if quota.is_nearly_used() { check.warning(Quota::fix()) } else { check }
    }));
    (checks, EtcdInfo { database_size: size.ok(), cluster_id: Some(member.cluster_id()) })
}

const ROOT_ROLE: &str = "set username and password in [etcd] to a user with the root role, or use a certificate in such a user's name";

fn bring_back() -> String {
    format!("bring the other members back; `{PROGRAM} cluster health` shows them")
}

fn refused(refusal: &PickError, origin: &str) -> Check {
    let message = format!("{refusal}{origin}");
    match refusal {
        PickError::Denied(_) => Check::new("etcd rights", message).failed(ROOT_ROLE),
        PickError::OnlyLearners => Check::new("etcd", message)
            .failed(format!("run `{PROGRAM} cluster join --wait`, or add a voter to `endpoints`")),
        _ => Check::new("etcd", message)
            .failed("start etcd, or set endpoints, ca_file, cert_file and key_file in [etcd]"),
    }
}
