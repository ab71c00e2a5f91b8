//! Who may write and take in a space, as every replica judges it.

use as_auth::Grants;
use as_identity::Operation;
use as_identity::revocation::Reason;
use as_space::{Admission, Error, Scope};
use tokio::time::sleep;

use super::*;

fn admitting(admission: Admission, allow: &[String]) -> Settings {
    settings(SpaceSettings { admission: Some(admission), allow: allow.into(), ..SpaceSettings::default() })
}

fn is_refused<T>(result: Result<T, Error>, wanted: Scope) -> bool {
    matches!(result, Err(Error::NotPermitted { scope, .. }) if scope == wanted)
}

#[test]
fn an_allowlist_binds_a_peer_that_ignores_it_and_a_successor_inherits_its_place() {
    Sim::run(1, async |sim| {
        let strict = admitting(Admission::Allowlist, &[id(sim, "a").to_string(), format!("{}/clerk", id(sim, "b"))]);
        let start = async |host, settings: &Settings| Peer::ruled(sim, host, settings.clone(), Rules::default()).await;
        let (a, b, lax) =
            (start("a", &strict).await, start("b", &strict).await, start("c", &Settings::default()).await);
        a.post(0..1).await;
        b.as_agent("clerk").unwrap().write(&Task { number: 1 }).await.unwrap();
        assert!(is_refused(b.write(&Task { number: 8 }).await, Scope::Write));
        assert!(is_refused(b.take(&tasks(), MINUTE, SECOND).await, Scope::Take));

        lax.post(9..10).await;
        if let Some(taken) = lax.take(&tasks().eq("number", 0), MINUTE, MINUTE).await.unwrap() {
            _ = taken.complete(Done { number: 0, by: "c".into() }).await;
        }
        sleep(5 * MINUTE).await;
        for peer in [&a, &b] {
            assert_eq!((peer.live().await, peer.done().await), (vec![0, 1], vec![]));
        }

        a.group.revoke_peer(&id(sim, "b"), Reason::PrivilegeWithdrawn, Some(id(sim, "d"))).await.unwrap();
        let successor = start("d", &strict).await;
        successor.as_agent("clerk").unwrap().write(&Task { number: 2 }).await.unwrap();
        sleep(SECOND).await;
        assert_eq!((a.live().await, successor.live().await), (vec![0, 1, 2], vec![0, 1, 2]));
    });
}

#[test]
fn a_credential_admits_until_it_lapses_or_is_withdrawn_and_the_work_reaches_late_joiners() {
    Sim::run(2, async |sim| {
        let start = async |host| Peer::ruled(sim, host, admitting(Admission::Credential, &[]), Rules::default()).await;
        let (a, writer, worker) = (start("a").await, start("b").await, start("c").await);
        assert!(is_refused(writer.write(&Task { number: 9 }).await, Scope::Write));
        assert!(writer.permit(writer.agent(), &[Scope::Write], MINUTE).await.is_err());
        a.permit(writer.agent(), &[Scope::Write], 5 * MINUTE).await.unwrap();
        a.permit(worker.agent(), &[Scope::Write, Scope::Take], 60 * MINUTE).await.unwrap();
        sleep(SECOND).await;

        writer.post(0..2).await;
        assert!(is_refused(writer.take(&tasks(), MINUTE, SECOND).await, Scope::Take));
        assert!(writer.forbid(worker.agent()).await.is_err());
        let taken = worker.take(&tasks().eq("number", 0), MINUTE, MINUTE).await.unwrap().unwrap();
        taken.complete(Done { number: 0, by: "c".into() }).await.unwrap();
        assert_eq!(a.forbid(worker.agent()).await, Ok(1));
        sleep(6 * MINUTE).await;
        assert!(is_refused(writer.write(&Task { number: 9 }).await, Scope::Write));
        assert!(is_refused(worker.take(&tasks(), MINUTE, SECOND).await, Scope::Take));

        let late = start("d").await;
        sleep(2 * MINUTE).await;
        assert_eq!((late.live().await, late.done().await), (vec![1], vec![0]));
    });
}

#[test]
fn grants_part_writers_from_workers_and_no_task_goes_to_a_peer_that_may_not_take() {
    Sim::run(3, async |sim| {
        let [a, b] = ["a", "b"].map(|host| id(sim, host).to_string());
        let grants =
            Grants::default().grant(Operation::SpaceWrite, None, &a).grant(Operation::SpaceWrite, Some("work"), &b);
        let rules =
            Rules { authorizer: Some(Arc::new(grants.grant(Operation::SpaceTake, None, &b))), ..Rules::default() };
        let start = async |host| Peer::ruled(sim, host, admitting(Admission::Authorizer, &[]), rules.clone()).await;
        let (a, b) = (start("a").await, start("b").await);
        let lax = Peer::ruled(sim, "c", Settings::default(), Rules::default()).await;
        assert!(is_refused(a.take(&tasks(), MINUTE, SECOND).await, Scope::Take));

        lax.serve(jobs(8), SECOND);
        b.serve(jobs(2), SECOND);
        a.post(0..20).await;
        sleep(5 * MINUTE).await;
        assert_eq!(a.done().await, (0..20).collect::<Vec<_>>());
        assert!(a.all::<Done>().await.iter().all(|done| done.by == "b"));
    });
}
