//! Messages, tasks and streams, in both versions.

use agentspaces::Draft;
use agentspaces::wire::ad::Action;

use super::*;

fn anything() -> Offer {
    Offer { accepts: vec!["*/*".into()], ..Offer::new("main") }
}

#[tokio::test]
async fn every_kind_of_part_crosses_both_versions() {
    let rig = Rig::start("").await;
    let (caller, _worker) = (rig.caller("acme").await, rig.offer(anything(), act).await);
    let old = json!([
        { "kind": "text", "text": "é" },
        { "kind": "data", "data": { "n": 18_446_744_073_709_551_615_u64, "none": null } },
        { "kind": "file", "file": { "bytes": "AAE=", "name": "a.bin", "mimeType": "image/png" } },
        { "kind": "file", "file": { "uri": "https://files.example/b" } },
    ]);
    let new = json!([
        { "text": "é" },
        { "data": old[1]["data"] },
        { "raw": "AAE=", "filename": "a.bin", "mediaType": "image/png" },
        { "url": "https://files.example/b" },
    ]);
    let params = json!({ "message": { "kind": "message", "messageId": "m", "role": "user", "parts": old } });
    let task = caller.with("a2a-version", "").ok("message/send", params).await;
    assert_eq!([&task["kind"], &task["status"]["state"], &task["history"][0]["role"]], ["task", "completed", "user"]);
    assert_eq!(task["artifacts"][0]["parts"], old);
    assert_eq!(caller.get(&task["id"]).await["artifacts"][0]["parts"], new);

    let mut deepest = message("");
    deepest["message"]["parts"] = json!([{ "data": (0..56).fold(json!(1), |inner, _| json!([inner])) }]);
    assert_eq!(state(&caller.ok("SendMessage", deepest).await["task"]), "COMPLETED");
    let large = "x".repeat(3 << 20);
    assert!(answer(&caller.say(&large).await) == large);
}

#[tokio::test]
async fn what_is_malformed_or_cannot_be_taken_gets_the_protocols_error_and_starts_nothing() {
    let rig = Rig::start("max-request-bytes = 4096").await;
    let (caller, worker) = (rig.caller("acme").await, rig.serve().await);
    let with = |key: &str, value| {
        let mut params = message("hello");
        params["message"][key] = value;
        request("SendMessage", params)
    };
    for (body, code) in [
        ("{".into(), -32700),
        ("[".repeat(1000), -32700),
        ("[]".into(), -32600),
        (r#"{"id":1,"method":"GetTask"}"#.into(), -32600),
        (request("SendMessage", message(&"x".repeat(5000))), -32600),
        (request("message/send", message("hello")), -32601),
        (request("Nothing", json!({})), -32601),
        (request("GetTask", json!({ "id": 7 })), -32602),
        (with("parts", json!([])), -32602),
        (with("parts", json!([{ "text": "a", "url": "b" }])), -32602),
        (with("parts", json!([{ "raw": "not base64!" }])), -32602),
        (with("parts", json!([{ "data": (0..57).fold(json!(1), |inner, _| json!([inner])) }])), -32602),
        (with("contextId", json!("a\0b")), -32602),
        (with("taskId", json!("unknown")), -32001),
        (with("metadata", json!({ "skill": "another" })), -32004),
        (with("parts", json!([{ "data": {} }])), -32005),
        (with("parts", json!([{ "raw": "AA==", "mediaType": "text/plain" }])), -32005),
    ] {
        assert_eq!(caller.raw(body.clone()).await["error"]["code"], code, "{body:.200}");
    }
    assert_eq!(caller.with("a2a-version", "2.0").code("SendMessage", message("hello")).await, -32009);
    assert_eq!(caller.with("content-type", "text/plain").code("SendMessage", message("hello")).await, -32005);
    assert_eq!((state(&caller.say("hello").await), worker.runs()), ("COMPLETED", 1));
}

#[tokio::test]
async fn a_task_that_needs_input_takes_one_follow_up_on_any_replica() {
    let rig = Rig::start("").await;
    let (caller, _worker, other) = (rig.caller("acme").await, rig.serve().await, rig.replica().await);
    let asked = caller.say("ask").await;
    assert_eq!((state(&asked), reason(&asked)), ("INPUT_REQUIRED", "which?"));
    let mut following = caller.stream("SubscribeToTask", json!({ "id": asked["id"] })).await;
    assert_eq!(following.next().await.unwrap()["task"], asked);

    let mut astray = follow_up(&asked["id"], "that");
    astray["message"]["contextId"] = "another".into();
    assert_eq!(caller.code("SendMessage", astray).await, -32602);
    let done = caller.at(&other).ok("SendMessage", follow_up(&asked["id"], "this")).await["task"].take();
    assert_eq!((&done["id"], state(&done), answer(&done)), (&asked["id"], "COMPLETED", "this"));
    let said: Vec<_> = done["history"].as_array().unwrap().iter().map(|it| it["parts"][0]["text"].clone()).collect();
    assert_eq!(said, ["ask", "which?", "this"]);
    assert_eq!(state(&following.rest().await.pop().unwrap()["statusUpdate"]), "COMPLETED");
    assert_eq!(caller.get(&asked["id"]).await, done);
    assert_eq!(caller.code("SendMessage", follow_up(&asked["id"], "again")).await, -32004);
    assert_eq!(caller.code("SubscribeToTask", json!({ "id": asked["id"] })).await, -32004);
}

#[tokio::test]
async fn cancelling_ends_a_task_that_runs_or_waits_and_no_other() {
    let rig = Rig::start("").await;
    let (caller, _worker, other) = (rig.caller("acme").await, rig.serve().await, rig.replica().await);
    for at in [&rig, &other] {
        let running = caller.start("linger").await;
        eventually(async || reason(&caller.at(at).get(&running).await) == "lingering").await;
        assert_eq!(caller.code("SendMessage", follow_up(&running, "more")).await, -32004);
        for id in [running, caller.say("ask").await["id"].take()] {
            assert_eq!(state(&caller.at(at).ok("CancelTask", json!({ "id": id })).await), "CANCELED");
            eventually(async || state(&caller.get(&id).await) == "CANCELED").await;
            assert_eq!(caller.code("SendMessage", follow_up(&id, "more")).await, -32004);
        }
    }
    assert_eq!(caller.code("CancelTask", json!({ "id": caller.say("hello").await["id"] })).await, -32002);
}

#[tokio::test]
async fn a_stream_shows_output_as_it_comes_and_a_second_attempt_replaces_the_firsts() {
    let rig = Rig::start("").await;
    let gate = Arc::new(tokio::sync::Semaphore::new(0));
    let handler = {
        let gate = gate.clone();
        move |request: Request| {
            let gate = gate.clone();
            async move {
                request.emit(Output::text(format!("attempt {}", request.attempt)))?;
                gate.acquire().await?.forget();
                if request.attempt == 1 { Err(Failure::Retry("no".into())) } else { Ok(Output::text(", done")) }
            }
        }
    };
    let (caller, _worker) = (rig.caller("acme").await, rig.offer(Offer::new("main"), handler).await);
    let mut events = caller.stream("SendStreamingMessage", message("go")).await;
    let id = events.next().await.unwrap()["task"]["id"].take();
    assert_eq!(state(&events.next().await.unwrap()["statusUpdate"]), "WORKING");
    for (text, append) in [("attempt 1", false), ("attempt 2", false), (", done", true)] {
        let update = events.next().await.unwrap()["artifactUpdate"].take();
        assert_eq!((&update["artifact"]["parts"][0]["text"], &update["append"]), (&json!(text), &json!(append)));
        assert_eq!(update["lastChunk"], append);
        gate.add_permits(1);
    }
    assert_eq!(events.rest().await.iter().map(|it| state(&it["statusUpdate"])).collect::<Vec<_>>(), ["COMPLETED"]);
    assert_eq!(caller.get(&id).await["artifacts"][0]["parts"], json!([{ "text": "attempt 2" }, { "text": ", done" }]));
}

#[tokio::test]
async fn a_failure_tells_the_caller_nothing_of_its_cause() {
    let rig = Rig::start("").await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let failed = caller.say("crash").await;
    for task in [caller.get(&failed["id"]).await, failed] {
        assert!(state(&task) == "FAILED" && !task.to_string().contains("swordfish"), "{task}");
    }
    assert!(rig.everything().await.contains("swordfish"));
}

#[tokio::test]
async fn a_list_is_paged_filtered_and_latest_first() {
    let rig = Rig::start("").await;
    let (caller, _worker, mut ids) = (rig.caller("acme").await, rig.serve().await, Vec::new());
    let asked = caller.say("ask").await;
    for _ in 0..5 {
        ids.insert(0, caller.say("hello").await["id"].take());
    }
    let waiting = caller.ok("ListTasks", json!({ "status": "TASK_STATE_INPUT_REQUIRED" })).await;
    assert_eq!(waiting["tasks"], json!([asked]));
    tokio::time::sleep(Duration::from_millis(2)).await;
    ids.insert(0, caller.ok("SendMessage", follow_up(&asked["id"], "this")).await["task"]["id"].take());

    let (mut listed, mut token) = (Vec::new(), json!(""));
    for more in [true, false] {
        let mut page = caller.ok("ListTasks", json!({ "pageSize": 4, "pageToken": token })).await;
        token = page["nextPageToken"].take();
        assert!(
            page["totalSize"] == 6 && (token != "") == more && page["tasks"][0].get("artifacts").is_none(),
            "{page}"
        );
        listed.extend(page["tasks"].as_array().unwrap().iter().map(|task| task["id"].clone()));
    }
    assert_eq!(listed, ids);
    let one = caller.ok("ListTasks", json!({ "contextId": asked["contextId"], "includeArtifacts": true })).await;
    assert_eq!((&one["totalSize"], answer(&one["tasks"][0])), (&json!(1), "this"));
    assert_eq!(caller.code("ListTasks", json!({ "pageSize": 101 })).await, -32602);
}

#[tokio::test]
async fn an_idempotency_key_starts_one_task_for_each_caller() {
    let rig = Rig::start("[[rules]]\nbudget = 1").await;
    let (worker, caller) = (rig.serve().await, rig.caller("acme").await.with("idempotency-key", "k"));
    let first = caller.say("one").await;
    assert_eq!(caller.say("one").await, first);
    assert_eq!(answer(&rig.caller("other").await.with("idempotency-key", "k").say("two").await), "two");
    let used = rig.usage("acme").await;
    assert_eq!((worker.runs(), &used["cost"], &used["refused"]), (2, &json!(1.0), &json!(0)));

    let rejected = caller.with("idempotency-key", "again");
    assert_eq!(state(&rejected.say("ask").await), "REJECTED");
    let rig = rig.reconfigure("").await;
    let id = rejected.at(&rig).say("ask").await["id"].take();
    for _ in 0..2 {
        let task = caller.at(&rig).ok("SendMessage", follow_up(&id, "ask again")).await["task"].take();
        assert_eq!((state(&task), task["history"].as_array().unwrap().len()), ("INPUT_REQUIRED", 4));
    }
}

#[tokio::test]
async fn one_key_sent_to_two_replicas_at_once_is_one_task_and_one_charge() {
    let rig = Rig::start("").await;
    let (caller, _worker, other) = (rig.caller("acme").await, rig.serve().await, rig.replica().await);
    for round in 0..10 {
        let here = caller.with("idempotency-key", &round.to_string());
        let there = here.at(&other);
        for id in <[_; 2]>::from(tokio::join!(here.start("hello"), there.start("hello"))) {
            eventually(async || state(&caller.get(&id).await) == "COMPLETED").await;
        }
    }
    eventually(async || rig.usage("acme").await["cost"] == 10.0).await;
}

#[tokio::test]
async fn an_agent_that_knows_nothing_of_the_protocol_can_be_exposed() {
    let rig = Rig::start("").await;
    let (caller, sums) = (rig.caller("acme").await, rig.peer.space("sums").unwrap());
    let mut card = rig.peer.ops().discovery().agent_card("adder").unwrap();
    let (consumes, produces, space) = (vec!["Terms".into()], vec!["Sum".into()], Some("sums".into()));
    card.actions = Some(vec![Action {
        name: "add".into(),
        description: "Adds".into(),
        consumes,
        produces,
        space,
        kind: "take".into(),
    }]);
    let _advertised = rig.peer.ops().discovery().advertise(card).unwrap();
    assert_eq!(caller.document("agent-card").await["skills"], json!([]));
    rig.run(Command::Expose { workspace: WORKSPACE.into(), agent: "adder".into() }).await;
    assert_eq!(caller.document("agent-card").await["skills"][0]["description"], "Adds");

    let mut params = message("");
    params["message"]["parts"] = json!([{ "data": [2, 3] }]);
    let take = async || sums.take(&Template::named("Terms"), PATIENCE, PATIENCE).await.unwrap().unwrap();
    let add = async {
        let taken = take().await;
        let sum: u32 = taken.to::<Vec<u32>>().unwrap().iter().sum();
        taken.complete(Draft::named("Sum", &agentspaces::Value::of(&sum).unwrap()).unwrap()).await.unwrap();
    };
    assert_eq!(
        tokio::join!(caller.ok("SendMessage", params), add).0["task"]["artifacts"][0]["parts"],
        json!([{ "data": 5 }])
    );

    let (id, taken) = (caller.start("never mind").await, take().await);
    caller.ok("CancelTask", json!({ "id": id })).await;
    soon(taken.hold().over()).await;
}

#[tokio::test]
async fn a_number_that_would_be_rounded_is_refused_by_name() {
    let rig = Rig::start("").await;
    let (caller, worker, mut params) = (rig.caller("acme").await, rig.offer(anything(), act).await, message(""));
    params["message"]["parts"] = json!([{ "data": "NUMBER" }]);
    for (number, words) in [
        ("18446744073709551616", "is outside 64 bits"),
        ("-9223372036854775809", "is outside 64 bits"),
        ("0.12345678901234567890123", "does not fit a 64-bit float"),
    ] {
        let answer = caller.raw(request("SendMessage", params.clone()).replace("\"NUMBER\"", number)).await;
        assert_eq!([&answer["id"], &answer["error"]["code"]], [1, -32602], "{answer}");
        assert!(answer["error"]["message"].as_str().unwrap().contains(&format!("{number} {words}")), "{answer}");
    }
    assert_eq!(worker.runs(), 0);
}

#[tokio::test]
async fn a_task_and_its_answer_last_as_long_as_the_cell_keeps_them() {
    let rig = Rig::start("keep = '5m'").await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let id = caller.say("hello").await["id"].as_str().unwrap().parse().unwrap();
    let space = rig.gateway.cell().space(WORKSPACE).unwrap();
    let turn = space.inspect(id).await.unwrap().unwrap().task.unwrap();
    let answer = space.outcome(id, Duration::ZERO).await.unwrap();
    let answer = agentspaces::space::Outcome::into_results(answer).unwrap().remove(0);
    assert_eq!([turn, answer].map(|found| (found.expires - found.issued.millis + 500) / 1000), [300, 300]);

    let refused = Gateway::start(rig.peer.ops(), settings("keep = '8d'"), Plugins::default()).await;
    assert!(refused.err().unwrap().to_string().contains("`keep` is from 1m to 7d"));
}
