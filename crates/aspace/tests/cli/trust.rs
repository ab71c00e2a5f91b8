//! Revoking, permitting and sealing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

const SEALED: &str = "[security]\nseal = true\nagent-keys = true\n";

/// Whether any file under `path` has these words in it.
fn holds(path: PathBuf, words: &str) -> bool {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flatten().any(|entry| holds(entry.path(), words)),
        Err(_) => fs::read(path).is_ok_and(|bytes| bytes.windows(words.len()).any(|it| it == words.as_bytes())),
    }
}

#[test]
fn a_revoked_member_is_shut_out_its_work_stays_and_the_key_rotates() {
    let [founder, member, rogue, late] =
        [Home::with(SEALED), Home::new(), Home::with("security.agent-keys = true"), Home::new()];
    let (_founder, _member, running) = (founder.up(""), member.join(&founder), rogue.join(&founder));
    run_job(&member, &rogue, "before");
    rogue.write("notes Note \"earlier-words\"");
    eventually(|| founder.entries("read notes Note").len() == 1);

    let revoke = format!("revoke {}", rogue.id("peer"));
    member.fails(&revoke, "only the founder");
    founder.fails("revoke zzz", "not a peer's id");
    assert_eq!(values(&founder.ok(&revoke))[0]["keyEpoch"], 2);
    eventually(|| member.status()["keyEpoch"] == 2);
    run_job(&member, &founder, "after");
    member.write("notes Note \"later-words\"");

    let is_shut_out = || {
        eventually(|| rogue.status()["revoked"] != json!([]));
        rogue.fails("write notes Note 1", "revoked");
        rogue.fails("work jobs Task --produces Done -- cat", "revoked");
        assert_eq!(
            (rogue.entries("read notes Note"), &rogue.status()["keyEpoch"]),
            (vec![json!("earlier-words")], &json!(1))
        );
    };
    is_shut_out();
    drop(running);
    let _restarted = rogue.up("");
    is_shut_out();

    let _late = late.join(&founder);
    assert_eq!(late.ok("results jobs --batch before"), numbers(0..20));
    eventually(|| late.entries("read notes Note").len() == 2);
    let notes = values(&late.ok("read notes Note"));
    assert_eq!([&notes[0]["attestation"], &notes[1]["attestation"]], ["AGENT_ATTESTED", "PEER_ASSERTED"]);
    assert!(late.ok("status").contains(&rogue.id("peer")));
    assert!(holds(member.file("home"), "Note") && !holds(member.file("home"), "-words"));
}

#[test]
fn the_founders_keys_alone_move_it_to_a_new_home() {
    let (founder, member, moved) = (Home::with(SEALED), Home::new(), Home::new());
    let (old, joined) = (founder.up(""), member.join(&founder));
    founder.write("notes Note 1");
    eventually(|| member.entries("read notes Note").len() == 1);
    drop(old);
    fs::create_dir_all(moved.file("home/keys")).unwrap();
    for key in fs::read_dir(founder.file("home/keys")).unwrap().flatten() {
        fs::copy(key.path(), moved.file("home/keys").join(key.file_name())).unwrap();
    }
    let (group, seed) = (joined.ready["group"].as_str().unwrap(), joined.ready["listen"][0].as_str().unwrap());
    let _moved = moved.up(&format!("--group {group} --seed {seed}"));
    eventually(|| moved.entries("read notes Note").len() == 1);
    assert_eq!(values(&moved.ok("rotate"))[0]["keyEpoch"], 2);
    let newcomer = Home::new();
    let _newcomer = newcomer.join(&moved);
    run_job(&newcomer, &member, "b");
}

#[test]
fn a_ticket_is_renewed_in_its_file_and_stays_out_of_sight() {
    let [founder, renews, keeps] = [(); 3].map(|()| Home::new());
    let _founder = founder.up("");
    let invite = |file| founder.command("invite --fleet").stdout(fs::File::create(file).unwrap()).output().unwrap();
    invite(renews.file("ticket"));
    assert_eq!(fs::metadata(renews.file("ticket")).unwrap().permissions().mode() & 0o777, 0o600);
    let old = renews.read("ticket").trim().to_owned();
    let _peers = [renews.up("--join @ticket"), keeps.up(&format!("--join {old}"))];
    assert!(!founder.feed(&format!("revoke {old}"), "").err.contains(&old[20..60]));

    invite(renews.file("ticket"));
    renews.logs("up.log", "the new ticket");
    // Its advertisement goes out ahead of this.
    renews.write("notes Note 1");
    eventually(|| founder.entries("read notes Note").len() == 1);
    founder.ok(&format!("revoke --ticket {old} --compromised"));
    run_job(&founder, &renews, "b");
    assert_eq!(founder.status()["members"].as_array().unwrap().len(), 2, "itself and one other");
    Home::new().fails(&format!("up --join {old}"), "withdrawn");
    assert!([&founder, &renews, &keeps].iter().all(|home| !home.read("up.log").contains(&old[20..60])));
}

#[test]
fn an_agent_works_in_a_space_while_it_is_permitted() {
    let [founder, member] = [(); 2].map(|()| Home::with("spaces.jobs.admission = \"credential\""));
    let _peers = (founder.up(""), member.join(&founder));
    let (write, agent) = ("--agent clerk write jobs Note 1", format!("{}/clerk", member.id("peer")));
    member.fails(write, "does not let");
    assert!(!member.feed(&format!("permit jobs {agent}"), "").ok);
    founder.ok(&format!("permit jobs {agent} --write"));
    eventually(|| member.feed(write, "").ok);
    member.fails("write jobs Note 2", "does not let");
    member.fails("--agent clerk work jobs Note --produces Done -- cat", "take");
    eventually(|| values(&founder.ok("read jobs Note")).iter().any(|note| note["issuer"] == agent));
    founder.ok(&format!("permit jobs {agent} --withdraw"));
    eventually(|| !member.feed(write, "").ok);
}

#[test]
fn a_setting_that_cannot_be_honoured_stops_the_start() {
    for (settings, options, words) in [
        ("profile = 'mtls-oidc'", "", "needs an identity provider"),
        ("profile = 'strict'", "", "line 2"),
        ("profile = 'mtls'", " --listen tcp://127.0.0.1:0", "no transport"),
        ("oidc = { issuer = 'x', audience = 'y' }", "", "counts only with"),
        ("profile = 'zero-trust'\noidc = { issuer = 'x', audience = 'y' }", "", "neither an https address"),
        ("grants.space-right = []", "", "not an operation"),
        ("grants.vote = ['alice']", "", "`alice`"),
        ("content-key-file = 'missing'", "", "missing"),
        ("ca = { roots = 'aspace.toml', certificate = 'a', key = 'b' }", "", "no certificate"),
        ("rotate-every = '1s'", "", "at least 1h"),
        ("seal = true", " --founding g", "nobody to mint"),
    ] {
        Home::with(&format!("[security]\n{settings}\n")).fails(&format!("up{options}"), words);
    }
}
