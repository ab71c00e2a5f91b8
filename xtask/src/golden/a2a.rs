//! The gateway's signed structures, built here from their specification.

use agentspaces::identity::Identity;
use agentspaces::wire::{EntryId, multibase};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use super::{Kit, NOW};

pub(super) fn add(kit: &mut Kit) {
    envelopes(kit);
    ledger(kit);
}

fn envelopes(kit: &mut Kit) {
    let (cell, entry) = (kit.agent_key.clone(), EntryId::new(NOW, [1; 10]));
    let key = BASE64.encode(cell.public_key());
    kit.json(
        "a2a_signer",
        json!({ "id": cell.id(), "key": key, "workload": ["", ""], "sealed": "", "created": NOW, "retired": null }),
    );
    let turn = |signer: &Identity, field: &str, value: Value| {
        let mut envelope = json!({
            "cell": "main", "entry": entry, "task": entry, "number": 0, "context": "c", "skill": "main", "keys": [],
            "caller": { "name": "acme", "kind": "agent", "workspace": "default" },
            "history": [{ "messageId": "m", "role": "ROLE_USER", "parts": [{ "text": "hello" }] }],
        });
        *envelope.pointer_mut(field).expect("it has that field") = value;
        let signature = BASE64.encode(signer.sign(format!("aspace-a2a-envelope-v1|{envelope}").as_bytes()));
        json!([entry, { "envelope": envelope.to_string(), "key": cell.id(), "signature": signature }])
    };
    kit.json("a2a_turn", turn(&cell, "/cell", "main".into()));
    kit.hostile("a2a_turn_forged", "not signed", turn(&kit.other, "/cell", "main".into()));
    kit.hostile("a2a_turn_replayed", "another entry", turn(&cell, "/entry", json!(EntryId::new(NOW, [2; 10]))));
    kit.hostile("a2a_turn_other_cell", "another cell", turn(&cell, "/cell", "far".into()));
    kit.hostile("a2a_turn_other_workspace", "another workspace", turn(&cell, "/caller/workspace", "blue".into()));
}

fn ledger(kit: &mut Kit) {
    let (replica, mut lines) = (kit.peer.clone(), Vec::new());
    let usage = json!({ "bytesIn": 5, "bytesOut": 5, "millis": 20 });
    let mut hash = replica.id().to_string();
    for (seq, mut line) in (1..).zip([
        json!({ "event": "admitted", "cost": 1.0 }),
        json!({ "event": "settled", "admitted": NOW, "outcome": "completed", "correction": -0.75, "usage": usage }),
        json!({ "event": "refused", "reason": "no" }),
    ]) {
        (line["seq"], line["prev"], line["at"]) = (seq.into(), hash.into(), NOW.into());
        (line["action"], line["subject"], line["bytes"]) = ("task".into(), "main".into(), 5.into());
        line["actor"] = json!({ "name": "acme", "kind": "agent", "workspace": "default" });
        hash = blake3::hash(line.to_string().as_bytes()).to_string();
        lines.push(line.to_string());
    }
    let head = |signer: &Identity| {
        let signature = BASE64.encode(signer.sign(format!("aspace-ledger-head-v1|3|{hash}").as_bytes()));
        json!({ "replica": replica.id(), "seq": 3, "hash": hash, "key": multibase(signer.public_key()), "signature": signature })
    };
    let export = |head: Value, lines: &[String]| [&[json!({ "head": head }).to_string()], lines].concat();
    let edited: Vec<_> = lines.iter().map(|line| line.replace("-0.75", "-1.0")).collect();
    kit.json("a2a_head", head(&replica));
    kit.json("a2a_ledger", export(head(&replica), &lines));
    kit.hostile("a2a_ledger_forged", "no signed head", export(head(&kit.other), &lines));
    kit.hostile("a2a_ledger_edited", "edited", export(head(&replica), &edited));
    kit.hostile("a2a_ledger_cut", "cut", export(head(&replica), &lines[..2]));
}
