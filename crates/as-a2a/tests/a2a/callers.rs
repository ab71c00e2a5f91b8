//! Each kind of credential, and the trust modes.

use std::path::Path;

use agentspaces::identity::Identity;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD as BASE64};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

fn jwks(key: &Identity) -> Value {
    json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(key.public_key()) }] })
}

/// A JWS, in its three parts.
fn sign(key: &Identity, payload: &str) -> [String; 3] {
    let (header, payload) = (BASE64.encode(r#"{"alg":"EdDSA"}"#), BASE64.encode(payload));
    let signature = BASE64.encode(key.sign(format!("{header}.{payload}").as_bytes()));
    [header, payload, signature]
}

fn bearing(rig: &Rig, key: &Identity, claims: &Value) -> Caller {
    rig.stranger().with("authorization", &format!("Bearer {}", sign(key, &claims.to_string()).join(".")))
}

fn changed(claims: &Value, name: &str, value: impl Into<Value>) -> Value {
    let mut claims = claims.clone();
    claims[name] = value.into();
    claims
}

fn keys() -> [Identity; 2] {
    [1, 2].map(|seed| Identity::from_seed(&[seed; 32]))
}

#[tokio::test]
async fn an_api_key_counts_on_every_replica_until_it_is_revoked_and_is_kept_nowhere() {
    let rig = Rig::start("").await;
    let (worker, other, key) = (rig.serve().await, rig.replica().await, rig.key("acme", WORKSPACE).await);
    rig.stranger().is_refused(401, "a credential is needed").await;
    rig.stranger().with("x-api-key", &format!("{key}x")).is_refused(401, "unknown").await;
    assert_eq!((rig.stranger().code("ListTasks", json!({})).await, worker.runs()), (GOVERNANCE_REFUSAL.into(), 0));

    let caller = other.stranger().with("x-api-key", &key);
    assert_eq!(answer(&caller.say("whoami").await), "acme in default");
    let listed = other.run(Command::Keys).await;
    let everything = format!("{}{listed:?}{:?}", rig.everything().await, rig.ledger().await);
    assert!(listed[0]["name"] == "acme" && everything.contains("acme") && !everything.contains(&key[4..]));

    rig.run(Command::RevokeKey { workspace: WORKSPACE.into(), name: "acme".into() }).await;
    caller.at(&rig).is_refused(401, "revoked").await;
    eventually(async || caller.rpc("ListTasks", json!({})).await["status"] == 401).await;
}

#[tokio::test]
async fn a_providers_token_counts_only_where_that_provider_is_enabled() {
    let [key, impostor] = keys();
    let published = jwks(&key);
    let provider = Server::start(move |_, _| (200, published.clone())).await;
    let issuer = &provider.url;
    let claims = json!({ "iss": issuer, "aud": "us", "sub": "bot", "exp": 4e9, "tenant": "blue" });
    let rig = Rig::start("[workspaces.blue]").await;
    let _worker = rig.offer(Offer { workspace: "blue".into(), ..Offer::new("main") }, act).await;
    bearing(&rig, &key, &claims).is_refused(401, "no issuer that is enabled").await;

    let enabled = format!("issuer = '{issuer}'\naudience = 'us'\njwks-url = '{issuer}'\nworkspace-claim = 'tenant'");
    let rig = rig.reconfigure(&format!("[workspaces.blue]\n[callers.providers.corp]\n{enabled}")).await;
    assert_eq!(answer(&bearing(&rig, &key, &claims).say("whoami").await), "oidc:corp:bot in blue");
    assert!(rig.stranger().document("agent-card").await["securitySchemes"]["oidc-corp"].is_object());
    bearing(&rig, &impostor, &claims).is_refused(401, "not signed").await;
    for (name, value, words) in [
        ("aud", json!("them"), "another audience"),
        ("exp", json!(1e9), "expired"),
        ("tenant", Value::Null, "no workspace"),
        ("sub", json!("a\nb"), "usable name"),
    ] {
        bearing(&rig, &key, &changed(&claims, name, value)).is_refused(401, words).await;
    }
}

#[tokio::test]
async fn workload_identity_counts_from_the_cells_own_issuer_and_from_a_pinned_bundle() {
    let ([key, impostor], dir) = (keys(), tempfile::tempdir().unwrap());
    std::fs::write(dir.path().join("bundle"), format!("\u{feff}{}\r\n", jwks(&key))).unwrap();
    let toml = format!(
        "trust-domain = 'us.example'\n[callers.bundles.'them.example']\nfile = {:?}",
        dir.path().join("bundle")
    );
    let (rig, elsewhere) = (Rig::start(&toml).await, Rig::start(&toml).await);
    let _worker = rig.serve().await;
    let issued = async |by: &Rig| {
        let token =
            by.run(Command::Token { workspace: WORKSPACE.into(), name: "job".into(), validity: PATIENCE }).await;
        rig.stranger().with("authorization", &format!("Bearer {}", token[0].as_str().unwrap()))
    };
    let own = issued(&rig).await;
    assert_eq!(answer(&own.say("whoami").await), "spiffe://us.example/default/job in default");
    issued(&elsewhere).await.is_refused(401, "not signed").await;
    rig.run(Command::Rotate).await;
    own.is_refused(401, "not signed").await;

    let claims = json!({ "sub": "spiffe://them.example/bot", "aud": [rig.gateway.url()], "exp": 4e9 });
    assert_eq!(answer(&bearing(&rig, &key, &claims).say("whoami").await), "spiffe://them.example/bot in default");
    bearing(&rig, &impostor, &claims).is_refused(401, "not signed").await;
    for (name, value, words) in [
        ("sub", "spiffe://us.example/default/job", "not signed"),
        ("sub", "spiffe://others.example/bot", "no issuer"),
        ("aud", "https://another.example", "another audience"),
    ] {
        bearing(&rig, &key, &changed(&claims, name, value)).is_refused(401, words).await;
    }
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der))
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
fn issue(authority: &CertifiedIssuer<'_, KeyPair>, name: &str) -> String {
    let (mut params, key) = (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    pem("CERTIFICATE", params.signed_by(&key, authority).unwrap().der()) + &pem("PRIVATE KEY", &key.serialize_der())
}

fn private_file(path: &Path, text: &str) {
    std::fs::write(path, text).unwrap();
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
}

#[tokio::test]
async fn a_client_certificate_counts_in_the_workspace_of_its_own_authority() {
    let ([ours, blue, green, unknown], dir) =
        (["ours", "blue", "green", "unknown"].map(authority), tempfile::tempdir().unwrap());
    let own = dir.path().join("own");
    private_file(&own, &issue(&ours, "gateway"));
    let mut toml = format!("[tls]\ncertificate = {own:?}\nkey = {own:?}\n[workspaces.green]\n");
    for (name, authority) in [("blue", &blue), ("green", &green)] {
        private_file(&dir.path().join(name), &pem("CERTIFICATE", authority.der()));
        toml += &format!("[callers.authorities.{name}]\nroots = {:?}\nworkspace = '{name}'\n", dir.path().join(name));
    }
    let rig = Rig::start(&toml).await;
    let _worker = rig.offer(Offer { workspace: "green".into(), ..Offer::new("main") }, act).await;
    let client = |issuer: Option<_>| {
        let builder =
            reqwest::Client::builder().no_proxy().tls_certs_only([reqwest::Certificate::from_der(ours.der()).unwrap()]);
        let identity = issuer.map(|issuer| reqwest::Identity::from_pem(issue(issuer, "bot").as_bytes()).unwrap());
        Caller {
            http: identity.into_iter().fold(builder, |it, identity| it.identity(identity)).build().unwrap(),
            ..rig.stranger()
        }
    };
    assert_eq!(answer(&client(Some(&green)).say("whoami").await), "x509:green:bot in green");
    client(Some(&blue)).is_refused(403, "not resident").await;
    client(None).is_refused(401, "a credential is needed").await;
    assert!(client(None).document("agent-card").await["securitySchemes"]["mtls"].is_object());
    assert!(client(Some(&unknown)).http.post(rig.gateway.url()).send().await.is_err());
}

#[tokio::test]
async fn a_chain_that_cannot_be_built_refuses_everything_until_it_can() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::start(&format!("[callers.bundles.them]\nfile = {:?}", dir.path().join("bundle"))).await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    caller.is_refused(503, "cannot check credentials").await;
    std::fs::write(dir.path().join("bundle"), jwks(&keys()[0]).to_string()).unwrap();
    eventually(async || caller.rpc("SendMessage", message("hello")).await["status"] == 200).await;
}

#[tokio::test]
async fn an_allowlist_admits_only_the_directory_and_each_entity_is_one_actor() {
    let known = "[callers.known.acme]\nprincipals = ['spiffe://us/default/job']";
    let rig = Rig::start(&format!("trust-domain = 'us'\n[callers]\nmode = 'allowlist'\n{known}")).await;
    let _worker = rig.serve().await;
    rig.caller("other").await.is_refused(403, "allowlist").await;
    assert_eq!(rig.usage("other").await["refused"], 1);

    let token = rig.run(Command::Token { workspace: WORKSPACE.into(), name: "job".into(), validity: PATIENCE }).await;
    let task =
        rig.stranger().with("authorization", &format!("Bearer {}", token[0].as_str().unwrap())).say("whoami").await;
    assert_eq!(answer(&rig.caller("acme").await.get(&task["id"]).await), "acme in default");
    let admission = rig.ledger().await.into_iter().find(|line| line["task"] == task["id"]).unwrap();
    assert_eq!(admission["actor"], json!({ "name": "acme", "kind": "agent", "workspace": "default" }));
}

#[tokio::test]
async fn a_messages_signature_is_verified_when_present_and_never_required() {
    let ([key, impostor], dir) = (keys(), tempfile::tempdir().unwrap());
    std::fs::write(dir.path().join("keys"), jwks(&key).to_string()).unwrap();
    let rig = Rig::start(&format!("[callers.known.acme]\nsigning-keys = {:?}", dir.path().join("keys"))).await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let signed = |caller: &Caller, key, text| {
        let [header, _, signature] = sign(key, &request("SendMessage", message(text)));
        caller.with("a2a-signature", &format!("{header}..{signature}"))
    };
    assert_eq!(
        [answer(&caller.say("hello").await), answer(&signed(&caller, &key, "hello").say("hello").await)],
        ["hello"; 2]
    );
    let other = rig.caller("other").await;
    for wrong in [signed(&caller, &key, "another"), signed(&caller, &impostor, "hello"), signed(&other, &key, "hello")]
    {
        wrong.is_refused(401, "signature").await;
    }
}
