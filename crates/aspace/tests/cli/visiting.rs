use super::*;

#[test]
fn a_joining_worker_needs_no_home_and_leaves_its_results_behind() {
    let (founder, visitor) = (Home::new(), Home::new());
    let peer = founder.up("");
    founder.feed("write s Task --batch b", numbers(0..40));
    std::fs::write(visitor.file("ticket"), founder.ok("invite --fleet")).unwrap();
    for _ in 0..2 {
        visitor.ok("work s Task --produces Done --join @ticket --jobs 4 --max-tasks 20 -- tee -a starts");
    }
    drop(peer);
    let _peer = founder.up("");
    assert_eq!(founder.ok("results s --batch b --timeout 0s"), numbers(0..40));
    assert!(visitor.read("starts").lines().count() == 40 && !visitor.file("home").exists());
    visitor.fails("work s Task --produces Done --join @missing -- cat", "cannot read the ticket");
}

#[test]
fn a_joining_worker_never_founds_a_group() {
    let (founder, visitor) = (Home::new(), Home::new());
    let _peer = founder.up("");
    let ticket = founder.ok("invite --expires 1ms");
    visitor.fails(&format!("work s Task --produces Done --join {} -- cat", ticket.trim()), "expired");
}

#[test]
fn a_joining_worker_waits_until_a_member_has_its_result() {
    let (founder, visitor) = (Home::new(), Home::new());
    let peer = founder.up("");
    founder.feed("write s Task --batch b", "1\n2\n");
    std::fs::write(visitor.file("ticket"), founder.ok("invite --fleet")).unwrap();
    let [mut patient, mut stopped] = ["patient", "stopped"].map(|name| {
        let script = format!("touch {name}; until [ -e go ]; do sleep 0.02; done; cat");
        let line = format!("work s Task --produces Done --join @ticket --lease 1h --max-tasks 1 -- {script}");
        let worker = visitor.spawn_logged(&line, &format!("{name}.log"));
        eventually(|| visitor.file(name).exists());
        worker
    });
    drop(peer);
    std::fs::write(visitor.file("go"), "").unwrap();
    ["patient.log", "stopped.log"].into_iter().for_each(|log| visitor.logs(log, "waiting for a member"));
    assert!(!stopped.terminate());
    visitor.logs("stopped.log", "reached no member");

    let _peer = founder.up("");
    assert!(patient.succeeds());
    assert_eq!(founder.entries("read s Done"), [1]);
}

#[test]
fn a_joining_worker_that_bids_keeps_its_other_settings_for_the_space() {
    let (founder, visitor) = (Home::new(), Home::new());
    let _peer = founder.up("");
    std::fs::write(visitor.file("ticket"), founder.ok("invite")).unwrap();
    std::fs::write(visitor.file("settings"), "[spaces.s]\nread-only = true").unwrap();
    let line = "work s Task --produces Done --join @ticket --settings settings --bid 1 --exit-when-idle 1s -- cat";
    visitor.fails_last(line, "read-only");
}
