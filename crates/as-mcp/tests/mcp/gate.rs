//! The authorizer, the value gate and the ledger.

use std::collections::BTreeSet;

use super::*;

#[tokio::test]
async fn every_tool_passes_the_gate() {
    let rig = Rig::start("").await;
    let gate = std::sync::Arc::new(Shut::default());
    let rig = Rig { server: rig.server.with_gate(gate.clone()), ..rig };
    let mut client = rig.client("model").await;
    let id = client.post(json!(1)).await;
    client.take().await;
    gate.0.store(true, std::sync::atomic::Ordering::SeqCst);

    let known =
        json!({ "entry": 1, "result": 1, "error": "e", "proposal": "p", "question": "q", "option": "o", "quorum": 1 });
    let (known, mut names) = (with(&id, jobs(known)), BTreeSet::new());
    for tool in client.tools().await {
        let required = tool["inputSchema"]["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let (name, arguments) = (tool["name"].as_str().unwrap(), required.map(|key| (key, known[key].clone())));
        client.fails(name, Value::from_iter(arguments), "refused: closed today").await;
        names.insert(name.to_owned());
    }
    let ledger = rig.run(Command::Export).await;
    let refused = ledger.iter().filter(|line| line["event"] == "refused").filter_map(|line| line["subject"].as_str());
    assert!(names.len() == 16 && BTreeSet::from_iter(refused).into_iter().eq(&names));
}

#[derive(Default)]
struct Shut(std::sync::atomic::AtomicBool);

#[as_govern::async_trait]
impl as_govern::Gate for Shut {
    async fn judge(
        &self,
        _: &as_govern::Proposal,
        _: &as_govern::Tally,
    ) -> Result<as_govern::Terms, as_govern::Refusal> {
        match self.0.load(std::sync::atomic::Ordering::SeqCst) {
            true => Err(as_govern::Refusal("closed today".into())),
            false => Ok(as_govern::Terms::default()),
        }
    }
}

#[tokio::test]
async fn rules_go_by_caller_space_and_type_and_a_budget_spans_the_peers() {
    let rules = "
        [[rules]]\ncaller = 'trial-*'\nspace = 'secret*'\nallow = false\nreason = 'not in the trial'
        [[rules]]\ntype = 'Refund'\naction = 'task'\nallow = false
        [[rules]]\ntool = 'call'\ncost = 2
        [[rules]]\ncaller = 'trial-*'\nbudget = 3";
    let first = Rig::start(rules).await;
    let second = first.member(rules).await;
    let (mut trial, mut staff) = (first.client("trial-1").await, first.client("staff").await);
    let secrets = json!({ "space": "secrets", "type": "Key" });
    let secret = json!({ "id": staff.ok("write", with(&secrets, json!({ "entry": 1 }))).await["id"] });
    for (tool, arguments) in [("read", &secrets), ("take", &secrets), ("page", &secret), ("cancel", &secret)] {
        trial.fails(tool, arguments, "refused: not in the trial").await;
    }
    let pointer = json!({ "answer-at": json!({ "space": "secrets", "type": "Key" }).to_string() });
    trial.fails("write", jobs(json!({ "entry": 1, "tags": pointer })), "reserved").await;
    staff.fails("write", jobs(json!({ "type": "Refund", "entry": 1 })), "a rule does not allow it").await;
    staff.ok("read", jobs(json!({ "type": "Refund" }))).await;

    trial.fails("write", r#"{"space": "jobs", "type": "Job", "entry": 1e999}"#, "float").await;
    let paid = json!({ "id": trial.ok("call", jobs(json!({ "entry": 1, "wait_seconds": 0 }))).await["id"] });
    let mut elsewhere = second.client("trial-1").await;
    elsewhere.fails("call", jobs(json!({ "entry": 2 })), "remaining budget").await;
    elsewhere.post(json!(3)).await;
    elsewhere.fails("write", jobs(json!({ "entry": 4 })), "remaining budget").await;
    elsewhere.ok("fetch", &paid).await;

    let ledger = first.run(Command::Export).await;
    let line = ledger.iter().find(|line| line["task"] == paid["id"]).unwrap();
    assert_eq!(
        [&line["subject"], &line["space"], &line["type"], &line["actor"]["name"]],
        ["call", "jobs", "Job", "trial-1"]
    );
    let used = second.run(Command::Usage).await.remove(1);
    assert_eq!([&used["tasks"], &used["cost"], &used["refused"]], [&json!(2), &json!(3.0), &json!(6)]);
    assert_eq!(first.run(Command::Verify { exported: false }).await[0]["records"], ledger.len() - 1);

    let taken = json!({ "id": staff.take().await["id"] });
    staff.fails("complete", with(&taken, json!({ "type": "Refund", "result": 1 })), "a rule does not allow it").await;
}

#[tokio::test]
async fn the_authorizer_judges_the_models_agent_and_no_tool_reaches_what_governs_the_fleet() {
    let home = tempfile::tempdir().unwrap();
    let peer = Peer::identity_in(home.path()).unwrap().id().clone();
    let settings = format!("[spaces.jobs]\nadmission = 'allowlist'\nallow = ['{peer}/staff']");
    std::fs::write(home.path().join("aspace.toml"), settings).unwrap();
    let rig = Rig::on(Peer::builder().home(home.path()), "").await;
    let (mut model, mut staff) = (rig.client("model").await, rig.client("staff").await);
    let id = staff.post(json!(1)).await;
    for (tool, arguments) in [("write", jobs(json!({ "entry": 1 }))), ("take", jobs(json!({}))), ("cancel", id.clone())]
    {
        model.fails(tool, arguments, &format!("does not let {peer}/model")).await;
    }
    for space in ["mcp.ledger", "a2a.main", "default/a2a.main", "fleet-control", agentspaces::ops::AUDIT_SPACE] {
        staff.fails("write", jobs(json!({ "space": space, "entry": 1 })), "governs the fleet").await;
        staff.fails("read", jobs(json!({ "space": space })), "governs the fleet").await;
    }
    for schema in ["aspace.Limit#v1", "agentspaces.govern.Record#v1"] {
        staff.fails("write", jobs(json!({ "type": schema, "entry": 1 })), "fleet's own").await;
    }
    staff.take().await;
    staff.fails("complete", with(&id, json!({ "type": "aspace.Limit#v1", "result": 1 })), "fleet's own").await;
    let used = rig.run(Command::Usage).await;
    assert_eq!([&used[0]["refused"], &used[1]["refused"]], [3, 13]);
}

#[tokio::test]
async fn the_ledger_drops_its_oldest_records_and_still_verifies() {
    let rig = Rig::start("ledger-records = 2").await;
    let mut client = rig.client("model").await;
    for _ in 0..3 {
        client.ok("status", json!({})).await;
    }
    eventually(async || rig.run(Command::Verify { exported: false }).await[0]["trimmed"].is_u64()).await;
}
