//! `cluster health` and `cluster members`

use std::time::Duration;

use serde::Serialize;
use serde_with::skip_serializing_none;
use tracing::warn;

use crate::cli::exit::Exit;
use crate::cli::output::{cell, table};
use crate::cli::session::Session;
use crate::cluster;
use crate::etcd::{self, Admin, Health, MemberInfo, MemberList};
use crate::model::PeerUrl;
use crate::sys::text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Health,
    Members,
}

#[derive(Serialize)]
struct Report<'a> {
    healthy: bool,
    quorum: bool,
    members: Vec<Member<'a>>,
    /// All of them, also those of members that are gone.
    alarms: Vec<&'a str>,
    /// What shows that this is not the cluster that was backed up.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member<'a> {
    name: &'a str,
    id: String,
    role: &'static str,
    healthy: bool,
    message: Option<&'a str>,
    version: Option<&'a str>,
    size: Option<u64>,
    lag: Option<u64>,
    alarms: Vec<&'a str>,
    peer_urls: &'a [PeerUrl],
    client_urls: &'a [String],
}

/// Returns once the cluster is healthy, or after `time`. The report that follows says which.
pub async fn wait_until_healthy(etcd: &etcd::Options, time: Duration) {
    let wait = async {
        while !Admin::connect(etcd).await.is_ok_and(|admin| is_healthy(&admin.member_list)) {
            tokio::time::sleep(cluster::POLL).await;
        }
    };
    if tokio::time::timeout(time, Box::pin(wait)).await.is_err() {
        warn!("the cluster did not become healthy within {}", text::duration(time));
    }
}

fn is_healthy(list: &MemberList) -> bool {
    list.members.iter().all(|member| member.health == Health::Healthy) && list.alarms.is_empty()
}

pub async fn run(
    view: View,
    etcd: &etcd::Options,
    error: Option<String>,
    session: &Session,
) -> anyhow::Result<Exit> {
    let member_list = Admin::connect(etcd).await?.member_list;
    let members: Vec<_> =
        member_list.members.iter().map(|member| Member::new(member, &member_list)).collect();
    let report = Report {
        healthy: is_healthy(&member_list) && error.is_none(),
        error,
        quorum: cluster::has_quorum(&member_list),
        members,
        alarms: member_list.alarms.iter().map(|(_, alarm)| alarm.as_str()).collect(),
    };
    session.output.print(&report, || report.render(view))?;
    Ok(if report.healthy || view == View::Members { Exit::Done } else { Exit::Failed })
}

impl<'a> Member<'a> {
    fn new(member: &'a MemberInfo, member_list: &'a MemberList) -> Self {
        let role = match member_list.leader {
            _ if member.is_learner => "learner",
            Some(leader) if leader == member.id => "leader",
            Some(_) if member.answers() => "follower",
            _ => "voter",
        };
        Self {
            name: &member.name,
            id: member.id.to_string(),
            role,
            healthy: member.health == Health::Healthy,
            message: match &member.health {
                Health::Healthy => None,
                Health::Unhealthy(cause) | Health::Unreachable(cause) => Some(cause),
            },
            version: member.status.as_ref().map(|status| status.version.as_str()),
            size: member.status.as_ref().map(|status| status.database_size),
            lag: member_list.lag(member),
            alarms: member_list
                .alarms
                .iter()
                .filter(|(id, _)| *id == member.id)
                .map(|(_, alarm)| alarm.as_str())
                .collect(),
            peer_urls: &member.peer_urls,
            client_urls: &member.client_urls,
        }
    }

    fn cells(&self) -> [String; 7] {
        let unless_empty = |text: String| cell(Some(text).filter(|text| !text.is_empty()));
        [
            unless_empty(self.name.to_owned()),
            self.role.to_owned(),
            if self.healthy { "healthy" } else { "unhealthy" }.to_owned(),
            cell(self.version),
            cell(self.size.map(text::bytes)),
            cell(self.lag),
            unless_empty(self.alarms.join(",")),
        ]
    }
}

impl Report<'_> {
    fn render(&self, view: View) -> String {
        let members = self.members.iter();
        let mut lines = vec![match view {
            View::Health => table(
                ["NAME", "ROLE", "STATE", "VERSION", "SIZE", "LAG", "ALARMS"],
                members.map(Member::cells),
            ),
            View::Members => table(
                ["NAME", "ROLE", "STATE", "VERSION", "SIZE", "LAG", "ALARMS", "ID", "PEER URLS"],
                members.map(|member| {
                    let [name, role, state, version, size, lag, alarms] = member.cells();
                    [
                        name,
                        role,
                        state,
                        version,
                        size,
                        lag,
                        alarms,
                        member.id.clone(),
                        PeerUrl::join(member.peer_urls),
                    ]
                }),
            ),
        }];
        lines.push(String::new());
        for member in &self.members {
            let label = if member.name.is_empty() { &member.id } else { member.name };
            lines.extend(member.message.map(|cause| text::one_line(&format!("{label}: {cause}"))));
        }
        if !self.alarms.is_empty() {
            let alarms = self.alarms.join(", ");
            lines.push(text::one_line(&format!(
                "Alarms block writes: {alarms}. Fix the cause, then run `etcdctl alarm disarm`."
            )));
        }
        lines.push(
            if self.quorum {
                "The cluster has a quorum."
            } else {
                "The cluster has no quorum that can be seen from here."
            }
            .to_owned(),
        );
        lines.extend(self.error.iter().map(|error| text::one_line(&format!("error: {error}"))));
        lines.join("\n")
    }
}
