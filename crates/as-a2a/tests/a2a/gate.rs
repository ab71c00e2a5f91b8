//! The value gate, budgets, and the ceiling.

use as_a2a::govern::{Action, Gate, Proposal, Refusal, Tally, Terms, async_trait};
use parking_lot::Mutex;

use super::*;

#[tokio::test]
async fn rules_go_by_caller_skill_and_workspace_and_a_refusal_is_final_with_its_reason() {
    let rules = "[[rules]]\ncaller = 'banned-*'\nallow = false\nreason = 'ask us first'\n\
                 [workspaces.default]\n[workspaces.another]\n[[rules]]\nworkspace = 'another'\nallow = false\n\
                 [[rules]]\ncaller = 'rich'\nvalue = 10\n\
                 [[rules]]\nskill = 'dear'\ncost = 5\nvalue = 4";
    let rig = Rig::start(rules).await;
    let (main, dear) = (rig.serve().await, rig.offer(Offer::new("dear"), act).await);
    let banned = rig.caller("banned-one").await;
    let refused = banned.say("hello").await;
    assert_eq!((state(&refused), reason(&refused)), ("REJECTED", "ask us first"));
    assert_eq!(state(&banned.get(&refused["id"]).await), "REJECTED");
    assert_eq!(banned.code("SendMessage", follow_up(&refused["id"], "please")).await, -32004);

    let mut params = message("hello");
    params["message"]["metadata"] = json!({ "skill": "dear" });
    let (poor, rich) = (rig.caller("poor").await, rig.caller("rich").await);
    assert!(reason(&poor.ok("SendMessage", params.clone()).await["task"]).contains("more than it is worth"));
    assert_eq!(
        [state(&rich.ok("SendMessage", params).await["task"]), state(&poor.say("hello").await)],
        ["COMPLETED"; 2]
    );
    assert_eq!((main.runs(), dear.runs(), &rig.usage("rich").await["cost"]), (1, 1, &json!(5.0)));
}

#[tokio::test]
async fn budgets_hold_across_replicas_and_against_a_rush() {
    let rig = Rig::start("[[rules]]\ncost = 0.1\nbudget = 0.3\nworkspace-budget = 0.7\nper = 'month'").await;
    let (worker, other, caller) = (rig.serve().await, rig.replica().await, rig.caller("acme").await);
    for (at, expected) in
        [(&rig, "COMPLETED"), (&other, "COMPLETED"), (&rig, "COMPLETED"), (&other, "REJECTED"), (&rig, "REJECTED")]
    {
        assert_eq!(state(&caller.at(at).say("hello").await), expected);
    }
    let hasty = rig.caller("hasty").await;
    let rush = futures_util::future::join_all((0..20).map(|_| hasty.say("hello"))).await;
    assert_eq!(rush.iter().filter(|task| state(task) == "COMPLETED").count(), 3);

    let last = other.caller("last").await;
    assert_eq!(state(&last.say("hello").await), "COMPLETED");
    assert!(reason(&last.say("hello").await).contains("workspace's remaining budget"));
    assert_eq!(worker.runs(), 7);
}

#[tokio::test]
async fn what_a_task_really_cost_replaces_what_was_expected() {
    let rig = Rig::start("[[rules]]\nbudget = 3").await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    for text in ["cost 0.25", "cost 0.25", "cost 0", "cost 1.75"] {
        assert_eq!(state(&caller.say(text).await), "COMPLETED");
    }
    assert_eq!(state(&caller.say("hello").await), "REJECTED");
    let used = rig.usage("acme").await;
    assert_eq!([&used["tasks"], &used["refused"], &used["bytesIn"], &used["bytesOut"]], [4, 1, 33, 16]);
    assert_eq!(used["cost"], 2.25);
}

#[derive(Default)]
struct Noting(Mutex<Vec<Proposal>>);

#[async_trait]
impl Gate for Noting {
    async fn judge(&self, proposal: &Proposal, _: &Tally) -> Result<Terms, Refusal> {
        self.0.lock().extend((proposal.action == Action::Task).then(|| proposal.clone()));
        Ok(Terms::default())
    }
}

#[tokio::test]
async fn the_gate_judges_a_task_once_and_its_decision_is_on_the_ledger_before_the_work() {
    let (gate, peer) = (Arc::new(Noting::default()), Peer::builder().start().await.unwrap());
    let rig = Arc::new(Rig::on(peer, "", Plugins { gate: Some(gate.clone()), ..Plugins::default() }).await);
    let (caller, inner) = (rig.caller("acme").await, rig.clone());
    let handler = move |request: Request| {
        let store = inner.peer.ops().group().local().store().unwrap();
        let mut lines = store.scan(b"ledger/").map(|pair| String::from_utf8_lossy(&pair.unwrap().1).into_owned());
        let recorded = lines.any(|line| line.contains("admitted") && line.contains(&request.entry.to_string()));
        async move {
            assert!(recorded);
            if request.attempt == 1 { Err(Failure::Retry("again".into())) } else { act(request).await }
        }
    };
    let worker = rig.offer(Offer::new("main"), handler).await;
    let asked = caller.say("ask").await;
    assert_eq!(answer(&caller.ok("SendMessage", follow_up(&asked["id"], "this")).await["task"]), "this");
    let judged = gate.0.lock().clone();
    assert_eq!((worker.runs(), judged.len(), judged[0].actor.name.as_str()), (4, 1, "acme"));

    // The entry is our own agent's, whoever asked for it.
    let report = rig.gateway.cell().space(WORKSPACE).unwrap().inspect(judged[0].task.unwrap()).await.unwrap().unwrap();
    assert_eq!(report.task.unwrap().issuer.peer(), *rig.peer.id());
}

#[tokio::test]
async fn acceptance_refuses_past_its_ceilings_until_a_task_ends() {
    let rig = Rig::start("max-open = 3\nmax-open-per-caller = 2").await;
    let (caller, other, _worker) = (rig.caller("acme").await, rig.caller("other").await, rig.serve().await);
    let first = [caller.start("linger").await, caller.start("linger").await];
    caller.is_refused(429, "too many").await;
    other.start("linger").await;
    other.is_refused(429, "too many").await;

    let rig = rig.reconfigure("max-open = 3").await;
    other.at(&rig).is_refused(429, "too many").await;
    caller.at(&rig).ok("CancelTask", json!({ "id": first[0] })).await;
    eventually(async || other.at(&rig).rpc("SendMessage", message("hello")).await["status"] == 200).await;
}

#[tokio::test]
async fn a_rule_that_could_never_hold_stops_the_start() {
    let peer = Peer::builder().start().await.unwrap();
    for (rule, words) in [
        ("peer = 'far'\nallow = false", "needs the action delegate"),
        ("workspace = 'fnance'\nallow = false", "not listed"),
        ("caller = '*-trial'\nallow = false", "not at a name's end"),
        ("budget = nan", "no number"),
        ("per = 'day'", "sets neither"),
    ] {
        let started = Gateway::start(peer.ops(), settings(&format!("[[rules]]\n{rule}")), Plugins::default()).await;
        assert!(started.err().expect(rule).to_string().contains(words), "{rule}");
    }
}

#[tokio::test]
async fn metadata_is_metered_like_content() {
    let rig = Rig::start("").await;
    let (caller, _worker, mut params) = (rig.caller("acme").await, rig.serve().await, message("x"));
    params["message"]["metadata"] = json!({ "bulk": "x".repeat(1000) });
    params["metadata"] = params["message"]["metadata"].clone();
    caller.ok("SendMessage", params).await;
    assert!(rig.usage("acme").await["bytesIn"].as_u64() > Some(2000));
}
