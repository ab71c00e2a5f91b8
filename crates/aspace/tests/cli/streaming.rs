use super::*;

const WORK: &str = "work s Task --produces Done --stream --backoff 10ms";
/// Sets `id`, `attempt` and `entry` from an envelope in `line`, and defines `say`, which answers it.
const OPEN: &str = r#"id=$(echo "$line" | cut -d'"' -f4); attempt=${line#*attempt\":}; attempt=${attempt%%,*}
    entry=${line#*entry\":}; entry=${entry%%[,\}]*}; say() { echo "{\"id\":\"$id\",$1}"; }"#;

/// Queues the tasks before the worker starts, so that it is given several at once. Gives their outcomes.
fn outcomes(home: &Home, tasks: &str, options: &str, script: &str) -> Vec<Value> {
    home.feed("write s Task --batch b", tasks);
    let _worker = home.spawn(&format!("{WORK} {options} -- {script}"));
    values(&home.feed("results s --batch b --timeout 60s", "").out)
}

fn fails_with(outcome: &Value, words: &str) -> bool {
    outcome["error"].as_str().is_some_and(|error| error.contains(words))
}

#[test]
fn one_run_serves_every_task_and_sees_its_input_close() {
    let (home, visitor) = (Home::new(), Home::new());
    let _peer = home.up("");
    let large = format!("\"{}\"\n", "x".repeat(300_000));
    let tasks = numbers(0..600) + &large + &large.replace('x', "y");
    home.feed("write s Task --batch b", &*tasks);
    let script = "echo start >> log; cat; echo end >> log";
    visitor.ok(&format!("{WORK} --jobs 64 --max-tasks 300 --join {} -- {script}", home.ok("invite").trim()));
    home.ok(&format!("{WORK} --jobs 64 --max-tasks 302 -- {script}"));
    assert!(home.ok("results s --batch b --timeout 0s") == tasks);
    assert_eq!([home.read("log"), visitor.read("log")], ["start\nend\n"; 2]);
}

#[test]
fn only_the_task_at_fault_pays_when_the_program_goes_wrong() {
    let script = r#"while read n; do case $n in
        1) echo 'no such page' >&2; exit 65;;
        3) printf 12; kill -9 $$;;
        5) ;;
        7) sleep 600;;
        9) echo loading; echo 9;;
        *) echo $n;;
    esac; done"#;
    let home = Home::new();
    let _peer = home.up("");
    let lines = outcomes(&home, &numbers(0..12), "--jobs 12 --attempts 1 --pause-after 0 --timeout 2s", script);
    for (line, words) in [(1, "no such page"), (3, "SIGKILL"), (5, "timed out"), (7, "timed out"), (9, "`loading`")] {
        assert!(fails_with(&lines[line], words), "{lines:?}");
    }
    assert!([0, 2, 4, 6, 8, 10, 11].iter().all(|&line| lines[line] == line), "{lines:?}");
}

#[test]
fn a_surplus_line_is_no_other_tasks_result() {
    let home = Home::new();
    let _peer = home.up("");
    let script = r"while read n; do [ $n = 1 ] && printf '1\n1\n' || echo $n; done";
    let lines = outcomes(&home, "0\n1\n2\n", "--attempts 1", script);
    assert!(lines[0] == 0 && fails_with(&lines[1], "more lines") && lines[2] == 2, "{lines:?}");
}

#[test]
fn a_program_that_retires_costs_no_attempt() {
    let home = Home::new();
    let _peer = home.up("");
    let lines = outcomes(&home, &numbers(0..6), "--jobs 3 --attempts 1", "read n; echo $n");
    assert_eq!(lines, values(&numbers(0..6)));
}

#[test]
fn envelopes_are_answered_in_any_order_and_in_every_way() {
    let script = format!(
        r#"while read -r line; do {OPEN}; case $entry/$attempt in
            1/*) (until [ -e answered ]; do sleep 0.02; done; say '"result":"late"') &;;
            2/*) say '"result":null'; touch answered;;
            3/*) say '"error":"no such page","fatal":true';;
            4/1) say '"progress":{{"page":7}}'; say '"error":"again"';;
            4/2) say "\"result\":$line";;
            5/*) [ -e deferred ] && say "\"result\":$attempt" || {{ touch deferred; say '"defer":true'; }};;
        esac; done"#
    );
    let home = Home::new();
    let _peer = home.up("");
    let lines = outcomes(&home, &numbers(1..6), "--envelope --jobs 5", &script);
    assert_eq!((&lines[0], &lines[1], &lines[4]), (&json!("late"), &json!(null), &json!(1)));
    assert!(fails_with(&lines[2], "no such page") && lines[3]["progress"] == json!({ "page": 7 }), "{lines:?}");
    assert_eq!(home.show(lines[3]["id"].as_str().unwrap())["entry"], 4);
}

#[test]
fn an_envelope_that_is_overdue_or_misnamed_fails_alone() {
    let script = format!(
        r#"while read -r line; do {OPEN}; case $entry in
            0) ;;
            2) id=00000000-0000-4000-8000-000000000000; say '"result":2';;
            *) say "\"result\":$entry";;
        esac; done"#
    );
    let home = Home::new();
    let _peer = home.up("");
    let lines = outcomes(&home, &numbers(0..4), "--envelope --jobs 4 --attempts 1 --timeout 2s", &script);
    assert!(fails_with(&lines[0], "timed out") && fails_with(&lines[2], "does not have"), "{lines:?}");
    assert!(lines[1] == 1 && lines[3] == 3, "{lines:?}");
}

#[test]
fn a_cancelled_tasks_answer_goes_to_no_other_and_a_run_with_nothing_else_is_killed() {
    let home = Home::new();
    let _peer = home.up("");
    let script = "while read a; do echo $$ > new; mv new got-$a; read b; touch got-$b
        until [ -e go ]; do sleep 0.02; done; echo $a; echo $b; done";
    let _worker = home.spawn(&format!("{WORK} --jobs 2 -- {script}"));
    let give = |number| {
        let id = home.write(&format!("s Task {number}"));
        eventually(|| home.file(&format!("got-{number}")).exists());
        id
    };
    let (first, second) = (give(1), give(2));
    home.ok(&format!("cancel {first}"));
    std::fs::write(home.file("go"), "").unwrap();
    assert_eq!(home.entries("read s Done --wait 60s"), [2]);
    assert_eq!(home.show(&second)["result"], 2);

    home.ok(&format!("cancel {}", give(3)));
    eventually(|| home.has_ended("got-3"));
    assert_eq!(home.read("got-1"), home.read("got-3"));
}

#[test]
fn no_child_outlives_the_worker_and_stopping_costs_no_attempt() {
    let home = Home::new();
    let _peer = home.up("");
    let script = |name| format!("sleep 600 & read n; echo $! > new; mv new {name}; wait");
    home.write("s Task 1");
    let mut stopped = home.spawn_logged(&format!("{WORK} -- {}", script("stopped")), "log");
    eventually(|| home.file("stopped").exists());
    stopped.signal(Signal::TERM);
    home.logs("log", "stop again");
    assert!(stopped.terminate());

    let killed = home.spawn(&format!("{WORK} -- {}", script("killed")));
    eventually(|| home.file("killed").exists());
    drop(killed);
    eventually(|| home.has_ended("stopped") && home.has_ended("killed"));

    let missing = home.command(WORK).args(["--", "./no-such-program"]).output().unwrap();
    assert!(!missing.status.success() && String::from_utf8_lossy(&missing.stderr).contains("cannot run"));
    home.ok("work s Task --produces Done --max-tasks 1 -- echo $ASPACE_ATTEMPT");
    assert_eq!(home.entries("read s Done"), [2]);
    home.fails("work s Task --produces Done --envelope -- cat", "--stream");
}

#[test]
fn a_program_that_buffers_its_output_is_pointed_out() {
    let home = Home::new();
    let _peer = home.up("");
    home.write("s Task 1");
    let _worker = home.spawn_logged(&format!("{WORK} -- sed s/1/2/"), "log");
    home.logs("log", "flushes each");
}
