use std::collections::BTreeMap;

use super::*;

#[test]
fn a_thousand_lines_become_results_that_outlive_a_kill_of_every_peer() {
    let ([writer, worker, reader], peers) = three();
    let licence = include_str!("../../../../LICENSE").lines().filter(|line| !line.trim().is_empty());
    let lines: Vec<_> = licence.cycle().take(1000).map(|line| json!(line).to_string()).collect();
    let ids = values(&writer.feed("write text Line", lines.join("\n")).out);
    worker.ok("work text Line --produces Words --jobs 4 --max-tasks 1000 -- wc -w");

    let expected: BTreeMap<_, _> = ids
        .iter()
        .zip(&lines)
        .map(|(id, line)| (id["id"].to_string(), json!(line.split_whitespace().count())))
        .collect();
    let results = |home: &Home| {
        let found = values(&home.ok("read text Words --min 1000 --wait 60s"));
        assert_eq!(found.len(), 1000);
        found.iter().map(|it| (it["tags"]["aspace:cause"].to_string(), it["entry"].clone())).collect::<BTreeMap<_, _>>()
    };
    assert_eq!(results(&reader), expected);

    writer.ok("write text Line \"last\"");
    let before = peers.map(|peer| peer.ready);
    let peers = [&writer, &worker, &reader].map(|home| home.up(""));
    assert_eq!(peers.each_ref().map(|peer| &peer.ready), before.each_ref());
    let late = Home::new();
    let _late = late.join(&writer);
    for home in [&writer, &worker, &reader, &late] {
        home.wait_for_links(3);
        assert_eq!((results(home), home.entries("read text Line --wait 60s")), (expected.clone(), vec![json!("last")]));
    }
}

#[test]
fn every_id_printed_before_a_kill_is_on_another_disk() {
    let ([writer, first, second], peers) = three();
    std::fs::write(writer.file("input"), (0..200_000).map(|number| format!("{number}\n")).collect::<String>()).unwrap();
    let input = std::fs::File::open(writer.file("input")).unwrap();
    let mut writing = Running(writer.command("write s N").stdin(input).stdout(Stdio::piped()).spawn().unwrap());
    let mut printed = writing.lines();
    let mut ids: Vec<_> = printed.by_ref().take(2000).collect();
    drop(peers);
    ids.extend(printed);
    assert!(!writing.0.wait().unwrap().success());

    let _peers = [first.up(""), second.up("")];
    first.wait_for_links(1);
    let held: std::collections::HashSet<_> =
        values(&first.ok("read s N")).iter().map(|it| it["id"].to_string()).collect();
    assert!(ids.iter().all(|id| held.contains(&id["id"].to_string())));
}

#[test]
fn a_worker_whose_peer_is_killed_mid_task_loses_nothing() {
    let ([caller, doomed, spare], [_caller, doomed_peer, _spare]) = three();
    let mut call = caller.spawn("call s Task 7");
    let mut stuck = doomed.spawn("work s Task --produces Done --lease 1s -- touch started; sleep 600");
    eventually(|| doomed.file("started").exists());
    drop(doomed_peer);
    assert!(!stuck.0.wait().unwrap().success());
    spare.ok("work s Task --produces Done --max-tasks 1 -- echo \"[$(cat), $ASPACE_ATTEMPT]\"");
    assert_eq!(call.lines().collect::<Vec<_>>(), [json!([7, 2])]);
}

#[test]
fn a_peer_without_a_good_ticket_gets_nothing_and_is_told_why() {
    let (founder, member, stranger) = (Home::new(), Home::new(), Home::new());
    let peer = founder.up("");
    founder.ok("write s Secret 1");
    let (ticket, brief) = (founder.feed("invite", ""), founder.ok("invite --expires 1ms"));
    assert!(ticket.err.contains("loopback"));
    std::fs::write(member.file("ticket"), ticket.out.replace('\n', "\r\n")).unwrap();
    let _member = member.up("--join @ticket");

    let (group, seed) = (peer.ready["group"].as_str().unwrap(), peer.ready["listen"][0].as_str().unwrap());
    stranger.fails(&format!("up --group {group} --seed {seed}"), "invite-only");
    stranger.fails(&format!("up --founding guess --seed {seed}"), "not in that group");
    stranger.fails(&format!("up --join {}", ticket.out.trim()), "has been used");
    stranger.fails(&format!("up --join {}", brief.trim()), "expired");
    stranger.fails(&format!("up --join {}", &brief[..200]), "incomplete");
    member.fails("invite", "only the founder");

    let alone = stranger.up("");
    assert_ne!(alone.ready["group"], group);
    assert_eq!(stranger.status()["spaces"], json!([]));
}

#[test]
fn a_plain_dial_only_peer_shares_a_text_group_over_tcp() {
    let (hub, guest) = (Home::new(), Home::new());
    let peer = hub.up("--founding fleet-v1 --listen tcp://127.0.0.1:0");
    let guest_peer = guest
        .up(&format!("--founding fleet-v1 --dial-only --plain --seed {}", peer.ready["listen"][0].as_str().unwrap()));
    assert_eq!(guest_peer.ready["listen"], json!([]));
    for (caller, worker, space) in [(&hub, &guest, "out"), (&guest, &hub, "back")] {
        let _worker = worker.spawn(&format!("work {space} Task --produces Done --jobs 3 -- cat"));
        assert_eq!(caller.feed(&format!("call {space} Task --timeout 60s"), "1\n2\n3\n").out, "1\n2\n3\n");
    }
}

#[test]
fn the_demo_counts_the_primes_through_a_crash() {
    let results = values(&Home::new().ok("demo"));
    assert_eq!(results.iter().map(|it| it["primes"].as_u64().unwrap()).sum::<u64>(), 92_938);
    assert_eq!(results.iter().filter(|it| it["attempt"] == 2).count(), 1);
}
