//! Takes all nodes through a restore together.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::future::join_all;
use tokio::time::Instant;
use tracing::{debug, info};

use super::journal::Journal;
use super::link::{Link, Request};
use super::verify::NotYet;
use super::{Agent, Host, Phase, Plan, Progress, Ssh, State, Step, Survey};
use crate::cluster::POLL;
use crate::settings::Settings;
use crate::sys::durable::{self, Lock};
use crate::sys::{self, text};

/// A node that takes part, or this machine.
pub struct Node {
    pub name: String,
    pub link: Link,
}

/// How far each node is, by its name.
pub struct Outcome(pub Vec<(String, Progress)>);

impl Outcome {
    pub fn progress(&self) -> impl Iterator<Item = &Progress> {
        self.0.iter().map(|(_, progress)| progress)
    }

    /// The longest that a member took from its stop to its verification, by its own clock.
    pub fn downtime(&self) -> Option<Duration> {
        let down =
            |node: &Progress| node.verified_at?.duration_since(node.stopped_at?).try_into().ok();
        self.progress().filter_map(down).max()
    }
}

/// The links to the nodes of one restore. The first node is this machine.
pub struct Coordinator {
    pub(super) agent: Agent,
    pub(super) nodes: Vec<Node>,
    pub(super) ssh: Ssh,
    pub(super) timeout: Duration,
    _lock: Lock,
}

impl Coordinator {
    pub async fn new(agent: Agent, ssh: Ssh, timeout: Duration) -> anyhow::Result<Self> {
        let path = Journal::folder(&agent.settings.state_dir).join("command.lock");
        let lock = Lock::unless_held(&path, Lock::POLL).await?;
        let lock = lock.context("another `cluster restore` is running on this node")?;
        let here =
            Node { name: agent.settings.node_name.to_string(), link: Link::Local(agent.clone()) };
        Ok(Self { agent, nodes: vec![here], ssh, timeout, _lock: lock })
    }

    pub fn settings(&self) -> &Settings {
        &self.agent.settings
    }

    /// Where the database waits until every node has it. etcd's own data is not encrypted either.
    pub(super) fn database_path(&self) -> PathBuf {
        self.agent.settings.scratch_dir.join("cluster-restore.db")
    }

    /// Connects to a node, and surveys it. One at a time, since each may ask for a password.
    pub(super) async fn connect(
        &mut self,
        name: &str,
        host: &Host,
        survey: &Request,
    ) -> anyhow::Result<Survey> {
        let mut link = Link::Remote(Box::new(self.ssh.connect(name, host).await?));
        let survey = link.ask(survey, self.timeout).await?;
        self.nodes.push(Node { name: name.to_owned(), link });
        Ok(survey)
    }

    /// Connects to the nodes of a restore that has begun, but for those `without` which it goes on.
    pub async fn reconnect(
        &mut self,
        plan: &Plan,
        hosts: &[(String, Host)],
        without: &[String],
    ) -> anyhow::Result<()> {
        let own = Journal::read(&self.agent.settings.state_dir)?.and_then(|journal| journal.member);
        if let Some((name, _)) = own {
            self.nodes[0].name = name;
        }
        let members = plan.members.iter().map(|peer| (peer.name.clone(), peer.host(), Some(peer)));
        let others =
            plan.api_servers.iter().map(|one| (one.name.to_string(), Ok(one.host.clone()), None));
        let all: Vec<_> = members.chain(others).collect();
        for name in without.iter().chain(hosts.iter().map(|(name, _)| name)) {
            ensure!(
                all.iter().any(|(known, ..)| known == name),
                "this restore has no node called {name:?}"
            );
        }
        ensure!(
            !without.contains(&self.nodes[0].name),
            "--without names this node; run it on another"
        );
        for (name, host, peer) in all {
            if name == self.nodes[0].name || without.contains(&name) {
                continue;
            }
            let given = hosts.iter().find(|(known, _)| *known == name);
            let host = given.map_or(host, |(_, host)| Ok(host.clone()))?;
            let survey = self.connect(&name, &host, &Request::Survey([].into())).await.map_err(|error| {
                anyhow!("cannot reach {name} at {host}: {error:#}; if it is lost for good, add --without {name}")
            })?;
            ensure!(
                peer.is_none_or(|peer| survey.is(peer)),
                "{host} is not the member {name}; give its host with --nodes {name}=HOST"
            );
        }
        Ok(())
    }

    /// Gives every node the plan and the data, and stops nothing. Returns how far the last node is.
    pub async fn stage(
        &mut self,
        plan: &Plan,
        progress: &dyn sys::Progress,
    ) -> anyhow::Result<State> {
        let (path, timeout) = (&self.database_path(), self.timeout);
        let request = &Request::Accept(Box::new(plan.clone()));
        let accept = async |node: &mut Node| node.link.ask::<Progress>(request, timeout).await;
        let reached = on_each(&mut self.nodes, accept).await?.iter().map(|node| node.state).min();
        let reached = reached.unwrap_or(State::Planned);
        announce(Phase::Stage, reached);
        let stage = async |node: &mut Node| {
            if accept(node).await?.state == State::Planned {
                ensure!(
                    path.exists(),
                    "the data for it is not on this machine; nothing is stopped, so begin the restore again"
                );
                let label = format!("send to {}", text::one_line(&node.name));
                node.link
                    .stage(plan, path, progress.begin(&label, plan.database.size), timeout)
                    .await?;
            }
            Ok(())
        };
        on_each(&mut self.nodes, stage).await?;
        durable::remove(path)?;
        Ok(reached)
    }

    /// Runs the phases that follow staging. Those that all nodes have `reached` are only checked.
    pub async fn finish(&mut self, plan: &Plan, reached: State) -> anyhow::Result<Outcome> {
        let mut outcome = Outcome(Vec::new());
        for phase in Phase::AFTER_STAGE {
            announce(phase, reached);
            outcome = self.run(plan, phase.steps()).await?;
        }
        Ok(outcome)
    }

    pub async fn undo(&mut self, plan: &Plan) -> anyhow::Result<()> {
        self.run(plan, &Step::UNDO).await?;
        Ok(durable::remove(&self.database_path())?)
    }

    /// Runs each step on every node, and the next only once all have finished it.
    pub async fn run(&mut self, plan: &Plan, steps: &[Step]) -> anyhow::Result<Outcome> {
        let (mut outcome, timeout) = (Vec::new(), self.timeout);
        for step in steps {
            let (request, deadline) =
                (&Request::Run(plan.id.clone(), *step), Instant::now() + timeout);
            let run = async |Node { name, link }: &mut Node| loop {
                match link.ask(request, timeout).await {
                    Err(error) if error.is::<NotYet>() && Instant::now() < deadline => {
                        debug!("{name}: {error}");
                        tokio::time::sleep(POLL).await;
                    }
                    Err(error) if error.is::<NotYet>() => {
                        let waited = text::duration(timeout);
                        break Err(anyhow!("after {waited}, {error}; read etcd's own log there"));
                    }
                    reply => break reply.map(|progress| (name.clone(), progress)),
                }
            };
            outcome = on_each(&mut self.nodes, run).await?;
        }
        Ok(Outcome(outcome))
    }
}

/// Says that a phase begins, unless its work was done by the time that the nodes `reached` a state.
pub fn announce(phase: Phase, reached: State) {
    info!("{phase}: {}", if reached >= phase.end() { "already done" } else { phase.describe() });
}

/// Does `work` on all nodes at once, and waits for all even if one fails.
async fn on_each<T>(
    nodes: &mut [Node],
    work: impl AsyncFn(&mut Node) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let results = join_all(nodes.iter_mut().map(|node| Box::pin(work(node)))).await;
    let failed = nodes.iter().zip(&results).filter_map(|(node, result)| {
        Some(text::one_line(&format!("on {}: {:#}", node.name, result.as_ref().err()?)))
    });
    let failed: Vec<_> = failed.collect();
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    results.into_iter().collect()
}
