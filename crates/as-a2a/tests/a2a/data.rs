//! The data extension.

use agentspaces::Draft;
use as_a2a::govern::data::{Channel, Query, Request, SpaceSurface};
use as_a2a::govern::{Actor, Kind};

use super::*;

const GRANTS: &str = "[workspaces.blue]\n[workspaces.default]\ngrants = [\n\
    { caller = 'reader', structure = 'orders' },\n\
    { caller = 'trusted', structure = '*', write = true, clearance = 'confidential' },\n\
    { caller = 'narrow', structure = 'orders', type = 'Receipt', write = true },\n]";

async fn stocked() -> Rig {
    let rig = Rig::start(GRANTS).await;
    for label in ["", "public", "confidential", "restricted", "misspelt"] {
        let draft = Draft::named("Order", &agentspaces::Value::of(&json!({ "label": label })).unwrap()).unwrap();
        let draft = if label.is_empty() { draft } else { draft.tag("classification", label).unwrap() };
        rig.peer.space("default/orders").unwrap().write_draft(draft).await.unwrap();
    }
    rig
}

fn orders() -> Value {
    json!({ "structure": "orders", "type": "Order" })
}

async fn labels(caller: &Caller, query: Value) -> Vec<Value> {
    let found = caller.ok("structures/query", query).await;
    found["entries"].as_array().unwrap().iter().map(|it| it["entry"]["label"].clone()).collect()
}

#[tokio::test]
async fn the_surface_judges_grants_and_classification_as_the_caller() {
    let rig = stocked().await;
    let (reader, trusted) = (rig.caller("reader").await, rig.caller("trusted").await);
    assert_eq!(labels(&reader, orders()).await, ["", "public"]);
    assert_eq!(labels(&trusted, orders()).await, ["", "public", "confidential"]);
    assert_eq!(
        labels(&trusted, json!({ "structure": "orders", "type": "Order", "where": ["label = public"] })).await,
        ["public"]
    );
    assert_eq!(
        trusted.code("structures/query", json!({ "structure": "orders", "type": "Order", "where": ["?"] })).await,
        -32602
    );

    let namesake = rig.stranger().with("x-api-key", &rig.key("trusted", "blue").await);
    for (caller, query) in [
        (&rig.caller("nobody").await, orders()),
        (&rig.caller("narrow").await, orders()),
        (&namesake, orders()),
        (&reader, json!({ "structure": "others", "type": "Order" })),
        (&trusted, json!({ "structure": "a2a.main", "type": "agentspaces.a2a.Answer#v1" })),
        (&trusted, json!({ "structure": "orders", "type": "aspace.DeadLetter#v1" })),
    ] {
        assert_eq!(caller.code("structures/query", query.clone()).await, GOVERNANCE_REFUSAL, "{query}");
    }
    assert!(rig.usage("nobody").await["refused"] == 1 && rig.usage("reader").await["bytesOut"].as_u64() > Some(0));
}

#[tokio::test]
async fn a_write_needs_its_grant_and_is_labelled_as_the_callers() {
    let rig = stocked().await;
    let (reader, trusted) = (rig.caller("reader").await, rig.caller("trusted").await);
    let write = |tags| json!({ "structure": "orders", "operation": "write", "type": "Order", "entry": { "label": "new" }, "tags": tags });
    assert_eq!(reader.code("structures/exec", write(json!({}))).await, GOVERNANCE_REFUSAL);
    assert_eq!(
        trusted.code("structures/exec", write(json!({ "classification": "restricted" }))).await,
        GOVERNANCE_REFUSAL
    );
    let id = trusted.ok("structures/exec", write(json!({ "caller": "reader" }))).await["id"].take();
    let found = trusted.ok("structures/query", orders()).await["entries"].take();
    assert_eq!(found[3]["tags"], json!({ "caller": "trusted", "classification": "confidential", "taint": "foreign" }));

    let remove = |id| json!({ "structure": "orders", "operation": "remove", "type": "Order", "id": id });
    assert_eq!(trusted.code("structures/exec", remove(&found[0]["id"])).await, -32602);
    trusted.ok("structures/exec", remove(&id)).await;
    assert_eq!(labels(&trusted, orders()).await, ["", "public", "confidential"]);
}

#[tokio::test]
async fn an_identity_that_is_asserted_missing_or_without_the_system_token_gets_nothing() {
    let rig = stocked().await;
    let asserting = |caller: Caller| {
        ["x-caller", "x-forwarded-user", "x-on-behalf-of"].iter().fold(caller, |it, name| it.with(name, "trusted"))
    };
    assert_eq!(labels(&asserting(rig.caller("reader").await), orders()).await, ["", "public"]);
    assert_eq!(asserting(rig.stranger()).rpc("structures/query", orders()).await["status"], 401);

    let grants = [(WORKSPACE.into(), settings(GRANTS).workspaces[WORKSPACE].grants.clone())].into();
    let surface = Arc::new(SpaceSurface::new(rig.peer.ops().spaces().clone(), grants));
    let ((channel, token), (_, another)) = (Channel::new(surface.clone()), Channel::new(surface));
    let actor = Actor { name: "trusted".into(), kind: Kind::Agent, workspace: WORKSPACE.into() };
    for (token, actor, answered) in
        [(&token, Some(&actor), true), (&token, None, false), (&another, Some(&actor), false)]
    {
        let query = Request::Query(serde_json::from_value::<Query>(orders()).unwrap());
        assert_eq!(channel.forward(rig.gateway.ledger(), token, actor, query).await.unwrap().is_ok(), answered);
    }
}
