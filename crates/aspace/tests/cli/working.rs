use super::*;

/// Whether the process whose id a program wrote to `name` is gone.
fn has_ended(home: &Home, name: &str) -> bool {
    let pid = std::fs::read_to_string(home.file(name)).unwrap();
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    matches!(state.trim_ascii().first(), None | Some(b'Z'))
}

#[test]
fn call_gives_one_line_for_each_in_order_with_failures_in_their_places() {
    let home = Home::new();
    let _peer = home.up("");
    let script = r#"read n; case $n in
        1) sleep 0.3; echo '"slow"';;
        2) echo 'no such page' >&2; exit 65;;
        3) [ $ASPACE_EPOCH -gt 5 ] || exit 75; echo $ASPACE_ATTEMPT;;
        4) echo 'not json';;
        5) sleep 600;;
        6) [ $ASPACE_ATTEMPT = 2 ] && echo "\"$ASPACE_TASK\"";;
    esac"#;
    let _worker = home
        .spawn(&format!("work s Task --produces Done --jobs 6 --attempts 2 --backoff 10ms --timeout 2s -- {script}"));
    let ran = home.feed("call s Task", "1\n2\n3\n4\n5\n6\n");
    let lines = values(&ran.out);
    assert!(!ran.ok && ran.err.contains("3 of 6"), "{ran:?}");
    assert_eq!((&lines[0], &lines[2], lines[5].as_str().map(str::len)), (&json!("slow"), &json!(1), Some(36)));
    for (line, words) in [(1, "no such page"), (3, "not JSON"), (4, "timed out")] {
        assert!(
            lines[line]["error"].as_str().unwrap().contains(words) && lines[line]["id"].is_string(),
            "{}",
            lines[line]
        );
    }
    assert_eq!(home.entries("read s aspace.DeadLetter#v1").len(), 3);
}

#[test]
fn a_call_that_times_out_leaves_its_task() {
    let home = Home::new();
    let _peer = home.up("");
    let ran = home.feed("call s Task 1 --timeout 10ms", "");
    assert!(!ran.ok && values(&ran.out)[0]["id"] == values(&home.ok("read s Task"))[0]["id"], "{ran:?}");
}

#[test]
fn a_killed_work_command_leaves_no_program_running_and_frees_its_task_at_once() {
    let home = Home::new();
    let _peer = home.up("");
    home.ok("write s Task 1");
    let worker = home.spawn(
        "work s Task --produces Done --lease 1h --backoff 0s -- echo $$ > new; sleep 0.2; mv new started; sleep 600",
    );
    eventually(|| home.file("started").exists());
    drop(worker);
    eventually(|| has_ended(&home, "started"));
    home.ok("work s Task --produces Done --max-tasks 1 --exit-when-idle 60s -- echo $ASPACE_ATTEMPT");
    assert_eq!(home.entries("read s Done"), [2]);
}

#[test]
fn sigterm_hands_the_task_back_and_no_child_outlives_its_task() {
    let home = Home::new();
    let _peer = home.up("");
    home.ok("write s Task 1");
    let mut worker =
        home.spawn("work s Task --produces Done --grace 10ms -- sleep 600 & echo $! > new; mv new first; wait");
    eventually(|| home.file("first").exists());
    assert!(worker.terminate());
    home.ok("work s Task --produces Done --exit-when-idle 10ms -- sleep 600 & echo $! > second; echo $ASPACE_ATTEMPT");
    assert_eq!(home.entries("read s Done"), [1]);
    eventually(|| has_ended(&home, "first") && has_ended(&home, "second"));
}

#[test]
fn a_missing_program_stops_the_worker_and_costs_no_attempt() {
    let home = Home::new();
    let _peer = home.up("");
    home.ok("write s Task 1");
    let ran =
        home.command("work s Task --produces Done --backoff 0s").args(["--", "./no-such-program"]).output().unwrap();
    assert!(!ran.status.success() && String::from_utf8_lossy(&ran.stderr).contains("cannot run ./no-such-program"));
    home.ok("work s Task --produces Done --max-tasks 1 -- echo $ASPACE_ATTEMPT");
    assert_eq!(home.entries("read s Done"), [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_json_cannot_hold_is_named_at_the_workers_terminal() {
    use agentspaces::{Draft, Join, Peer};
    let home = Home::new();
    let _peer = home.up("");
    let writer = Peer::builder().join(Join::ticket(home.ok("invite").parse().unwrap())).start().await.unwrap();
    let draft = Draft::named("Task", &agentspaces::Value::Float(f64::NAN)).unwrap();
    let id = writer.space("s").unwrap().write_draft(draft).await.unwrap().id.to_string();
    for line in ["work s Task --produces Done --exit-when-idle 10ms -- cat", "read s Task"] {
        let ran = home.feed(line, "");
        assert!(ran.out.is_empty() && ran.err.contains(&id) && ran.err.contains("NaN"), "{ran:?}");
    }
}

#[test]
fn stopping_the_peer_costs_its_running_task_no_attempt() {
    let home = Home::new();
    let mut peer = home.up("");
    home.ok("write s Task 1");
    let mut worker = home.spawn("work s Task --produces Done --lease 1h --backoff 0s -- touch started; sleep 600");
    eventually(|| home.file("started").exists());
    assert!(peer.process.terminate() && !worker.0.wait().unwrap().success());
    let _peer = home.up("");
    home.ok("work s Task --produces Done --max-tasks 1 --exit-when-idle 60s -- echo $ASPACE_ATTEMPT");
    assert_eq!(home.entries("read s Done"), [1]);
}
