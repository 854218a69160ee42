//! `cluster update-peer-urls`

use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::cluster::peer_urls;
use crate::etcd::{self, Admin, Change};
use crate::model::PeerUrl;
use crate::sys::text;

#[derive(clap::Args)]
pub struct Args {
    /// The new peer URLs, in place of all the present ones
    #[arg(long, required = true, value_name = "URL,...", value_delimiter = ',')]
    peer_urls: Vec<PeerUrl>,
    /// The member to change [default: the one at the first endpoint]
    #[arg(long)]
    name: Option<String>,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, etcd: &etcd::Options, session: &Session) -> anyhow::Result<Exit> {
    let admin = Admin::connect(etcd).await?;
    let listening = peer_urls::check_listening(&admin.member_list).await;
    let member =
        peer_urls::plan(&admin.member_list, &listening, args.name.as_deref(), &args.peer_urls)?;
    if !args.dry_run {
        admin.apply(&Change::SetPeerUrls(member.id, args.peer_urls.clone())).await?;
    }
    let report = json!({"dryRun": args.dry_run, "name": member.name, "id": member.id.to_string(), "from": member.peer_urls, "to": args.peer_urls});
    session.output.print(&report, || {
        let change = text::one_line(&format!("{member} from {} to {}", PeerUrl::join(&member.peer_urls), PeerUrl::join(&args.peer_urls)));
        if args.dry_run {
            return format!("Would move {change}.");
        }
        format!("Moved {change}.\nNow restart it with --listen-peer-urls and --initial-advertise-peer-urls to match.")
    })?;
    Ok(Exit::Done)
}
