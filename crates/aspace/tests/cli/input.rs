use super::*;

#[test]
fn a_bad_line_is_named_and_exactly_the_lines_before_it_are_written() {
    let home = Home::new();
    let _peer = home.up("");
    let (huge, deep) = (vec![b'1'; agentspaces::space::MAX_PAYLOAD_BYTES + 1], "[".repeat(65) + &"]".repeat(65));
    let bad: [(&[u8], _); 5] = [
        (b"{oops", "not JSON"),
        (b"\"caf\xe9\"", "UTF-8"),
        (b"1e999", "64-bit"),
        (deep.as_bytes(), "deep"),
        (&huge, "over 536870912 bytes"),
    ];
    for (space, (line, words)) in bad.into_iter().enumerate() {
        let good: String = (0..700).map(|number| format!("{number}\n")).collect();
        let ran =
            home.feed(&format!("write {space} N"), [good.as_bytes(), b"\n", line, b"\n", good.as_bytes()].concat());
        let error = ran.err.lines().last().unwrap();
        assert!(
            !ran.ok && error.contains("line 702:") && error.contains(words) && error.contains("700 in all"),
            "{error}"
        );
        assert_eq!(ran.out.lines().count(), 700);
        assert_eq!(home.entries(&format!("read {space} N")), (0..700).map(Value::from).collect::<Vec<_>>());
    }
}

#[test]
fn entries_come_back_exactly_however_the_file_was_saved() {
    let home = Home::new();
    let _peer = home.up("");
    let entry = r#"{"z":18446744073709551615,"a":"\u0000🚀","n":-1.5}"#;
    let ran = home.feed("write s T", format!("\u{feff}{entry}\r\n\r\n  \r\n{entry}"));
    assert!(ran.ok && ran.err.contains("one copy"), "{ran:?}");
    assert_eq!(home.ok("read s T").matches(&format!("\"entry\":{entry},")).count(), 2);
}

#[test]
fn read_selects_by_field_and_tag_and_fails_when_too_few_come() {
    let home = Home::new();
    let _peer = home.up("");
    home.feed("write s T --tag lane=fast", "{\"n\":1}\n{\"n\":10}");
    home.ok("write s T {\"n\":20}");
    home.ok("write s Other -5");
    assert_eq!(home.entries("read s T --where n>=2"), [json!({"n": 10}), json!({"n": 20})]);
    assert_eq!(home.entries("read s T --where n>=2 --tag lane=fast"), [json!({"n": 10})]);
    assert_eq!(home.entries("read s T --tag lane --limit 1"), [json!({"n": 1})]);
    assert_eq!(home.status()["spaces"][0]["types"]["T"]["available"], 3);
    assert!(home.ok("status").contains("AVAILABLE"));
    home.fails("read s None --min 1 --wait 10ms", "only 0 of 1");
    assert!(home.feed("read s T --min 9 --limit 1", "").err.contains("fewer than 9"));
    home.fails("read s T --where n", "not a clause");
    home.fails("read s T --wait soon", "500ms");
    home.fails("write s T 1 --tag aspace:cause=x", "aspace:");
}

#[test]
fn watch_follows_a_task_through() {
    let home = Home::new();
    let _peer = home.up("");
    let mut watch = home.spawn("watch s");
    let (sender, events) = std::sync::mpsc::channel();
    let mut lines = watch.lines();
    std::thread::spawn(move || lines.try_for_each(|event| sender.send(event)));
    eventually(|| {
        home.ok("write s Probe 0");
        events.try_recv().is_ok()
    });

    home.ok("write s Task 1");
    home.ok("work s Task --produces Done --max-tasks 1 -- cat");
    let seen = events.iter().filter(|it| it["type"] != "Probe").take(4).map(|it| json!([it["event"], it["type"]]));
    let expected = json!([["written", "Task"], ["taken", "Task"], ["written", "Done"], ["completed", "Task"]]);
    assert_eq!(seen.collect::<Value>(), expected);
}
