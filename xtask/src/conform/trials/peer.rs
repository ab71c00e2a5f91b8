//! Judges what a member passes on to a running peer, whose space admits by the founder's credentials.

use agentspaces::Discovery;
use agentspaces::cap::Capabilities;
use agentspaces::identity::{ContentKey, Epoch, seal_context};
use agentspaces::keywrap::{KeyWrap, Rotation};
use agentspaces::node::Group;
use agentspaces::space::{Admission, Settings, Spaces};
use agentspaces::wire::{Bytes, EntryId, PeerId, Timestamp, Wire, record};
use anyhow::{Result, bail, ensure};
use tokio::time::sleep;

use super::{Step, Verdict};
use crate::conform::discovery::is_cached;
use crate::conform::rig::{Rig, SETTLED};
use crate::conform::space::SPACE;
use crate::conform::{Hex, Vectors};

record! {
    /// A content key as its holder has it.
    pub(crate) struct Minted {
        epoch: i64 = "epoch",
        rotator: Option<PeerId> = "rotator",
        cutover: Timestamp = "cutover",
        proof: Option<Bytes> = "proof",
        key: [u8; 32] = "key",
    }
}

pub(super) fn judge(v: &Vectors, steps: &[&Step]) -> Result<Vec<Verdict>> {
    Rig::run(v, async |rig| {
        let spaces = Spaces::start(&rig.peer, Settings { admission: Admission::Credential, ..Settings::default() })?;
        let (discovery, mut verdicts) = (Discovery::start(&rig.peer), Vec::new());
        let serve = |it: Discovery| {
            let provider = KeyWrap::new(it.group(), Rotation::default());
            Capabilities::new(it, None).register(provider)
        };
        let _providers = [serve(discovery.clone())?, serve(Discovery::start(&rig.member))?];
        for Step(kind, Hex(bytes)) in steps {
            let outcome = match kind.as_str() {
                "ad" => advertise(rig, &discovery, bytes).await,
                "rumor" => spread(rig, &spaces, bytes).await,
                "epoch" => hand_over(rig, bytes).await,
                "revocations" | "credential-revocations" => revoke(rig, kind, bytes).await,
                _ => bail!("a peer takes no {kind}"),
            };
            verdicts.push(outcome.err().map(|refusal| refusal.to_string()));
        }
        Ok(verdicts)
    })
}

async fn advertise(rig: &Rig, discovery: &Discovery, ad: &Bytes) -> Result<()> {
    rig.publish("ads", vec![ad.clone()]).await;
    ensure!(is_cached(discovery, ad).await?, "it is not cached");
    Ok(())
}

async fn spread(rig: &Rig, spaces: &Spaces, delta: &Bytes) -> Result<()> {
    let (before, mut notices) = (spaces.status().await?, rig.peer.local().notices());
    rig.publish(&format!("space:{SPACE}"), vec![delta.clone()]).await;
    let changed = spaces.status().await?.into_iter().any(|it| !it.types.is_empty() && !before.contains(&it));
    ensure!(changed, notices.try_recv().unwrap_or_else(|_| "it changes nothing".into()));
    Ok(())
}

async fn revoke(rig: &Rig, stream: &str, signed: &Bytes) -> Result<()> {
    let revocations = rig.peer.trust().revocations();
    let before = revocations.version();
    rig.publish(stream, vec![signed.clone()]).await;
    ensure!(revocations.version() > before, "it changes nothing");
    Ok(())
}

/// The member, which may not rotate, serves a key without checking it.
async fn hand_over(rig: &Rig, minted: &Bytes) -> Result<()> {
    let Minted { epoch: number, rotator, cutover, proof, key } = Minted::from_bytes(minted)?;
    let epoch = Epoch { number, rotator, cutover, proof, key: ContentKey::new(key) };
    rig.member.install_keys(vec![epoch.clone()]).await?;
    sleep(SETTLED).await;
    ensure!(rig.peer.trust().keys().epochs().iter().any(|held| *held.key.raw() == key), "the key is not taken");
    ensure!(seals_with(&rig.peer, &epoch)?, "nothing is sealed with the key");
    Ok(())
}

fn seals_with(peer: &Group, epoch: &Epoch) -> Result<bool> {
    let (space, entry) = (peer.id().space(SPACE), EntryId::MAX);
    let (sealed, _) = peer.trust().keys().seal(&space, entry, b"", peer.local().wall(), [0; 12])?;
    Ok(epoch.key.open(&sealed, seal_context(&space, entry, epoch.number).as_bytes()).is_some())
}
