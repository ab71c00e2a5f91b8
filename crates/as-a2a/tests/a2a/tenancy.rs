//! Who can see a task, where a workspace may be, and which envelopes a worker believes.

use agentspaces::Draft;
use agentspaces::space::{EntryId, Outcome};
use as_a2a::{Envelope, Turn};

use super::*;

const TWO: &str = "[workspaces.default]\n[workspaces.blue]";

async fn envelope(rig: &Rig, task: &Value) -> Envelope {
    let (cell, id): (_, EntryId) = (rig.gateway.cell(), task["id"].as_str().unwrap().parse().unwrap());
    let found = cell.space(WORKSPACE).unwrap().inspect(id).await.unwrap().unwrap().task.unwrap();
    found.to::<Turn>().unwrap().open(id, cell, WORKSPACE).unwrap()
}

#[tokio::test]
async fn another_callers_task_looks_absent() {
    let rig = Rig::start(TWO).await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let id = caller.say("ask").await["id"].take();
    let namesake = rig.stranger().with("x-api-key", &rig.key("acme", "blue").await);
    for other in [rig.caller("other").await, namesake] {
        let absent = other.rpc("GetTask", json!({ "id": EntryId::MAX })).await;
        assert_eq!(absent["error"]["code"], -32001);
        for method in [
            "GetTask",
            "CancelTask",
            "SubscribeToTask",
            "ListTaskPushNotificationConfigs",
            "CreateTaskPushNotificationConfig",
        ] {
            assert_eq!(other.rpc(method, json!({ "id": id, "taskId": id })).await, absent, "{method}");
        }
        assert_eq!(other.rpc("SendMessage", follow_up(&id, "mine")).await, absent);
        assert_eq!(other.ok("ListTasks", json!({})).await["totalSize"], 0);
    }
    assert_eq!(state(&caller.get(&id).await), "INPUT_REQUIRED");
}

#[tokio::test]
async fn the_receiver_refuses_a_workspace_that_is_not_resident() {
    let toml = |region| format!("region = '{region}'\n[workspaces.default]\n[workspaces.blue]\nresidency = 'eu'");
    let rig = Rig::start(&toml("eu")).await;
    let _worker = rig.offer(Offer { workspace: "blue".into(), ..Offer::new("main") }, act).await;
    let caller = rig.stranger().with("x-api-key", &rig.key("acme", "blue").await);
    assert_eq!(answer(&caller.say("whoami").await), "acme in blue");
    assert_eq!(caller.code("ListTasks", json!({ "tenant": "default" })).await, GOVERNANCE_REFUSAL);

    let rig = rig.reconfigure(&toml("us")).await;
    caller.at(&rig).is_refused(403, "not resident").await;
}

#[tokio::test]
async fn the_handler_requires_the_entrys_own_workspace() {
    let rig = Rig::start(TWO).await;
    let (_worker, blue) = (rig.serve().await, rig.gateway.cell().space("blue").unwrap());
    let mut envelope = envelope(&rig, &rig.caller("acme").await.say("secret").await).await;
    (envelope.entry, envelope.task) = [blue.new_id(); 2].into();
    let misfiled = Draft::new(&envelope.seal(&rig.gateway.signer().unwrap())).unwrap().with_id(envelope.entry);
    blue.write_draft(misfiled.tag("skill", "main").unwrap()).await.unwrap();

    let namesake = rig.stranger().with("x-api-key", &rig.key("acme", "blue").await);
    assert_eq!(namesake.code("GetTask", json!({ "id": envelope.task })).await, -32001);
    let worker = rig.offer(Offer { workspace: "blue".into(), ..Offer::new("main") }, act).await;
    let outcome = blue.outcome(envelope.entry, PATIENCE).await.unwrap();
    assert!(matches!(&outcome, Some(Outcome::Dead(it)) if it.error.contains("another workspace")), "{outcome:?}");
    assert_eq!(worker.runs(), 0);
}

#[tokio::test]
async fn a_worker_runs_only_what_the_published_key_signed_for_that_entry_cell_and_skill() {
    let (rig, impostor) = (Rig::start("").await, Rig::start("").await);
    let (worker, space) = (rig.serve().await, rig.gateway.cell().space(WORKSPACE).unwrap());
    let real = envelope(&rig, &rig.caller("acme").await.say("hello").await).await;
    let (own, foreign) = (rig.gateway.signer().unwrap(), impostor.gateway.signer().unwrap());
    let forge = |entry, kind| {
        let fresh = Envelope { entry, task: entry, ..real.clone() };
        match kind {
            0 => fresh.seal(&foreign),
            1 => Turn { key: own.id().into(), ..fresh.seal(&foreign) },
            2 => Turn { envelope: fresh.seal(&own).envelope.replace("hello", "other"), ..fresh.seal(&own) },
            3 => real.seal(&own),
            4 => Envelope { cell: "another".into(), ..fresh }.seal(&own),
            5 => Envelope { skill: "another".into(), ..fresh }.seal(&own),
            _ => fresh.seal(&own),
        }
    };
    let faults =
        ["not signed", "not signed", "not signed", "another entry", "another cell", "no work of this kind", ""];
    for (kind, fault) in faults.into_iter().enumerate() {
        let id = space.new_id();
        space
            .write_draft(Draft::new(&forge(id, kind)).unwrap().with_id(id).tag("skill", "main").unwrap())
            .await
            .unwrap();
        let error = Outcome::into_results(space.outcome(id, PATIENCE).await.unwrap()).err().unwrap_or_default();
        assert!(error.contains(fault) && error.is_empty() == fault.is_empty(), "{kind}: {error}");
    }
    assert_eq!(worker.runs(), 2);
}

#[tokio::test]
async fn a_member_cannot_borrow_a_replicas_rights_with_an_errand() {
    let rig = Rig::start("").await;
    let (space, victim) = (rig.gateway.cell().space(WORKSPACE).unwrap(), rig.peer.space("guarded").unwrap());
    let draft = |schema, value: Value| Draft::named(schema, &agentspaces::Value::of(&value).unwrap()).unwrap();
    let (entry, turn) = (
        victim.write_draft(draft("T", json!(1))).await.unwrap().id,
        space.write_draft(draft("T", json!(1))).await.unwrap().id,
    );
    space.cancel(turn).await.unwrap();
    let chore = json!({ "withdraw": { "turn": turn, "space": "guarded", "entry": entry } });
    let errand =
        space.write_draft(draft("agentspaces.a2a.Errand#v1", json!({ "chore": chore.to_string() }))).await.unwrap().id;
    eventually(async || {
        space.inspect(errand).await.unwrap().unwrap().history.iter().any(|step| step.event == "failed")
    })
    .await;
    assert_eq!(victim.outcome(entry, Duration::ZERO).await, Ok(None));
}

#[tokio::test]
async fn a_replica_in_another_region_takes_no_workspace_from_the_first() {
    let toml = |region| format!("region = '{region}'\n[workspaces.default]\n[workspaces.blue]\nresidency = 'eu'");
    let rig = Rig::start(&toml("eu")).await;
    let far = Rig::on(rig.member().await, &toml("us"), Plugins::default()).await;
    let caller = rig.stranger().with("x-api-key", &rig.key("acme", "blue").await);
    caller.ok("ListTasks", json!({})).await;
    eventually(async || caller.at(&far).rpc("ListTasks", json!({})).await["status"] == 403).await;
}
