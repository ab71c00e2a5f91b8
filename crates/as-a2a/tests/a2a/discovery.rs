//! The card, the key set and the bundle.

use agentspaces::auth::KeySet;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::*;

#[tokio::test]
async fn the_card_says_only_what_is_wired() {
    let bare = Rig::start("push = false\n[callers]\napi-keys = false").await;
    let card = bare.stranger().document("agent-card").await;
    assert_eq!(card["capabilities"], json!({ "streaming": true, "pushNotifications": false }));
    assert_eq!((&card["security"], &card["skills"]), (&json!([{ "workload": [] }]), &json!([])));
    bare.caller("acme").await.is_refused(401, "API key").await;

    let full = Rig::start("[[workspaces.default.grants]]\ncaller = 'acme'\nstructure = 'orders'").await;
    let card = full.stranger().document("agent-card").await;
    assert_eq!(card["capabilities"]["extensions"][0]["uri"], "urn:agentspaces:a2a:structures:v1");
    assert!(card["securitySchemes"]["messageSignature"].is_object());
    assert_eq!(card["security"], json!([{ "apiKey": [] }, { "workload": [] }]));
    assert_eq!(card["securityRequirements"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn the_card_changes_only_when_an_operator_changes_it() {
    let rig = Rig::start("public-url = 'https://agents.example/a2a'\nbehind-proxy = true").await;
    let (stranger, worker) =
        (rig.stranger(), rig.offer(Offer { description: Some("Echoes".into()), ..Offer::new("main") }, act).await);
    let card = stranger.document("agent-card").await;
    assert_eq!([&card["url"], &card["supportedInterfaces"][0]["url"]], ["https://agents.example/a2a"; 2]);
    assert_eq!(card["skills"][0]["description"], "Echoes");

    let workers = rig.workers().await;
    drop(worker);
    eventually(async || rig.workers().await < workers).await;
    assert_eq!(stranger.document("agent-card").await, card);
    let (_worker, other) = (rig.serve().await, rig.replica().await);
    rig.caller("acme").await;
    assert_eq!(
        [stranger.document("agent-card").await, other.stranger().document("agent-card").await],
        [card.clone(), card]
    );

    rig.run(Command::Hide { workspace: WORKSPACE.into(), skill: "main".into() }).await;
    let _restarted = rig.serve().await;
    assert_eq!(stranger.document("agent-card").await["skills"], json!([]));
    let mut params = message("hello");
    params["metadata"] = json!({ "skill": "main" });
    assert_eq!(rig.caller("acme").await.code("SendMessage", params).await, -32004);
}

#[tokio::test]
async fn one_identity_backs_the_card_and_the_key_set_until_it_is_rotated() {
    let rig = Rig::start("").await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let signer = async || {
        let (card, keys) = (caller.document("agent-card").await, caller.document("jwks").await);
        let header: Value =
            serde_json::from_slice(&BASE64.decode(card["signatures"][0]["protected"].as_str().unwrap()).unwrap())
                .unwrap();
        assert!(KeySet::parse(keys.to_string().as_bytes()).is_some() && keys["keys"].as_array().unwrap().len() == 1);
        assert_eq!(
            [&keys["keys"][0]["kid"], &caller.document("spiffe-bundle").await["keys"][0]["kid"]],
            [&header["kid"]; 2]
        );
        header["kid"].clone()
    };
    let (first, asked) = (signer().await, caller.say("ask").await);
    let rotated = rig.run(Command::Rotate).await[0]["key"].take();
    assert!(signer().await == rotated && rotated != first);
    assert_eq!(answer(&caller.ok("SendMessage", follow_up(&asked["id"], "still")).await["task"]), "still");
}

#[tokio::test]
async fn a_replica_serves_an_unsigned_card_and_no_keys_until_it_is_handed_the_identity() {
    let first = Rig::start("").await;
    first.gateway.stop().await;
    let second = first.replica().await;
    let documents = async || (second.stranger().document("agent-card").await, second.stranger().document("jwks").await);
    let (card, keys) = documents().await;
    assert!(card.get("signatures").is_none() && card["name"].is_string());
    assert_eq!(keys, json!({ "keys": [] }));

    let first = first.reconfigure("").await;
    eventually(async || documents().await.0["signatures"].is_array()).await;
    assert_eq!(documents().await.1, first.stranger().document("jwks").await);
}

#[tokio::test]
async fn plain_http_is_not_served_beyond_loopback_without_a_declared_proxy() {
    let peer = Peer::builder().start().await.unwrap();
    for (toml, words) in [
        ("listen = '0.0.0.0:0'\npublic-url = 'https://agents.example'", "is not loopback"),
        ("behind-proxy = true", "needs `public-url`"),
        ("[callers.authorities.partner]\nroots = 'roots.pem'", "add [a2a.tls]"),
    ] {
        let error = Gateway::start(peer.ops(), settings(toml), Plugins::default()).await.err().expect(toml);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn no_key_is_wrapped_for_a_revoked_peer() {
    let rig = Rig::start("").await;
    let (revoked, member, records) = (rig.member().await, rig.member().await, rig.gateway.cell().records());
    rig.peer
        .ops()
        .group()
        .revoke_peer(revoked.id(), agentspaces::identity::revocation::Reason::Retired, None)
        .await
        .unwrap();
    let asking: String = records.get(&format!("replica/{}", rig.peer.id())).unwrap();
    let wraps = |peer: &Peer| records.list::<String>(&format!("wrap/{}/", peer.id())).len();
    for peer in [&revoked, &member] {
        records.put(&format!("replica/{}", peer.id()), &asking).await.unwrap();
    }
    eventually(async || wraps(&member) == 1).await;
    let sealed_under = async || {
        let id = rig.run(Command::Rotate).await[0]["key"].take();
        let record: Value = records.get(&format!("signer/{}", id.as_str().unwrap())).unwrap();
        record["sealed"].as_str().unwrap().split('.').next().unwrap().to_owned()
    };
    assert_ne!(sealed_under().await, sealed_under().await);
    assert_eq!((wraps(&revoked), wraps(&member)), (0, 3));
}
