//! Push notifications.

use super::*;

fn allowing(hook: &Server) -> String {
    format!("allow-targets = ['{}']", hook.host())
}

fn states(hook: &Server) -> Vec<String> {
    hook.heard().iter().map(|it| state(it.body.get("task").unwrap_or(&it.body["statusUpdate"])).into()).collect()
}

#[tokio::test]
async fn a_failed_delivery_is_retried_by_whichever_replica_is_left_and_its_secrets_stay_sealed() {
    let calls = AtomicUsize::new(0);
    let hook =
        Server::start(move |_, _| (if calls.fetch_add(1, Ordering::SeqCst) == 0 { 500 } else { 200 }, json!({}))).await;
    let rig = Rig::start(&allowing(&hook)).await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let mut params = message("ask");
    let authentication = json!({ "scheme": "Bearer", "credentials": "hush-1" });
    let config = json!({ "url": format!("{}/hush-2", hook.url), "token": "hush-3", "authentication": authentication });
    params["configuration"] = json!({ "taskPushNotificationConfig": config });
    let id = caller.ok("SendMessage", params).await["task"]["id"].take();
    eventually(async || rig.everything().await.contains("answers 500")).await;
    assert!(!rig.everything().await.contains("hush"));

    let other = rig.replica().await;
    rig.gateway.stop().await;
    eventually(async || hook.heard().len() == 2).await;
    caller.at(&other).ok("SendMessage", follow_up(&id, "this")).await;
    eventually(async || states(&hook).last().unwrap() == "COMPLETED").await;
    assert_eq!(states(&hook)[1..], ["INPUT_REQUIRED", "WORKING", "", "COMPLETED"]);
    let heard = hook.heard().pop().unwrap();
    assert_eq!(
        [&heard.headers["authorization"], &heard.headers["x-a2a-notification-token"]],
        ["Bearer hush-1", "hush-3"]
    );
}

#[tokio::test]
async fn configurations_are_kept_across_replicas_and_a_deleted_one_hears_no_more() {
    let hook = Server::start(|_, _| (200, json!({}))).await;
    let rig = Rig::start(&allowing(&hook)).await;
    let (caller, _worker, other) = (rig.caller("acme").await, rig.serve().await, rig.replica().await);
    let id = caller.say("ask").await["id"].take();
    let named = |name: &str| json!({ "taskId": id, "id": name, "url": format!("{}/{name}", hook.url) });
    for name in ["gone", "kept"] {
        assert_eq!(caller.ok("CreateTaskPushNotificationConfig", named(name)).await, named(name));
    }
    eventually(async || hook.heard().len() == 2).await;
    let there = caller.at(&other);
    eventually(async || there.rpc("GetTaskPushNotificationConfig", named("kept")).await["result"] == named("kept"))
        .await;
    for _ in 0..2 {
        there.ok("DeleteTaskPushNotificationConfig", named("gone")).await;
    }
    assert_eq!(there.code("GetTaskPushNotificationConfig", named("gone")).await, -32001);
    eventually(async || {
        caller.ok("ListTaskPushNotificationConfigs", named("")).await["configs"] == json!([named("kept")])
    })
    .await;

    let delivering = async || {
        let spaces = rig.peer.ops().spaces().status().await.unwrap();
        let errands = spaces.into_iter().flat_map(|it| it.types).find(|(name, _)| name.as_str().contains("Errand"));
        errands.unwrap().1.claimed
    };
    eventually(async || delivering().await == 1).await;
    caller.ok("SendMessage", follow_up(&id, "this")).await;
    eventually(async || states(&hook).contains(&"COMPLETED".into())).await;
    assert_eq!(hook.heard().iter().filter(|it| it.path == "/gone").count(), 1);
}

#[tokio::test]
async fn a_webhook_reaches_no_private_target_that_is_not_listed_even_by_redirect() {
    let inner = Server::start(|_, _| (200, json!({}))).await;
    let target = inner.url.clone();
    let hook = Server::start(move |_, _| (307, target.as_str().into())).await;
    let rig = Rig::start(&allowing(&hook)).await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let id = caller.say("hello").await["id"].take();
    let set = async |config: Value| caller.code("CreateTaskPushNotificationConfig", config).await;
    let secure = inner.url.replace("http:", "https:");
    for url in
        [inner.url.clone(), secure.replace("127.0.0.1", "localhost"), secure.replace("127.0.0.1", "2130706433"), secure]
    {
        assert_eq!(set(json!({ "taskId": id, "url": url })).await, -32602, "{url}");
    }
    assert_eq!(set(json!({ "taskId": id, "url": hook.url, "token": "a\r\nHost: b" })).await, -32602);
    assert_eq!(set(json!({ "taskId": id, "url": hook.url })).await, Value::Null);
    eventually(async || rig.everything().await.contains("answers 307")).await;
    assert!(inner.heard().is_empty());
}

#[tokio::test]
async fn more_notifications_than_one_worker_runs_are_all_under_way_at_once() {
    let hook = Server::start(|_, _| (200, json!({}))).await;
    let rig = Rig::start(&allowing(&hook)).await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let mut params = message("linger");
    params["configuration"] = json!({ "returnImmediately": true, "taskPushNotificationConfig": { "url": hook.url } });
    for _ in 0..200 {
        caller.ok("SendMessage", params.clone()).await;
    }
    eventually(async || hook.heard().iter().filter(|it| it.body["task"].is_object()).count() == 200).await;
}
