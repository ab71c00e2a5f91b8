//! It counts every allocation in the process, so it must stay this binary's only test that runs by default.

use std::alloc::System;
use std::sync::Arc;
use std::time::Duration;

use as_node::{Config, Env, Invitation, Join, Node};
use as_sim::Sim;
use as_space::{Draft, Settings, Spaces, Template, Value};
use as_store::MemoryStore;
use cap::Cap;
use tokio::time::sleep;

#[global_allocator]
static MEMORY: Cap<System> = Cap::new(System, usize::MAX);

const MINUTE: Duration = Duration::from_mins(1);
/// A day, after which a passing peer is forgotten, and a little more.
const FORGETTING: Duration = Duration::from_hours(25);

/// Has peers that keep nothing join a group, do one task each and go. Gives the bytes in use, the bytes stored, and
/// the bytes that the group sends in an idle minute: after the first hundred, and after all.
fn churn(visitors: usize) -> [[usize; 3]; 2] {
    Sim::run(1, async |sim| {
        sim.attest_links();
        let (a, b) = (sim.node("a").await, sim.node("b").await);
        let group = a.join(Join::found("fleet")).await.unwrap();
        let invitation = Invitation { expires: 9 * FORGETTING, fleet: true, delegate: false };
        let ticket = group.invite(invitation).await.unwrap();
        let _second = Spaces::start(&b.join(Join::ticket(ticket.clone())).await.unwrap(), Settings::default());
        let space = Spaces::start(&group, Settings::default()).unwrap().open("work").unwrap();
        let brief = |schema| Draft::named(schema, &Value::Null).unwrap().lease(10 * Duration::from_secs(1));

        let visit = async || {
            let env = Env { store: Arc::new(MemoryStore::default()), ..sim.env("visitor") };
            let node = Node::start(sim.identity("visitor"), env, Config::default()).await.unwrap();
            let settings = Settings { dispatch: false, ..Settings::default() };
            let spaces = Spaces::start(&node.join(Join::ticket(ticket.clone())).await.unwrap(), settings).unwrap();
            space.write_draft(brief("task")).await.unwrap();
            let taken = spaces.open("work").unwrap().take(&Template::named("task"), MINUTE / 12, MINUTE).await;
            taken.unwrap().unwrap().complete(brief("result")).await.unwrap();
            node.stop().await;
            sim.scrap("visitor");
            sleep(MINUTE / 12).await;
        };
        let mut measures = [[0; 3]; 2];
        for (count, measure) in [100, visitors].into_iter().zip(&mut measures) {
            for _ in 0..count {
                visit().await;
            }
            sleep(FORGETTING).await;
            let stored =
                a.local().store().unwrap().scan(b"").flatten().map(|(key, value)| key.len() + value.len()).sum();
            let (memory, before) = (MEMORY.allocated(), sim.bytes_sent());
            sleep(10 * MINUTE).await;
            *measure = [memory, stored, (sim.bytes_sent() - before) / 10];
        }
        measures
    })
}

fn assert_back_at_baseline(visitors: usize) {
    let [baseline, after] = churn(visitors);
    println!("bytes in use, stored and sent in a minute: {baseline:?}, and after {visitors} more peers {after:?}");
    // The process's caches of keys and of rumors fill to their fixed sizes.
    let allowed = [baseline[0] + (1 << 20).min(800 * visitors), baseline[1] + 64, baseline[2] * 11 / 10];
    assert!(after.iter().zip(allowed).all(|(&after, allowed)| after <= allowed), "{after:?} is over {allowed:?}");
}

#[test]
fn short_lived_peers_leave_nothing_behind() {
    assert_back_at_baseline(400);
}

#[test]
#[ignore = "it takes minutes"]
fn ten_thousand_short_lived_peers_leave_nothing_behind() {
    assert_back_at_baseline(10_000);
}
