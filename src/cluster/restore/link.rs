//! The requests that a coordinator makes of an agent, in this process or at the other end of ssh.
//!
//! A request and its reply are a line of JSON each. The database follows the request to stage it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::plan::{Plan, PlanId};
use super::ssh::Connection;
use super::verify::NotYet;
use super::{Agent, Step, VERSION};
use crate::sys::durable::IoContext;
use crate::sys::task::within;
use crate::sys::{Meter, text};

/// The start of an agent's first line. Its version follows.
pub const GREETING: &str = "etcd-snapshotd agent ";
const LOST: &str = "the connection was lost";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With members' names by their IDs.
    Survey(BTreeMap<String, String>),
    Current,
    Accept(Box<Plan>),
    /// With the number of bytes that follow.
    Stage(PlanId, u64),
    Run(PlanId, Step),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Done(Value),
    NotYet(String),
    Failed(String),
}

pub enum Link {
    Local(Agent),
    Remote(Box<Connection>),
}

impl Link {
    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        timeout: Duration,
    ) -> anyhow::Result<T> {
        let reply = async {
            match self {
                Self::Local(agent) => handle(agent, request, tokio::io::empty()).await,
                Self::Remote(connection) => {
                    send(&mut connection.input, request).await.context(LOST)?;
                    receive(connection).await
                }
            }
        };
        Ok(serde_json::from_value(within(timeout, Box::pin(reply)).await??)?)
    }

    /// Stages the database at `path`. `timeout` is for each pause, since the size has no limit.
    pub async fn stage(
        &mut self,
        plan: &Plan,
        path: &Path,
        meter: Meter,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        let file = tokio::fs::File::open(path).await.cannot("open", path)?;
        let size = file.metadata().await.cannot("read", path)?.len();
        let mut data = BufReader::with_capacity(256 << 10, file.take(size));
        let connection = match self {
            Self::Local(agent) => return agent.stage(&plan.id, data).await,
            Self::Remote(connection) => connection,
        };
        send(&mut connection.input, &Request::Stage(plan.id.clone(), size)).await.context(LOST)?;
        while let block @ [_, ..] = data.fill_buf().await.cannot("read", path)? {
            within(timeout, connection.input.write_all(block)).await?.context(LOST)?;
            let length = block.len();
            data.consume(length);
            meter(length);
        }
        within(timeout, receive(connection)).await?.map(drop)
    }
}

async fn send(
    output: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> anyhow::Result<()> {
    output.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await?;
    Ok(output.flush().await?)
}

async fn receive(connection: &mut Connection) -> anyhow::Result<Value> {
    let line = (&mut connection.output).lines().next_line().await.context(LOST)?.context(LOST)?;
    match serde_json::from_str(&line)
        .context("its answer is garbled; ssh must not use a terminal")?
    {
        Reply::Done(value) => Ok(value),
        Reply::NotYet(why) => Err(NotYet(text::one_line(&why)).into()),
        Reply::Failed(why) => Err(anyhow!(text::one_line(&why))),
    }
}

async fn handle(
    agent: &Agent,
    request: &Request,
    data: impl AsyncRead + Unpin,
) -> anyhow::Result<Value> {
    Ok(match request {
        Request::Survey(names) => to_value(agent.survey(names).await),
        Request::Current => to_value(agent.current()?),
        Request::Accept(plan) => to_value(agent.accept(plan).await?),
        Request::Run(id, step) => to_value(agent.run(id, *step).await?),
        Request::Stage(id, size) => {
            let mut data = data.take(*size);
            let staged = agent.stage(id, &mut data).await;
            // The next request comes after the data, even if that was not wanted.
            tokio::io::copy(&mut data, &mut tokio::io::sink()).await?;
            staged?;
            Ok(Value::Null)
        }
    }?)
}

/// Answers a coordinator's requests until it goes away.
pub async fn serve(
    agent: &Agent,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> anyhow::Result<()> {
    output.write_all(format!("{GREETING}{VERSION}\n").as_bytes()).await?;
    output.flush().await?;
    let mut input = BufReader::with_capacity(256 << 10, input);
    while let Some(line) = (&mut input).lines().next_line().await? {
        let request = serde_json::from_str(&line).context("the request is garbled")?;
        let reply = match Box::pin(handle(agent, &request, &mut input)).await {
            Ok(value) => Reply::Done(value),
            Err(error) if error.is::<NotYet>() => Reply::NotYet(error.to_string()),
            Err(error) => Reply::Failed(format!("{error:#}")),
        };
        send(&mut output, &reply).await?;
    }
    Ok(())
}
