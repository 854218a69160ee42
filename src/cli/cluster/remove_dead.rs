//! `cluster remove-dead`

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use tracing::warn;

use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::cluster::remove_dead::{self, Expected};
use crate::etcd::{self, Admin};
use crate::sys::text;

#[derive(clap::Args)]
pub struct Args {
    /// The members that belong in the cluster, by name, peer URL or ID
    #[arg(long, required = true, value_name = "MEMBER,...", value_delimiter = ',', num_args = 1..)]
    expected: Vec<String>,
    /// How long a member must stay unreachable
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = text::parse_duration)]
    grace: Duration,
    /// Only say which members would go if they stayed unreachable
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, etcd: &etcd::Options, session: &Session) -> anyhow::Result<Exit> {
    let expected = Expected(
        args.expected
            .iter()
            .map(|word| word.trim().to_owned())
            .filter(|word| !word.is_empty())
            .collect(),
    );
    let member_list = Admin::connect(etcd).await?.member_list;
    ensure!(
        member_list.members.iter().any(|member| expected.includes(member)),
        "--expected names none of this cluster's members; `cluster members` shows them"
    );
    for word in expected.unknown(&member_list) {
        warn!("{word} is expected, but is not a member");
    }
    for member in
        member_list.members.iter().filter(|member| member.answers() && !expected.includes(member))
    {
        warn!("{member} is not expected, but it answers, so it stays");
    }
    let mut dead = remove_dead::candidates(&member_list, &expected)?;
    let leads = remove_dead::leads(&member_list);
    if !leads {
        let leader = member_list
            .leader
            .and_then(|id| member_list.member(id))
            .map_or("unknown".to_owned(), ToString::to_string);
        warn!(
            "only the leader removes members, and the first endpoint is not the leader, which is {leader}"
        );
        dead.clear();
    } else if !args.dry_run {
        dead = remove_dead::remove(etcd, dead, args.grace).await?;
    }

    let removed: Vec<_> = dead
        .iter()
        .map(|member| json!({"name": member.name, "id": member.id.to_string()}))
        .collect();
    session.output.print(
        &json!({"dryRun": args.dry_run, "leader": leads, "removed": removed}),
        || {
            let names = text::one_line(&text::list(&dead));
            match (dead.is_empty(), args.dry_run) {
                (_, true) if !leads => "Checked no member: run this on the leader.".to_owned(),
                (true, true) => "Would remove no member.".to_owned(),
                (true, false) => "Removed no member.".to_owned(),
                (false, true) => format!(
                    "Would remove, after {} without an answer: {names}.",
                    text::duration(args.grace)
                ),
                (false, false) => format!("Removed {names}."),
            }
        },
    )?;
    Ok(Exit::Done)
}
