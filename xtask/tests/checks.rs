//! The project's checks can fail.

use std::process::Command;

fn run_on(args: [&str; 2], content: &str) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_xtask")).args(args).arg(file.path()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn layers_fails_on_an_edge_that_is_not_allowed() {
    let rules = include_str!("../layers.txt");
    for (from, to, words) in [
        ("as-gossip: as-wire as-membership", "as-gossip: as-wire", "as-gossip may not depend on as-membership"),
        ("as-store:", "as-store: as-space", "not listed before it"),
        ("aspace: agentspaces", "", "aspace is not in the list"),
        ("as-space without:", "as-space without: minicbor", "a user of as-space compiles minicbor"),
        ("as-space without:", "as-space without: opnraft", "nothing in the workspace is called opnraft"),
    ] {
        let (ok, output) = run_on(["layers", "--rules"], &rules.replace(from, to));
        assert!(!ok && output.contains(words), "{output}");
    }
}

#[test]
fn conform_fails_on_a_wrong_vector_and_names_one_that_it_skips() {
    let sound: serde_json::Value = serde_json::from_str(include_str!("../../golden/wire-v3.json")).unwrap();
    let swaps = [
        ("state_signature", "record_signature"),
        ("delta_renew_cbor", "adv_state_lease_extended_delta"),
        ("adv_claim_eternal_delta", "claim_delta_cbor"),
        ("adv_frame_other_key", "ping_frame_cbor"),
    ];
    let mut vectors = sound.clone();
    swaps.iter().for_each(|(name, other)| vectors[name] = sound[other].clone());
    vectors["unheard_of_cbor"] = "bfff".into();
    let (ok, output) = run_on(["conform", "--vectors"], &vectors.to_string());
    assert!(
        !ok && output.ends_with("passed, 4 failed, 1 skipped\n") && output.contains("skipped unheard_of_cbor"),
        "{output}"
    );
}

#[test]
fn conform_fails_on_a_skipped_vector_alone() {
    let (ok, output) = run_on(["conform", "--vectors"], r#"{ "wire_version": 3, "unheard_of_cbor": "bfff" }"#);
    assert!(!ok && output.ends_with("1 passed, 0 failed, 1 skipped\n"), "{output}");
}

#[test]
fn conform_fails_on_a_missing_form_an_accepted_one_and_a_refused_control() {
    let sound: serde_json::Value = serde_json::from_str(include_str!("../../golden/wire-v3.json")).unwrap();
    let mut vectors = sound.clone();
    for object in ["", "/adv_reasons"] {
        vectors.pointer_mut(object).unwrap().as_object_mut().unwrap().remove("adv_claim_replayed");
    }
    vectors["adv_epoch_proof_forged"]["hostile"] = sound["adv_epoch_proof_forged"]["honest"].clone();
    vectors["adv_tagged_frame_forged"]["hostile"] = sound["adv_tagged_frame_forged"]["honest"].clone();
    vectors["adv_record_forged"]["honest"] = sound["adv_record_forged"]["hostile"].clone();
    let (ok, output) = run_on(["conform", "--vectors"], &vectors.to_string());
    assert!(!ok && output.ends_with("passed, 4 failed, 0 skipped\n"), "{output}");
    for words in [
        "needs the vector adv_claim_replayed",
        "adv_epoch_proof_forged: it is accepted",
        "adv_tagged_frame_forged: it is accepted",
        "adv_record_forged: step 0 of its control is refused",
    ] {
        assert!(output.contains(words), "{output}");
    }
}

#[test]
fn a_quick_set_of_seeds_is_clean_and_a_seed_replays_exactly() {
    let sim = |args: [&str; 2]| {
        let output = Command::new(env!("CARGO_BIN_EXE_xtask")).arg("sim").args(args).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{text}");
        text
    };
    assert!(sim(["--seeds", "100"]).starts_with("100 seeds"));
    let replay = sim(["--replay", "7"]);
    assert!(replay == sim(["--replay", "7"]) && replay != sim(["--replay", "8"]));
}

#[test]
fn a_quick_set_of_ordered_seeds_is_clean() {
    let output =
        Command::new(env!("CARGO_BIN_EXE_xtask")).args(["sim", "--ordered", "--seeds", "40"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && text.starts_with("40 seeds"), "{text}");
}
