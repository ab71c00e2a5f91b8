//! What a console shows, and its commands.

use agentspaces::space::Draft;

use super::*;

impl Stream {
    /// The next event's name, id and data.
    async fn event(&mut self) -> (String, u64, Value) {
        loop {
            let frame = self.through("\n\n").await.unwrap();
            let field = |name: &str| frame.lines().find_map(|line| line.strip_prefix(name));
            if let (Some(name), Some(id), Some(data)) = (field("event: "), field("id: "), field("data: ")) {
                return (name.into(), id.parse().unwrap(), serde_json::from_str(data).unwrap());
            }
        }
    }
}

/// Every item of a paged list, by its links.
async fn pages(api: &Caller, path: &str, name: &str) -> Vec<Value> {
    let (mut next, mut items) = (Some(path.to_owned()), Vec::new());
    while let Some(path) = next {
        let page = api.get(&path).await;
        items.extend(page.list(name));
        next = page.ok()["_links"]["next"]["href"].as_str().map(|href| href[1..].into());
        assert_eq!(next.is_some(), page.ok()["cursor"].is_string());
    }
    items
}

#[tokio::test]
async fn sums_series_and_metrics_follow_the_work() {
    let rig = Rig::start().await;
    let (api, space) = (&rig.api, "s%22");
    api.lines().post(&format!("/spaces/{space}/entries?type=T"), numbers(0..5)).await.lines();
    api.settle(&api.take(space, "").await, "complete?type=R", 1).await.ok();
    api.settle(&api.take(space, "").await, "fail", json!({ "error": "", "fatal": true })).await.ok();
    api.settle(&api.take(space, "").await, "release", "").await.ok();
    api.take(space, "lease=1h").await;

    let overview = api.get("/overview").await.ok();
    let names = ["members", "written", "queued", "backlog", "inProgress", "completed", "dead"];
    assert_eq!(names.map(|name| &overview[name]), [1, 6, 3, 2, 1, 2, 1]);
    assert_eq!(overview["perWorker"], json!({ format!("{}/main", rig.peer.id()): 2 }));
    assert_eq!(api.get(&format!("/spaces/{space}")).await.ok(), overview["spaces"][0]);

    let sum = |series: &Value, name: &str| -> u64 {
        series["points"].as_array().unwrap().iter().map(|point| point[name].as_u64().unwrap()).sum()
    };
    let settled =
        |it: &Value| sum(it, "taken") == 4 && it["points"].as_array().unwrap().last().unwrap()["backlog"] == 2;
    let series = api.until(&format!("/series?space={space}"), settled).await;
    assert_eq!(["written", "completed", "retried", "dead"].map(|name| sum(&series, name)), [6, 2, 1, 1]);
    let points = series["points"].as_array().unwrap();
    assert!(points.iter().all(|point| point["latency"]["p99"].is_u64() == (point["completed"] != 0)));
    assert_eq!(sum(&api.get("/series").await.ok(), "completed"), 2);
    assert_eq!(sum(&api.get(&format!("/series?since={}", points.last().unwrap()["atMillis"])).await.ok(), "taken"), 0);

    let metrics = api.get("metrics").await.text;
    let value = |name: &str, labels: &str| {
        let start = format!(r#"aspace_{name}{{space="s\""{labels}}} "#);
        let line = metrics.lines().find_map(|line| line.strip_prefix(&start));
        line.unwrap_or_else(|| panic!("no {start} in {metrics}")).parse::<f64>().unwrap()
    };
    assert_eq!([value("queue_depth", r#",type="T""#), value("attempts_total", "")], [2.0, 4.0]);
    assert_eq!([value("dead_letters_total", ""), value("task_latency_seconds_count", "")], [1.0, 2.0]);
    assert!(value("oldest_task_age_seconds", r#",type="T""#) > 0.0);
    rig.peer.ops().group().local().count(agentspaces::node::Dropped::Malformed);
    assert!(api.get("metrics").await.text.contains("aspace_dropped_total{cause=\"malformed\"} 1\n"));

    rig.stranger().get("readyz").await.ok();
    let Rig { api, server: _server, peer } = rig;
    peer.stop().await;
    api.get("readyz").await.fails(503, "stopped");
    api.get("healthz").await.ok();
}

#[tokio::test]
async fn events_resume_where_they_left_off_or_say_that_they_cannot() {
    let rig = Rig::start().await;
    let api = &rig.api;
    api.write("s", 0).await;
    let (mut all, mut only) = (api.stream("/events").await, api.stream("/events?space=t").await);
    let (first, second) = (api.write("s", 1).await, api.write("t", 2).await);
    let (name, seq, data) = all.event().await;
    assert_eq!([&data["entryId"], &data["space"], &data["kind"], &data["entryType"]], [&first, "s", "written", "T"]);
    assert_eq!((&*name, &data["seq"]), ("activity", &json!(seq)));
    let resumed = api.with("last-event-id", &seq.to_string());
    for mut stream in [
        resumed.stream("/events?last=9").await,
        api.stream(&format!("/events?after={seq}")).await,
        api.stream("/events?last=1").await,
    ] {
        assert_eq!(stream.event().await.2["entryId"], second);
    }
    assert_eq!(only.event().await.2["entryId"], second);
    drop((all, only));

    let drafts = vec![Draft::named("T", &agentspaces::Value::Null).unwrap(); 32_768 + 4];
    rig.peer.space("many").unwrap().batched().write_all(drafts).await.unwrap();
    let mut behind = resumed.stream("/events").await;
    assert_eq!(behind.event().await, ("gap".into(), seq + 5, json!({ "reason": "behind", "missed": 5 })));
    assert_eq!(behind.event().await.1, seq + 6);

    let Rig { api, .. } = &Rig::on(rig.peer, usual()).await;
    let third = api.write("s", 3).await;
    let mut stale = api.stream(&format!("/events?after={seq}")).await;
    assert_eq!(stale.event().await.2["reason"], "restarted");
    assert_eq!(stale.event().await.2["entryId"], third);
}

#[tokio::test]
async fn a_task_shows_its_causes_and_results_and_lists_come_in_pages() {
    let Rig { api, .. } = &Rig::start().await;
    let root = api.write("chain", 0).await;
    for number in 1..4 {
        api.settle(&api.take("chain", "").await, "complete?type=T", number).await.ok();
    }
    let top = api.get(&format!("/tasks/{root}")).await.ok();
    let chain = top["results"].as_array().unwrap();
    assert_eq!((each(chain, "state"), &top["moreKin"]), (json!(["done", "done", "available"]), &json!(false)));
    let last = api.get(&format!("/tasks/{}", chain[2]["id"].as_str().unwrap())).await.ok();
    assert_eq!(each(last["causes"].as_array().unwrap(), "id"), json!([chain[1]["id"], chain[0]["id"], root]));
    assert!(last["why"].as_str().unwrap().contains("no worker"));
    assert_eq!(
        each(&pages(api, "/spaces/chain/browse?limit=2&state=done", "entries").await, "entry"),
        json!([2, 1, 0])
    );

    for number in 0..5 {
        api.write("s", json!(format!("Job {number}"))).await;
        api.settle(&api.take("s", "attempts=1").await, "fail", json!({ "error": "no" })).await.ok();
    }
    assert_eq!(each(&pages(api, "/spaces/s/browse?type=T&q=job+3", "entries").await, "entry"), json!(["Job 3"]));
    let dead = pages(api, "/spaces/s/dead?limit=2", "dead").await;
    assert_eq!((dead.len(), &dead), (5, &api.lines().get("/spaces/s/dead").await.lines()));
    api.get("/spaces/s/browse?state=gone").await.fails(400, "superseded");
    api.get("/spaces/s/dead?cursor=x").await.fails(400, "`cursor`");
}

#[tokio::test]
async fn every_command_takes_effect_and_is_audited_under_its_tokens_name() {
    let Rig { api, .. } = &Rig::start().await;
    let ids = api.lines().post("/spaces/s/entries?type=T&batch=b", numbers(0..3)).await.lines();
    let direct = async |action| api.post("/commands/directive", json!({ "action": action, "target": "main" })).await;
    assert_eq!(direct("PAUSE").await.ok()["operator"], "ada");
    assert_eq!(api.post("/spaces/s/takes?type=T", "").await.status, 204);
    assert_eq!(each(&api.get("/directives").await.list("directives"), "action"), json!(["PAUSE"]));
    direct("STOP").await.fails(400, "DRAIN");
    direct("RESUME").await.ok();
    api.take("s", "").await;

    let first = json!({ "entryId": ids[0]["id"] });
    assert_eq!(api.post("/commands/cancel", &first).await.ok()["entryId"], ids[0]["id"]);
    api.post("/commands/cancel", &first).await.fails(409, "already ended");
    assert_eq!(api.lines().post("/commands/cancel", &ids[1]).await.lines(), ids[1..2]);
    assert_eq!(api.post("/commands/cancel?batch=b", "").await.lines(), ids[2..]);
    let again = api.post("/commands/retry", &first).await.ok()["entryId"].clone();
    assert_eq!(api.take("s", "").await["id"], again);

    api.post("/spaces/s/limits", json!({ "runing": 1 })).await.fails(400, "runing");
    assert_eq!(
        each(&api.post("/spaces/s/limits", json!({ "running": 0 })).await.list("limits"), "running"),
        json!([0])
    );
    let restock = async |args| api.post("/commands/restock", json!({ "args": args })).await;
    assert_eq!(restock(json!({ "item": "pears" })).await.ok()["message"], "ordered pears");
    restock(json!({ "item": 1 })).await.fails(422, "is text");
    restock(json!({})).await.fails(400, "item");
    api.post("/commands/restock", r#"{"args": {"item": 18446744073709551616}}"#).await.fails(400, "outside 64 bits");
    api.post("/commands/none", "").await.fails(404, "no command");

    let log = pages(api, "/audit?limit=5", "audit").await;
    let kinds = Vec::from_iter(log.iter().rev().map(|it| (it["kind"].as_str().unwrap(), it["detail"] != "")));
    let expected =
        [("directive", 2, 0), ("cancel", 2, 1), ("cancel", 2, 0), ("retry", 1, 0), ("limit", 1, 0), ("command", 2, 1)];
    let expected =
        expected.map(|(kind, tried, failed)| [vec![(kind, false); tried], vec![(kind, true); failed]].concat());
    assert_eq!(kinds, expected.concat());
    assert!(log.iter().all(|record| record["operator"] == "ada"));
}

#[tokio::test]
async fn members_workers_and_panels_are_shown() {
    let rig = Rig::start().await;
    let (api, ticket) = (&rig.api, rig.peer.invite(agentspaces::Invitation::default()).await.unwrap());
    let other = Peer::builder().join(agentspaces::Join::ticket(ticket)).start().await.unwrap();
    let (space, template) = (other.space("s").unwrap(), agentspaces::Template::named("T"));
    let workers = tokio::select! {
        ended = space.work(&template, agentspaces::WorkOptions::default(), |_| async { Ok(()) }) => panic!("{ended:?}"),
        workers = api.until("/workers", |it| it["_embedded"]["workers"][0].is_object()) => workers,
    };
    assert_eq!(workers["_embedded"]["workers"][0]["peer"], json!(other.id()));
    let peers = api.get("/peers").await;
    assert_eq!(each(&peers.list("peers"), "channel"), json!(["self", "attested"]));
    assert_eq!(peers.ok()["links"], json!([{ "from": rig.peer.id(), "to": other.id(), "kind": "attested" }]));

    assert_eq!(
        each(&api.get("/commands").await.list("commands"), "id"),
        json!(["directive", "cancel", "retry", "restock"])
    );
    assert_eq!(api.get("/panels/stock/data").await.ok()[0]["item"], "<script>");
    assert!(api.get("/panels/stock/fragment").await.text.contains("<td>&lt;script&gt;</td><td>3</td>"));
}
