//! The chain, its head and its sums.

use agentspaces::store::Batch;

use super::*;

async fn busy() -> Rig {
    let rig = Rig::start("").await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    for _ in 0..3 {
        caller.say("hello").await;
    }
    rig
}

/// The export, which starts with the head.
async fn export(rig: &Rig) -> Vec<String> {
    rig.gateway.ledger().export().await.unwrap().map(|line| String::from_utf8(line.unwrap().into()).unwrap()).collect()
}

#[tokio::test]
async fn any_replica_finds_an_edit_a_removal_or_a_cut_tail_in_an_export() {
    let rig = busy().await;
    let events: Vec<_> = rig.ledger().await.into_iter().map(|line| line["event"].clone()).collect();
    assert_eq!(events, ["admitted", "admitted", "settled", "admitted", "settled", "admitted", "settled"]);
    let (whole, other) = (export(&rig).await, rig.replica().await);
    let verify = async |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = whole.clone();
        change(&mut lines);
        other.feed(Command::Verify { exported: true }, &lines).await.map_err(|error| error.to_string())
    };
    let saved =
        |lines: &mut Vec<String>| *lines = lines.iter().flat_map(|it| [format!("\u{feff}{it}\r"), "".into()]).collect();
    assert_eq!(verify(&saved).await.unwrap()[0]["records"], 7);
    for at in 2..=7 {
        let edit = verify(&|lines| lines[at] = lines[at].replace("acme", "acmf")).await.unwrap_err();
        assert!(edit.contains(&format!("record {at} of the ledger has been edited")), "{edit}");
        assert!(verify(&|lines| _ = lines.remove(at - 1)).await.unwrap_err().contains("removed"));
        assert!(verify(&|lines| lines.truncate(at)).await.unwrap_err().contains("tail has been cut"));
        assert!(verify(&|lines| *lines = lines[1..at].into()).await.unwrap_err().contains("tail has been cut"));
    }
    rig.key("later", WORKSPACE).await;
    let longer = export(&rig).await;
    assert_eq!(verify(&|_| ()).await.unwrap()[0]["later"], 1);
    assert!(
        verify(&|lines| lines.push(longer[8].clone()))
            .await
            .unwrap_err()
            .contains("record 8 of the ledger has been added")
    );
}

#[tokio::test]
async fn a_replica_that_has_lost_its_tail_says_so_for_good_and_forgets_no_spending() {
    let rig = busy().await;
    assert_eq!(rig.run(Command::Verify { exported: false }).await[0]["records"], 7);
    rig.gateway.stop().await;
    let (store, mut batch) = (rig.peer.ops().group().local().store().unwrap(), Batch::default());
    let kept = |key: &[u8]| key.ends_with(b"/line/0000000000000001");
    store.scan(b"ledger/").map(|pair| pair.unwrap().0).filter(|key| !kept(key)).for_each(|key| batch.delete(key));
    store.commit(batch).await.unwrap();
    let verify = async |rig: &Rig| rig.feed(Command::Verify { exported: false }, &[]).await.unwrap_err().to_string();
    assert!(verify(&rig).await.contains("tail has been cut"));

    let rig = rig.reconfigure("[[rules]]\nbudget = 3").await;
    let caller = rig.caller("acme").await;
    for _ in 0..8 {
        assert_eq!(state(&caller.say("hello").await), "REJECTED");
    }
    assert!(verify(&rig).await.contains("no longer held record 7"));
}

#[tokio::test]
async fn a_task_is_metered_once_though_its_gateway_was_gone_when_it_ended() {
    let rig = Rig::start("").await;
    let (caller, worker) = (rig.caller("acme").await, rig.serve().await);
    let workers = rig.workers().await;
    drop(worker);
    eventually(async || rig.workers().await < workers).await;
    let id = caller.start("cost 7").await;
    let other = rig.replica().await;
    rig.gateway.stop().await;
    let _worker = other.serve().await;
    eventually(async || state(&caller.at(&other).get(&id).await) == "COMPLETED").await;
    caller.at(&other).say("cost 2").await;

    let rig = rig.reconfigure("").await;
    eventually(async || other.usage("acme").await["cost"] == 9.0).await;
    let rig = rig.reconfigure("").await;
    assert_eq!(rig.ledger().await.iter().filter(|line| line["event"] == "settled").count(), 1);
    assert_eq!((&rig.usage("acme").await["tasks"], &other.usage("acme").await["cost"]), (&json!(2), &json!(9.0)));
}

#[tokio::test]
async fn a_head_that_its_replica_did_not_sign_vouches_for_nothing() {
    let rig = busy().await;
    rig.gateway.stop().await;
    let (mut lines, other) = (export(&rig).await, rig.replica().await);
    let (records, key) = (other.gateway.cell().records(), format!("head/{}", rig.peer.id()));
    let (mut head, last): (Value, Value) =
        (records.get(&key).unwrap(), serde_json::from_str(&lines.pop().unwrap()).unwrap());
    (head["seq"], head["hash"]) = (6.into(), last["prev"].clone());
    lines[0] = json!({ "head": head }).to_string();
    assert!(
        other
            .feed(Command::Verify { exported: true }, &lines)
            .await
            .unwrap_err()
            .to_string()
            .contains("no signed head")
    );
    (_, _) = (lines.remove(0), records.put(&key, &head).await.unwrap());
    let error = other.feed(Command::Verify { exported: true }, &lines).await.unwrap_err();
    assert!(error.to_string().contains("no signed head"), "{error}");
}

#[tokio::test]
async fn a_trimmed_chain_keeps_its_sums_and_accounts_for_exactly_what_it_lacks() {
    let rig = busy().await.reconfigure("ledger-records = 3").await;
    // The head, records 5 to 7, and the record of the trimming.
    eventually(async || export(&rig).await.len() == 5).await;
    let rig = rig.reconfigure("").await;
    let verified = rig.run(Command::Verify { exported: false }).await.remove(0);
    assert_eq!([&verified["records"], &verified["trimmed"], &rig.usage("acme").await["tasks"]], [8, 4, 3]);
    let line = format!("ledger/1/{}/main/line/", rig.peer.ops().group().id());
    let store = rig.peer.ops().group().local().store().unwrap();
    let is_stored = |seq: u64| store.get(format!("{line}{seq:016x}").as_bytes()).unwrap().is_some();
    assert_eq!([1, 4, 5].map(is_stored), [false, false, true]);

    let mut lines = export(&rig).await;
    lines.remove(1);
    let error = rig.feed(Command::Verify { exported: true }, &lines).await.unwrap_err();
    assert_eq!(error.to_string(), "record 5 of the ledger has been removed");
}

#[test]
fn a_ledger_that_never_rests_leaves_few_heads_behind_and_shares_a_changed_cost_at_once() {
    use as_govern::ledger::Settlement;
    use as_govern::{Action, Actor, Amount, Kind, Ledger, Proposal, Records, Terms};

    as_sim::Sim::run(1, async |sim| {
        let node = sim.node("a").await;
        let group = node.join(agentspaces::Join::text("g")).await.unwrap();
        let spaces = as_space::Spaces::start(&group, Default::default()).unwrap();
        let records = Records::open(&group, spaces.open("books").unwrap()).await.unwrap();
        let ledger = Ledger::open(records.clone(), "main").unwrap();
        let actor = Actor { name: "acme".into(), kind: Kind::Agent, workspace: WORKSPACE.into() };
        let task = async |cost| {
            let proposal = Proposal::new(actor.clone(), Action::Task, "echo".to_string());
            let admitted = ledger.decide(proposal, Ok(Terms::default())).await.unwrap().unwrap();
            ledger.settle(admitted, Settlement { cost, ..Settlement::default() }).unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        let load = async {
            for _ in 0..1_200 {
                task(None).await;
            }
            let status = spaces.status().await.unwrap().into_iter().find(|it| it.name == "books").unwrap();
            let entries: u64 = status.types.values().map(|counts| counts.available + counts.ended).sum();
            // A head and two sums each time: twenty times at first, and then twice a minute.
            assert!((150..=190).contains(&entries), "{entries}");
            let cost = Amount::from(2.0);
            task(Some(cost)).await;
            assert_eq!(as_govern::ledger::usage(&records).into_values().map(|it| it.cost).collect::<Vec<_>>(), [cost]);
        };
        tokio::select! {
            biased;
            () = ledger.keep(None) => unreachable!("it goes on for ever"),
            () = load => {}
        }
    });
}
