//! Deltas and packs, merged into a replica. An input is a list of them.

use std::sync::Arc;

use as_space::{Draft, Error, Replica, Settings, Signing, SpaceSettings, Spaces, Value};
use as_store::MemoryStore;
use as_wire::space::Delta;
use as_wire::{Bytes, Wire};

use crate::golden::{self, GROUP, NOW, PEER, SPACE};
use crate::{peer, sign};

pub(crate) fn run(input: &[u8]) {
    let input = Bytes::copy_from_slice(input);
    let payloads = match Vec::<Bytes>::from_bytes(&input) {
        Ok(list) => list.iter().take(16).map(sign::again).collect(),
        Err(_) => vec![input],
    };
    let mut replica = replica();
    for payload in &payloads {
        match replica.accept(payload, NOW) {
            Ok(true) => {
                let digest = replica.digest().expect("a replica reads what it has accepted");
                assert!(!matches!(replica.accept(payload, NOW), Ok(true)), "a repeat changes the replica");
                assert_eq!(replica.digest().ok(), Some(digest));
            }
            Ok(false) | Err(Error::Refused(_)) => {}
            Err(error) => panic!("a member's item fails the replica: {error}"),
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    stories().flat_map(|story| [story.to_bytes().into(), story[0].to_vec()]).collect()
}

/// Lists of deltas and packs that belong together.
pub(crate) fn stories() -> impl Iterator<Item = Vec<Bytes>> {
    let is_item = |bytes: &Bytes| {
        bytes.len() > 128 && bytes[0] == 1
            || Delta::from_bytes(bytes).is_ok_and(|it| it.state.is_some() || it.claim.is_some())
    };
    let stories = golden::stories().map(move |story| story.into_iter().filter(is_item).collect::<Vec<_>>());
    stories.filter(|story| !story.is_empty()).chain([certified_packs()])
}

fn replica() -> Replica {
    Replica::new(Arc::new(MemoryStore::default()), &GROUP, SPACE, vec!["topic".into()])
}

fn certified_packs() -> Vec<Bytes> {
    peer::simulate(async |sim| {
        let (node, group) = peer::join(sim, "writer", &PEER, None).await;
        let spaces = [(SPACE.into(), SpaceSettings { signing: Signing::Batched, ..Default::default() })].into();
        let spaces = Spaces::start(&group, Settings { spaces, ..Default::default() }).expect("the settings are sound");
        let draft = |number: i64| Draft::named("Task", &Value::from(number)).expect("a number is a payload");
        let space = spaces.open(SPACE).expect("the space opens").attested();
        space.write_all((0..3).map(draft).collect()).await.expect("a lone peer writes");
        let store = node.local().store().expect("the peer runs");
        let packs: Vec<_> = store.scan(b"space/").flatten().map(|(_, pack)| pack).collect();
        let accepted = |pack: &Bytes| pack[0] == 2 && matches!(replica().accept(&sign::again(pack), NOW), Ok(true));
        assert!(packs.iter().any(accepted), "no certified pack holds once it is signed again");
        packs
    })
}
