//! How settings are spelt, in the file and in the environment.

use super::*;

fn up_fails(home: &Home, name: &str, value: &str) -> String {
    let output = home.command("up").env(name, value).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_variable_overrides_one_key_of_the_file_and_an_option_overrides_both() {
    let home =
        Home::with("listen = []\r\n[spaces.Night_jobs]\r\nread-only = true\r\n[spaces.b]\r\nread-only = true\r\n");
    let up = |options: &str| {
        let mut command = home.command(options);
        command.env("ASPACE__LISTEN", r#"["tcp://127.0.0.1:0"]"#).env("ASPACE__SPACES__B__READ_ONLY", "false");
        command.env("ASPACE__SPACES__Night_jobs__SIGNING", "batched").env("ASPACE__SETTLE", "");
        let mut process = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        (process.lines().next().unwrap()["listen"][0].as_str().unwrap().to_owned(), process)
    };
    let (listen, peer) = up("up");
    assert!(listen.starts_with("tcp://"), "{listen}");
    home.write("b T 1");
    home.fails("write Night_jobs T 1", "read-only");
    drop(peer);
    assert!(up("up --listen tls://127.0.0.1:0").0.starts_with("tls://"));
}

#[test]
fn a_misspelt_key_or_value_is_placed_and_the_right_one_suggested() {
    Home::with("\n\nlisen = []").fails("up", "line 3: unknown key `lisen`; did you mean `listen`?");
    Home::with("[security]\nagent_keys = true").fails("up", "did you mean `agent-keys`?");
    Home::with("[spaces.a]\nsigning = \"batch\"").fails("up", "did you mean `batched`?");
    Home::with("zzz = 1").fails("up", "expected one of `listen`");
    let home = Home::new();
    let error = up_fails(&home, "ASPACE__SECURTY__SEAL", "true");
    assert!(error.contains("ASPACE__SECURTY__SEAL: unknown key `securty`; did you mean `security`?"), "{error}");
    let error = up_fails(&home, "ASPACE__LISTEN", "tls://127.0.0.1:0");
    assert!(error.contains("ASPACE__LISTEN") && error.contains("expected a list"), "{error}");
}

/// An unknown key makes the peer list those of its table, and a number for a key says whether that is a table too.
#[test]
fn every_table_refuses_unknown_keys_and_every_key_is_documented() {
    let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap();
    let manual: String = pages.filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok()).collect();
    let (home, mut undocumented) = (Home::new(), Vec::new());
    let mut tables = Vec::from(["", "spaces.any.", "assets.any."].map(String::from));
    let mut count = 0;
    while let Some(table) = tables.pop() {
        let error = |line: String| {
            (home.configure(&format!("{table}{line}")), home.feed("up --listen pigeon://loft", "").err).1
        };
        let listed = error("zzz = 1".into());
        assert!(listed.contains("unknown key `zzz`"), "{table}: {listed}");
        for key in listed.split('`').skip(3).step_by(2) {
            let spelt =
                [format!("`{key}`"), format!("{key} = "), format!("{key}]"), format!(".{key}`"), format!("{key}.")];
            undocumented.extend((!spelt.iter().any(|it| manual.contains(it))).then(|| format!("{table}{key}")));
            tables.extend(error(format!("{key} = 0.5")).contains("expected struct").then(|| format!("{table}{key}.")));
            count += 1;
        }
    }
    assert!(undocumented.is_empty() && count > 80, "of {count} keys, these are not in docs/: {undocumented:?}");
}

#[test]
fn bash_completes_commands() {
    let home = Home::new();
    let script = home.ok("completions bash")
        + "COMP_WORDS=(aspace rest) COMP_CWORD=1; _aspace aspace rest aspace; echo $COMPREPLY";
    std::fs::write(home.file("script"), script).unwrap();
    assert_eq!(Command::new("bash").arg(home.file("script")).output().unwrap().stdout, b"restore\n");
}

#[test]
fn an_authority_cannot_be_consulted_without_a_pause() {
    let settings = "[security.ca]\nroots = 'roots'\ncertificate = 'own'\nkey = 'key'\nrefresh = '0s'";
    Home::with(settings).fails("up", "`refresh` must be at least 1s");
}
