//! A running A2A gateway on loopback. Each input is a caller's request, and also the card of an agent to register.
//!
//! An input that is CBOR is sent as JSON, so that the mutator can keep it well formed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentspaces::a2a::govern::callers::ApiKey;
use agentspaces::a2a::{Command, Enrolment, Gateway, Offer, Output, Plugins, Request, Settings};
use agentspaces::{Peer, WorkOptions};
use as_ops::queue;
use as_wire::{Bytes, payload};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

/// After this many inputs the peer is replaced, since it keeps every task in memory.
const LIFETIME: u32 = 5_000;
const TASK: &str = "THE-TASK";

struct Rig {
    gateway: Gateway,
    peer: Peer,
    key: String,
    /// The address of the server that gives `card` for any path.
    card_url: String,
    card: Arc<Mutex<String>>,
}

pub(crate) fn run(input: &[u8]) {
    static RUNNING: Mutex<Option<(Rig, Runtime, u32)>> = Mutex::new(None);
    let mut running = RUNNING.lock().expect("no earlier input has failed");
    running.take_if(|(.., inputs)| *inputs >= LIFETIME);
    let (rig, runtime, inputs) = running.get_or_insert_with(|| {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime starts");
        (runtime.block_on(Rig::start()), runtime, 0)
    });
    *inputs += 1;
    let json: Option<Value> =
        payload::decode(&Bytes::copy_from_slice(input)).or_else(|_| serde_json::from_slice(input)).ok();
    crate::peer::watch_for_panics(|| runtime.block_on(rig.meet(input, json)));
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let parts =
        json!([{ "text": "a" }, { "data": { "n": 1.5 } }, { "raw": "AAE=", "mediaType": "image/png" }, { "url": "u" }]);
    let old_parts =
        json!([{ "kind": "text", "text": "a" }, { "kind": "file", "file": { "bytes": "AAE=", "name": "n" } }]);
    let message = json!({ "messageId": "m", "contextId": "c", "role": "ROLE_USER", "parts": parts, "metadata": { "skill": "main" } });
    let hook = json!({ "url": "u", "token": "t", "authentication": { "schemes": ["Bearer"], "credentials": "c" } });
    let calls = [
        ("SendMessage", json!({ "message": message, "configuration": { "historyLength": 1 }, "tenant": "default" })),
        (
            "SendStreamingMessage",
            json!({ "message": { "messageId": "m", "taskId": TASK, "role": "ROLE_USER", "parts": parts } }),
        ),
        (
            "message/stream",
            json!({ "message": { "messageId": "m", "role": "user", "parts": old_parts }, "configuration": { "blocking": true } }),
        ),
        ("tasks/get", json!({ "id": TASK, "historyLength": 1 })),
        ("CancelTask", json!({ "id": TASK })),
        (
            "ListTasks",
            json!({ "pageSize": 1, "pageToken": format!("1_{TASK}"), "statusTimestampAfter": "2027-01-01T00:00:00Z" }),
        ),
        ("tasks/pushNotificationConfig/set", json!({ "taskId": TASK, "pushNotificationConfig": hook })),
        (
            "structures/query",
            json!({ "structure": "s", "type": "T", "where": ["n >= 1"], "tags": { "a": "b" }, "limit": 1 }),
        ),
        (
            "structures/exec",
            json!({ "structure": "s", "operation": "write", "type": "T", "entry": { "n": 1 }, "tags": { "a": "b" } }),
        ),
    ];
    let card = json!({
        "url": "", "supportedInterfaces": [{ "url": "", "protocolBinding": "JSONRPC", "protocolVersion": "1.0" }],
        "securitySchemes": { "k": { "type": "apiKey", "in": "header", "name": "K" } }, "security": [{ "k": [] }],
        "capabilities": { "extensions": [{ "uri": "é", "required": false }] }, "skills": [{ "id": "" }],
    });
    let mut signed = card.clone();
    signed["signatures"] = json!([{ "protected": "eyJhbGciOiJFZERTQSJ9", "signature": "AAAA" }]);
    let calls = calls.map(|(method, params)| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
    calls.iter().chain([&card, &signed]).map(|seed| payload::encode(seed).expect("it is shallow").into()).collect()
}

impl Rig {
    async fn start() -> Self {
        // With push off and every card's URLs replaced, no input can make it call anywhere else.
        let settings = json!({
            "listen": "127.0.0.1:0", "push": false, "allow-targets": ["127.0.0.1"],
            "workspaces": { "default": { "grants": [{ "caller": "*", "structure": "s", "write": true }] } },
        });
        let settings: Settings = serde_json::from_value(settings).expect("the settings are valid");
        let peer = Peer::builder().dial_only().start().await.expect("the peer starts");
        let gateway = Gateway::start(peer.ops(), settings, Plugins::default()).await.expect("the gateway starts");
        let (cell, offer) = (gateway.cell().clone(), Offer { accepts: vec!["*/*".into()], ..Offer::new("main") });
        let key = ApiKey::add(cell.records(), "fuzz", "default").await.expect("the peer runs");
        let echo = async |request: Request| Ok(Output { parts: request.message.parts, ..Output::ask("more?") });
        tokio::spawn(async move {
            cell.serve(&offer, WorkOptions { attempts: 1, pause_after: 0, ..WorkOptions::default() }, echo).await
        });
        while gateway.cell().skills("default").is_empty() {
            tokio::task::yield_now().await;
        }
        let (listener, card) =
            (TcpListener::bind("127.0.0.1:0").await.expect("a port is free"), Arc::<Mutex<String>>::default());
        let (card_url, served) = (format!("http://{}", listener.local_addr().expect("it is bound")), card.clone());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let answer = format!("HTTP/1.0 200 OK\r\n\r\n{}", served.lock().expect("no input has failed"));
                _ = (stream.read(&mut [0; 1024]).await, stream.write_all(answer.as_bytes()).await);
            }
        });
        Self { gateway, peer, key, card_url, card }
    }

    async fn meet(&self, input: &[u8], json: Option<Value>) {
        let Some(mut json) = json else { return drop(self.post("1.0", input).await) };
        let mut body = json.to_string();
        if body.contains(TASK) {
            let message = json!({ "messageId": "m", "role": "ROLE_USER", "parts": [{ "text": "" }] });
            let send = json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": { "message": message } });
            let sent = self.post("1.0", send.to_string().as_bytes()).await;
            body = body.replace(TASK, sent["result"]["task"]["id"].as_str().expect("the gateway still works"));
        }
        // A subscription to a task that waits for input would never end.
        if !body.to_lowercase().contains("subscribe") {
            self.post(
                if json["method"].as_str().is_some_and(|it| it.contains('/')) { "0.3" } else { "1.0" },
                body.as_bytes(),
            )
            .await;
        }
        if json.get("method").is_none() {
            confine(&mut json, &self.card_url);
            *self.card.lock().expect("no input has failed") = json.to_string();
            let keys = json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": "A".repeat(43) }] }).to_string();
            let enrolment = Enrolment {
                name: "them".into(),
                url: self.card_url.clone(),
                credential: None,
                keys: Some(keys),
                unsigned: true,
            };
            let (add, (replies, _heard)) = (Command::AddPeer { workspace: "default".into(), enrolment }, queue::new());
            _ = add.run(self.peer.ops(), "main", Some(&self.gateway), queue::new().1, replies).await;
        }
    }

    /// Gives the last line of the answer, which must be JSON-RPC and no internal error.
    async fn post(&self, version: &str, body: &[u8]) -> Value {
        let exchange = async {
            let mut stream = TcpStream::connect(self.gateway.url().trim_start_matches("http://")).await?;
            let head = format!(
                "POST / HTTP/1.0\r\nContent-Type: application/json\r\nA2A-Version: {version}\r\nX-API-Key: {}\r\nContent-Length: {}\r\n\r\n",
                self.key,
                body.len()
            );
            let mut answer = String::new();
            stream.write_all(&[head.as_bytes(), body].concat()).await?;
            stream.read_to_string(&mut answer).await.map(|_| answer)
        };
        let answer =
            tokio::time::timeout(Duration::from_secs(15), exchange).await.expect("it answers").expect("it is whole");
        let last = answer.trim_end().lines().last().unwrap_or_default().trim_start_matches("data: ");
        // An echo of the deepest request is deeper than the parser reads.
        let last = serde_json::from_str::<Value>(last).unwrap_or_else(|error| json!({ "jsonrpc": error.to_string() }));
        let deep = last["jsonrpc"].as_str().is_some_and(|it| it.starts_with("recursion limit"));
        assert!(deep || last["jsonrpc"] == "2.0" && last["error"]["code"] != -32603, "{answer}");
        last
    }
}

/// Points every URL in a card at `url`.
fn confine(value: &mut Value, url: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| confine(item, url)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| confine(field, url));
            fields.get_mut("url").into_iter().for_each(|field| *field = url.into());
        }
        _ => {}
    }
}
