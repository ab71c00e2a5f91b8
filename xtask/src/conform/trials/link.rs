//! Judges frames: the vectors' peer sends them on one link to a running node, which must answer those that it accepts.

use std::time::Duration;

use agentspaces::identity::session::Session;
use agentspaces::node::{Config, Frames, Join, Node};
use agentspaces::transport::Link;
use agentspaces::wire::message::{Kind, Message};
use agentspaces::wire::{Frame, Wire};
use anyhow::{Context, Result, bail};
use as_sim::Sim;
use tokio::time::{Instant, timeout_at};

use super::{Step, Verdict};
use crate::conform::sessions::offer;
use crate::conform::{Hex, Vectors};

/// Longer than a round trip, and too short for the sender to miss a probe.
const PATIENCE: Duration = Duration::from_millis(200);

pub(super) fn judge(v: &Vectors, steps: &[&Step]) -> Result<Vec<Verdict>> {
    Sim::run(0, async |sim| {
        let config = Config { listen: vec![sim.endpoint("node")], frames: Frames::Sessions, ..Config::default() };
        let node = Node::start(v.candidate()?, sim.env("node"), config).await?;
        let _group = node.join(Join::text(v.text("group_text")?)).await?;
        let mut link = sim.env("sender").transports[0].dial("node").await?;
        let (mut session, mut verdicts) = (None::<Session>, Vec::new());
        for Step(kind, Hex(bytes)) in steps {
            let frame = match kind.as_str() {
                "frame" => bytes.clone(),
                "tagged" => session.as_ref().context("no session")?.tag(Wire::from_bytes(bytes)?).to_bytes(),
                _ => bail!("a link takes no {kind}"),
            };
            let (sent, before) = (Frame::decode(&frame)?.envelope.kind, node.local().dropped());
            link.writer.write(&[frame]).await?;
            let answer = answer(&mut link, if sent == Kind::Ping { Kind::Ack } else { sent }).await?;
            if let Some(Message::SessionHello(hello)) = &answer {
                session = offer(v, "a")?.agree(v.peer()?.id(), node.local().id(), hello);
            }
            let dropped = node.local().dropped().into_iter().find(|(cause, count)| before.get(cause) != Some(count));
            verdicts.push(answer.is_none().then(|| dropped.map_or("it is not answered", |it| it.0.as_str()).into()));
        }
        Ok(verdicts)
    })
}

async fn answer(link: &mut Link, kind: Kind) -> Result<Option<Message>> {
    let (deadline, mut heard) = (Instant::now() + PATIENCE, Vec::new());
    while let Ok(frames) = timeout_at(deadline, link.reader.read()).await {
        let frames = Some(frames?).filter(|frames| !frames.is_empty()).context("the node closes the link")?;
        for frame in frames {
            heard.push(Frame::decode(&frame)?.envelope.message()?);
        }
    }
    Ok(heard.into_iter().find(|message| message.kind() == kind))
}
