use super::*;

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
    eventually(|| home.has_ended("started"));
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
    eventually(|| home.has_ended("first") && home.has_ended("second"));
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

#[cfg(target_os = "linux")]
#[test]
fn a_child_that_left_its_session_outlives_no_kind_of_ending() {
    let home = Home::new();
    let _peer = home.up("");
    let script = r#"read how; setsid sh -c 'echo $$ > $0.new; mv $0.new $0; exec sleep 600' $how &
        until [ -e $how ]; do sleep 0.01; done; [ $how = 1 ] && echo 1 || sleep 600"#;
    let start = |number: &str, options: &str| {
        let id = home.write(&format!("s{number} Task {number}"));
        let worker = home.spawn(&format!("work s{number} Task --produces Done --attempts 1 {options} -- {script}"));
        eventually(|| home.file(number).exists());
        (id, worker)
    };
    let (exits, _exited) = start("1", "--jobs 1");
    let (times_out, _timed_out) = start("2", "--timeout 2s");
    let (cancelled, _cancelled) = start("3", "--jobs 1");
    let ((_, mut terminated), (_, killed)) = (start("4", "--grace 1ms"), start("5", "--jobs 1"));
    let (_, _untouched) = start("6", "--jobs 1");

    home.ok(&format!("cancel {cancelled}"));
    assert!(terminated.terminate() && home.has_ended("4"));
    drop(killed);
    eventually(|| ["1", "2", "3", "5"].iter().all(|number| home.has_ended(number)));
    eventually(|| home.show(&exits)["state"] == "done" && home.show(&times_out)["state"] == "dead");
    assert!(!home.has_ended("6"));
}

#[cfg(target_os = "linux")]
#[test]
fn one_tasks_end_spares_the_children_of_another() {
    let home = Home::new();
    let _peer = home.up("");
    let script = r#"read n; setsid sleep 600 & echo $! > $n.new; mv $n.new $n; [ $n = 2 ] && echo 2 || sleep 600"#;
    let _worker = home.spawn(&format!("work s Task --produces Done --jobs 2 -- {script}"));
    home.ok("write s Task 1");
    eventually(|| home.file("1").exists());
    home.ok("call s Task 2");
    eventually(|| home.has_ended("2"));
    assert!(!home.has_ended("1"));
}

#[test]
fn sigterm_finishes_what_is_running_and_takes_nothing_new() {
    let home = Home::new();
    let _peer = home.up("");
    home.feed("write s Task", "1\n2\n");
    let script = "touch started; until [ -e go ]; do sleep 0.02; done; cat";
    let mut worker = home.spawn_logged(&format!("work s Task --produces Done --grace 1h -- {script}"), "log");
    eventually(|| home.file("started").exists());
    worker.signal(Signal::TERM);
    home.wait_for_workers(0);
    std::fs::write(home.file("go"), "").unwrap();
    assert!(worker.succeeds());
    assert_eq!((home.entries("read s Done"), home.entries("read s Task")), (vec![json!(1)], vec![json!(2)]));

    let mut worker =
        home.spawn_logged("work s Task --produces Done --grace 1h --backoff 0s -- touch again; sleep 600", "log");
    eventually(|| home.file("again").exists());
    worker.signal(Signal::TERM);
    home.logs("log", "stop again");
    assert!(worker.terminate());
    home.ok("work s Task --produces Later --max-tasks 1 -- echo $ASPACE_ATTEMPT");
    assert_eq!(home.entries("read s Later"), [1]);
}

#[test]
fn saved_progress_reaches_the_next_attempt_on_another_peer() {
    let ([caller, first, second], _peers) = three();
    let id = caller.write("s Task 0");
    let saves = r#"echo "${ASPACE_PROGRESS-none}" > seen; echo '{"page":1}' > $ASPACE_SAVE; echo '{"page":2}' >> $ASPACE_SAVE; sleep 600"#;
    let killed = first.spawn(&format!("work s Task --produces Done --backoff 0s -- {saves}"));
    eventually(|| caller.show(&id)["progress"] == json!({"page": 2}));
    assert_eq!(first.read("seen"), "none\n");
    drop(killed);
    let work = "work s Task --produces Done --backoff 0s --max-tasks 1";
    second.ok(&format!(r#"{work} -- printf "[$ASPACE_PROGRESS,3]" > $ASPACE_SAVE; exit 1"#));
    let ran = second.feed(
        &format!("{work} -- head -c 70000 /dev/zero > $ASPACE_SAVE; printf '\\noops\\n' > $ASPACE_SAVE; exit 1"),
        "",
    );
    assert!(ran.err.contains("over 65536 bytes") && ran.err.contains("has not saved its progress: "), "{ran:?}");
    first.ok(&format!("{work} -- echo $ASPACE_PROGRESS"));
    assert_eq!(first.entries("read s Done"), [json!([{"page": 2}, 3])]);
}

#[test]
fn a_worker_that_fails_everything_pauses_says_why_and_resumes() {
    let home = Home::new();
    let _peer = home.up("");
    home.feed("write s Task --batch b", numbers(0..10));
    let script = "[ -e key ] && cat || { echo 'the key has expired' >&2; exit 1; }";
    let line = format!("work s Task --produces Done --attempts 1 --pause-after 3 --backoff 10ms -- {script}");
    let _worker = home.spawn_logged(&line, "log");
    home.logs("log", "has paused");
    assert!(home.ok("status").contains("paused: exit status: 1: the key has expired"));
    std::fs::write(home.file("key"), "").unwrap();
    assert_eq!(home.ok("results s --batch b --timeout 60s"), numbers(0..10));
    assert_eq!(home.status()["workers"][0]["paused"], Value::Null);
}

#[test]
fn a_result_lasts_as_long_as_its_worker_says() {
    let home = Home::new();
    let _peer = home.up("");
    assert!(home.feed("write s Task", "1\n2\n").ok);
    home.ok("work s Task --produces Done --max-tasks 1 --keep 300ms -- cat");
    home.ok("work s Task --produces Done --max-tasks 1 -- cat");
    eventually(|| home.entries("read s Done") == [2]);
}

#[test]
fn status_shows_dead_letters_and_no_other_record_of_the_fabrics() {
    let home = Home::new();
    let _peer = home.up("");
    home.feed("write s Task", "65\n1\n");
    let _worker = home.spawn("work s Task --produces Done --backoff 1h -- exit $(cat)");
    let types = ["aspace.DeadLetter#v1", "aspace.Attempt#v1"];
    eventually(|| {
        let status = home.ok("status --json");
        types.iter().all(|schema| status.contains(schema))
    });
    let table = home.ok("status");
    assert_eq!(types.map(|schema| table.contains(schema)), [true, false], "{table}");
}
