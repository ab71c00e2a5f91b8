//! Trials: after the same `given` steps, the `honest` ones must be accepted and the `hostile` ones refused.

mod link;
mod parts;
mod peer;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub(crate) use self::peer::Minted;
use super::{Hex, Vectors};

const FORMS: [&str; 4] = ["forged", "replayed", "back_dated", "transplanted"];

/// Each signed or tagged structure, with the forms that have no meaning for it. `spec/trust.md` says why.
const STRUCTURES: &[(&str, &[&str])] = &[
    ("signed_frame", &[]),
    ("session_hello", &[]),
    ("tagged_frame", &[]),
    ("channel_certificate", &["replayed", "back_dated"]),
    ("issued_certificate", &[]),
    ("founding", &["replayed"]),
    ("introduction", &[]),
    ("founder_credential", &["back_dated"]),
    ("delegated_credential", &[]),
    ("token", &[]),
    ("verifiable_credential", &[]),
    ("peer_ad", &[]),
    ("group_ad", &[]),
    ("space_ad", &[]),
    ("capability_ad", &[]),
    ("agent_card", &[]),
    ("asset_card", &[]),
    ("agent_certificate", &[]),
    ("record", &[]),
    ("claim", &[]),
    ("renewal", &[]),
    ("withdrawal", &[]),
    ("completion", &[]),
    ("pack", &[]),
    ("certified_pack", &[]),
    ("space_credential", &[]),
    ("peer_revocation", &[]),
    ("credential_revocation", &[]),
    ("evidence", &[]),
    ("ticket_closure", &[]),
    ("epoch_proof", &[]),
    ("key_wrap", &["back_dated"]),
    ("sealed_payload", &["back_dated"]),
];

#[derive(Deserialize)]
struct Trial {
    given: Vec<Step>,
    honest: Vec<Step>,
    hostile: Vec<Step>,
}

/// What the bytes are, and the bytes.
#[derive(Deserialize, PartialEq)]
struct Step(String, Hex);

/// Why a step was refused, if it was.
type Verdict = Option<String>;

/// Runs a trial, and gives the refusal of its last hostile step.
pub(super) fn refusal(v: &Vectors, name: &str) -> Result<Verdict> {
    let Trial { given, honest, hostile } = Trial::deserialize(v.json(name)?)?;
    ensure!(!honest.is_empty() || hostile.iter().all(|step| given.contains(step)), "it has no control");
    let judge = match hostile.last().context("it has no hostile step")?.0.as_str() {
        "frame" | "tagged" => link::judge,
        "ad" | "rumor" | "epoch" => peer::judge,
        _ => parts::judge,
    };
    let control = judge(v, &Vec::from_iter(given.iter().chain(&honest)))?;
    for (at, verdict) in control.into_iter().enumerate() {
        ensure!(verdict.is_none(), "step {at} of its control is refused: {}", verdict.unwrap_or_default());
    }
    let verdicts = judge(v, &Vec::from_iter(given.iter().chain(&hostile)))?.into_iter().skip(given.len());
    Ok(verdicts.collect::<Option<Vec<_>>>().and_then(|mut refusals| refusals.pop()))
}

/// Requires a trial, with its reason, for each form of each structure.
pub(super) fn check_coverage(v: &Vectors) -> Result<()> {
    for (structure, meaningless) in STRUCTURES {
        for form in FORMS.iter().filter(|form| !meaningless.contains(form)) {
            let name = format!("adv_{structure}_{form}");
            let listed = v.json(&name)?.is_object() && v.json("adv_reasons")?[&name].is_string();
            ensure!(listed, "{name} is not a trial with a reason");
        }
    }
    Ok(())
}
