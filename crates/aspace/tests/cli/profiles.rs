//! The main job under each profile. Those with tokens use a real identity provider, which `npm ci` installs.

use super::*;

const PROVIDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/idp/provider.js");
const ALL: &str = "'space-write', 'space-take', 'key-holder'";

struct Provider {
    _process: Running,
    issuer: String,
}

impl Provider {
    /// Each start is under a new signing key.
    fn start(port: &str, seconds: u32) -> Self {
        let mut command = Command::new("node");
        command.args([PROVIDER, "serve", port, &seconds.to_string()]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = Running(command.spawn().expect("these tests need Node.js"));
        let issuer = process.lines().next().expect("run `npm ci` in crates/aspace/tests/idp");
        Self { _process: process, issuer: issuer.as_str().unwrap().into() }
    }

    fn home(&self, profile: &str, scopes: &str, more: &str) -> Home {
        let issuer = &self.issuer;
        Home::with(&format!(
            "[security]\nprofile = '{profile}'\nseal = true\n[security.oidc]\nissuer = '{issuer}'\naudience = 'fleet'\n\
             token-command = ['node', '{PROVIDER}', 'token', '{issuer}', {scopes}]\n{more}"
        ))
    }
}

#[test]
fn dev_local_runs_the_job_over_tcp_and_a_restart_keeps_the_profile() {
    let (founder, worker) = (Home::new(), Home::new());
    drop(founder.up("--profile dev-local"));
    let peer = founder.up("");
    assert!(peer.ready["listen"][0].as_str().unwrap().starts_with("tcp://127.0.0.1:"));
    let _worker = worker.up(&format!("--profile dev-local --join {}", founder.ok("invite").trim()));
    run_job(&founder, &worker, "b");
}

#[test]
fn mtls_runs_the_job_under_grants() {
    let [founder, worker, guest] = [(); 3].map(|()| Home::new());
    let (poster, taker) = (founder.id("peer"), worker.id("peer"));
    let grants = format!("space-write = ['{poster}', '{taker}']\n'space-take:jobs' = ['{taker}']");
    [&founder, &worker, &guest]
        .iter()
        .for_each(|it| it.configure(&format!("[security]\nprofile = 'mtls'\n[security.grants]\n{grants}")));
    let _peers = (founder.up(""), worker.join(&founder), guest.join(&founder));
    run_job(&founder, &worker, "b");
    guest.fails("write jobs Task 1", "does not let");
    founder.fails("work jobs Task --produces Done -- cat", "does not let");
    assert_eq!(guest.ok("results jobs --batch b"), numbers(0..20));
}

#[test]
fn mtls_oidc_runs_the_job_across_a_rotation_of_the_providers_key() {
    let provider = Provider::start("0", 20);
    let (founder, worker) = (provider.home("mtls-oidc", ALL, ""), provider.home("mtls-oidc", ALL, ""));
    let reader = provider.home("mtls-oidc", "'key-holder'", "");
    let _peers = (founder.up(""), worker.join(&founder), reader.join(&founder));
    run_job(&founder, &worker, "first");
    reader.fails("write jobs Task 1", "does not let");
    assert_eq!(reader.ok("results jobs --batch first"), numbers(0..20));

    let port = provider.issuer.rsplit(':').next().unwrap().to_owned();
    drop(provider);
    eventually(|| [&founder, &worker].iter().all(|home| !home.feed("write notes Note 1", "").ok));
    let _provider = Provider::start(&port, 600);
    eventually(|| [&founder, &worker].iter().all(|home| home.feed("write notes Note 1", "").ok));
    run_job(&founder, &worker, "second");
}

#[test]
fn zero_trust_admits_by_token_and_runs_the_job() {
    let provider = Provider::start("0", 600);
    let [founder, worker, thief] = [(); 3].map(|()| provider.home("zero-trust", ALL, "admit = true"));
    let peer = founder.up("");
    let join = format!(
        "--group {} --seed {}",
        peer.ready["group"].as_str().unwrap(),
        peer.ready["listen"][0].as_str().unwrap()
    );
    let _worker = worker.up(&join);
    run_job(&founder, &worker, "b");

    let mut token = Command::new("node");
    token.args([PROVIDER, "token", &provider.issuer, "space-write"]).env("ASPACE_PEER", worker.id("peer"));
    std::fs::write(thief.file("home/token"), token.output().unwrap().stdout).unwrap();
    let tokenless = format!(
        "security.profile = 'zero-trust'\n[security.oidc]\nissuer = '{}'\naudience = 'fleet'\nadmit = true\n",
        provider.issuer
    );
    thief.configure(&format!("{tokenless}token-file = 'token'"));
    thief.fails(&format!("up {join}"), "another peer");
    thief.configure(&tokenless);
    thief.fails(&format!("up {join}"), "policy");
}

#[test]
fn the_gateway_takes_a_real_providers_token() {
    let provider = Provider::start("0", 600);
    let home = Home::with(&format!("[a2a.callers.providers.corp]\nissuer = '{}'\naudience = 'fleet'", provider.issuer));
    let (up, _worker) = (home.up("--a2a 127.0.0.1:0"), home.serve("-- echo $ASPACE_CALLER"));
    let token =
        Command::new("node").args([PROVIDER, "token", &provider.issuer, "space-write"]).output().unwrap().stdout;
    let task = up.say(&format!("Authorization: Bearer {}", String::from_utf8(token).unwrap()), "hello");
    assert_eq!(task["artifacts"][0]["parts"][0]["text"], "oidc:corp:fleet");
}
