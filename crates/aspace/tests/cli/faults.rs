use std::path::Path;

use super::*;

/// Files under `dir`, at any depth.
fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Text that no compression shrinks.
fn noise(bytes: usize) -> String {
    let states = std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6_364_136_223_846_793_005) ^ 1));
    json!(states.take(bytes).map(|state| char::from(b'a' + (state >> 59) as u8 % 26)).collect::<String>()).to_string()
}

#[test]
fn a_writer_and_then_a_worker_killed_and_deleted_just_after_their_acknowledgements_lose_nothing() {
    let ([keeper, writer, worker], [_keeper, writer_peer, worker_peer]) = three();
    let ran = writer.feed("write s Task --batch b", numbers(0..50));
    drop((writer_peer, writer));
    assert!(ran.ok && ran.err.is_empty(), "{ran:?}");
    worker.ok("work s Task --produces Done --jobs 4 --max-tasks 50 --exit-when-idle 60s -- cat");
    drop((worker_peer, worker));
    assert_eq!(keeper.ok("results s --batch b --timeout 0s"), numbers(0..50));
}

#[test]
fn a_large_payload_and_its_result_outlive_their_writers() {
    let ([keeper, writer, worker], [_keeper, writer_peer, worker_peer]) = three();
    let entry = noise(9 << 20) + "\n";
    let ran = writer.feed("write s Task --batch b", entry.clone());
    drop((writer_peer, writer));
    assert!(ran.ok && ran.err.is_empty(), "{ran:?}");
    worker.ok("work s Task --produces Done --max-tasks 1 --exit-when-idle 60s -- cat");
    drop((worker_peer, worker));
    assert!(keeper.feed("call s Task --batch b --timeout 60s", entry.clone()).out == entry);
}

#[test]
fn a_task_that_kills_its_worker_becomes_a_dead_letter_and_its_caller_is_told() {
    let ([caller, first, second], _peers) = three();
    let line = "work s Task --produces Done --jobs 2 --backoff 10ms -- read n; [ $n = 42 ] && kill -9 $PPID; echo $n";
    let mut workers = [&first, &second].map(|home| (home, home.spawn(line)));
    let ran = std::thread::scope(|scope| {
        let call = scope.spawn(|| caller.feed("call s Task --timeout 50s", numbers(0..100)));
        eventually(|| {
            for (home, worker) in &mut workers {
                if worker.0.try_wait().unwrap().is_some() {
                    *worker = home.spawn(line);
                }
            }
            call.is_finished()
        });
        call.join().unwrap()
    });
    let mut lines = values(&ran.out);
    let failed = lines.remove(42);
    assert!(!ran.ok && failed["error"].as_str().unwrap().contains("worker died"), "{failed}");
    assert_eq!(lines, (0..100).filter(|&number| number != 42).collect::<Vec<_>>());
    let [dead] = &values(&caller.ok("dead s"))[..] else { panic!("one dead letter") };
    assert_eq!((&dead["id"], &dead["entry"]), (&failed["id"], &json!(42)));
    assert_eq!(dead["attempts"].as_array().unwrap().iter().map(|it| &it["end"]).collect::<Vec<_>>(), ["crashed"; 5]);
}

#[test]
fn one_of_four_workers_failing_everything_makes_no_dead_letter() {
    let ([caller, first, second], _peers) = three();
    let work = "work s Task --produces Done --backoff 10ms";
    let _good = [&caller, &first, &second].map(|home| home.spawn(&format!("{work} -- sleep 0.02; cat")));
    let _broken = second.spawn_logged(&format!("{work} -- exit 1"), "log");
    caller.wait_for_workers(4);
    assert_eq!(caller.feed("call s Task --timeout 60s", numbers(0..100)).out, numbers(0..100));
    assert_eq!(caller.ok("dead s"), "");
    second.logs("log", "has paused");
}

#[cfg(target_os = "linux")]
fn limit_files(peer: &Running, bytes: Option<u64>) {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
    let maximum = getrlimit(Resource::Fsize).maximum;
    prlimit(Some(Pid::from_child(&peer.0)), Resource::Fsize, Rlimit { current: bytes.or(maximum), maximum }).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_refuses_writes_with_the_reason_loses_nothing_and_recovers() {
    let home = Home::new();
    let peer = home.up("");
    home.feed("write s Kept", numbers(0..100));
    limit_files(&peer.process, Some(0));
    home.fails("write s Refused 1", "File too large");
    home.fails("write s Refused 2", "free some space");
    assert!(home.ok("status").contains("the disk is not taking writes"));
    assert_eq!(home.entries("read s Kept").len(), 100);

    limit_files(&peer.process, None);
    eventually(|| home.status()["disk"].is_null());
    home.ok("write s Kept 100");
    drop(peer);
    let _peer = home.up("");
    assert_eq!(home.entries("read s Kept"), (0..=100).collect::<Vec<_>>());
}

#[cfg(target_os = "linux")]
#[test]
fn a_peer_starts_on_a_full_disk_and_serves_what_it_has() {
    let home = Home::new();
    let mut peer = home.up("");
    home.feed("write s Kept", numbers(0..100));
    assert!(peer.process.terminate());
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -S -f 1; exec "$0" up"#, env!("CARGO_BIN_EXE_aspace")]);
    limited.env("ASPACE_HOME", home.file("home")).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut peer = Running(limited.spawn().unwrap());
    peer.lines().next().expect("a ready line");
    assert_eq!(home.entries("read s Kept").len(), 100);
    home.fails("write s Refused 1", "free some space");
    limit_files(&peer, None);
    eventually(|| home.feed("write s Kept 100", "").ok);
}

/// Overwrites a stretch of each of the store's larger files, in place.
fn garble(home: &Home) {
    use std::os::unix::fs::FileExt;
    for path in files(&home.file("home/store")).iter().filter(|path| path.metadata().is_ok_and(|it| it.len() > 100_000))
    {
        std::fs::File::options().write(true).open(path).unwrap().write_all_at(&[0x55; 4096], 50_000).unwrap();
    }
}

#[test]
fn a_damaged_store_is_noticed_and_repaired_from_a_peer() {
    let (sound, damaged) = (Home::new(), Home::new());
    let (_sound, mut peer) = (sound.up(""), damaged.join(&sound));
    damaged.feed("write s N", numbers(0..2000));
    assert!(peer.process.terminate());
    garble(&damaged);
    let again = damaged.up("");
    assert_eq!(again.ready, peer.ready);
    damaged.logs("up.log", "has been repaired");
    assert_eq!(damaged.entries("read s N --min 2000 --wait 60s"), (0..2000).collect::<Vec<_>>());
}

#[test]
fn damage_found_while_running_is_repaired_with_no_help() {
    let (sound, damaged) = (Home::new(), Home::new());
    let (_sound, mut peer) = (sound.up(""), damaged.join(&sound));
    // Enough that the store moves it out of memory.
    let entries = (0..9).map(|number| format!("[{number},{}]\n", noise(8 << 20))).collect::<String>();
    assert!(damaged.feed("write s Big", entries).ok);
    let is_table = |path: &PathBuf| {
        !path.to_string_lossy().ends_with(".jnl") && path.metadata().is_ok_and(|it| it.len() > 8 << 20)
    };
    eventually(|| files(&damaged.file("home/store")).iter().any(is_table));
    eventually(|| {
        garble(&damaged);
        damaged.feed("read s Big", "");
        damaged.read("up.log").contains("restarting to repair it")
    });
    damaged.logs("up.log", "has been repaired");
    eventually(|| damaged.feed("read s Big", "").out.lines().count() == 9);
    assert!(peer.process.terminate());
}

#[test]
fn the_second_live_process_with_one_key_is_told_so_and_stops() {
    let (founder, member, copy) = (Home::new(), Home::new(), Home::new());
    let (_founder, mut peer) = (founder.up(""), member.join(&founder));
    assert!(peer.process.terminate());
    assert!(Command::new("cp").arg("-Rp").args([member.file("home"), copy.file("home")]).status().unwrap().success());
    let _peer = member.up("");
    member.wait_for_links(1);

    assert!(!copy.spawn_logged("up", "log").succeeds());
    copy.logs("log", "aspace: another running process has this peer's key");
    member.ok("write s N 1");
    assert_eq!(founder.entries("read s N --wait 60s"), [1]);
}

#[test]
fn a_stopping_peer_says_how_many_changes_exist_only_there() {
    let (founder, member) = (Home::new(), Home::new());
    let mut peer = founder.up("");
    founder.feed("write s N", numbers(0..3));
    assert!(founder.status()["uncopied"] == 3 && peer.process.terminate());
    founder.logs("up.log", "3 changes exist only on this peer");
    let _peers = (founder.up(""), member.join(&founder));
    eventually(|| founder.status()["uncopied"] == 0);
    assert_eq!(member.entries("read s N"), [0, 1, 2]);
}
