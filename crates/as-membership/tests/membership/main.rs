//! The view as a plain value: each test is its driver.

mod web;

use std::time::Duration;

use as_identity::Identity;
use as_membership::*;
use as_wire::ad::{PeerAd, Policy};
use as_wire::message::{Ack, Message};
use as_wire::{Bytes, Millis, Name, PeerId, Timestamp, Wire};
use rand::SeedableRng;
use rand::rngs::StdRng;

const START: Millis = 1_798_761_600_000;
const DAY: Millis = 86_400_000;

fn peer(seed: u8) -> Identity {
    Identity::from_seed(&[seed; 32])
}

fn at(uptime: Millis) -> Now {
    Now { wall: START + uptime, uptime }
}

fn rng() -> StdRng {
    StdRng::seed_from_u64(1)
}

/// Peer 0 founds the group, and the view is its own.
fn group(policy: Policy) -> Membership {
    Membership::new(peer(0).id().clone(), Founding::sign(&peer(0), "g", policy, START), Vec::new(), Vec::new(), at(0))
}

fn ticket(view: &Membership, invitation: Invitation) -> Ticket {
    Ticket::issue(&peer(0), view.founding(), Vec::new(), invitation, START, &mut rng()).unwrap()
}

fn ad(view: &Membership, seed: u8, credential: Option<Credential>, now: Now) -> Bytes {
    let credential = credential.map(|credential| credential.to_string());
    hinted_ad(view, seed, credential.as_deref().map(|text| (JOIN_HINT, text)).as_slice(), now)
}

fn hinted_ad(view: &Membership, seed: u8, hints: &[(&str, &str)], now: Now) -> Bytes {
    let (identity, group) = (peer(seed), view.founding().id());
    let ad = PeerAd {
        id: Name::peer(&group, identity.id()),
        issuer: identity.id().clone(),
        group,
        issued: Timestamp::from_millis(now.wall),
        ttl: Duration::from_mins(10),
        endpoints: vec![format!("mem://{seed}").parse().unwrap()],
        roles: Vec::new(),
        hints: hints.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
    };
    identity.sign_ad(&ad).to_bytes()
}

fn knock(view: &mut Membership, seed: u8, credential: Option<Credential>, now: Now) -> Result<bool, Refusal> {
    let joined = view.handle_ad(&ad(view, seed, credential, now), Source::Stranger(peer(seed).id()), now)?.joined;
    view.handle_link(peer(seed).id(), true, now, &mut rng());
    Ok(joined)
}

#[test]
fn an_invite_group_takes_both_credential_forms_and_nothing_else() {
    let mut view = group(Policy::Invite);
    let (id, ticket) = (view.founding().id(), ticket(&view, Invitation::default()));
    let from = |issuer, candidate| Some(Credential::issue(&peer(issuer), &id, peer(candidate).id()));
    assert_eq!(knock(&mut view, 1, None, at(0)), Err(Refusal::NoCredential));
    assert_eq!(knock(&mut view, 1, from(1, 1), at(0)), Err(Refusal::BadCredential));
    assert_eq!(knock(&mut view, 1, from(0, 2), at(0)), Err(Refusal::BadCredential));
    assert_eq!(knock(&mut view, 1, from(0, 1), at(400 * DAY)), Ok(true));
    assert_eq!(knock(&mut view, 2, Some(ticket.credential(peer(2).id())), at(0)), Ok(true));
}

#[test]
fn a_policy_that_cannot_be_judged_admits_nobody() {
    assert_eq!(knock(&mut group(Policy::Custom), 1, None, at(0)), Err(Refusal::Policy));
}

#[test]
fn a_ticket_admits_one_peer_unless_it_is_for_a_fleet() {
    for (fleet, second) in [(false, Err(Refusal::Used)), (true, Ok(true))] {
        let mut view = group(Policy::Invite);
        let ticket = ticket(&view, Invitation { fleet, ..Invitation::default() });
        assert_eq!(knock(&mut view, 1, Some(ticket.credential(peer(1).id())), at(0)), Ok(true));
        assert_eq!(knock(&mut view, 2, Some(ticket.credential(peer(2).id())), at(0)), second);
    }
}

#[test]
fn expiry_binds_only_a_first_admission() {
    let (mut view, later) = (group(Policy::Invite), at(2 * DAY));
    let ticket = ticket(&view, Invitation { fleet: true, ..Invitation::default() });
    let credential = |seed| Some(ticket.credential(peer(seed).id()));
    knock(&mut view, 1, credential(1), at(0)).unwrap();
    let remembered =
        view.poll_actions().into_iter().filter_map(|it| if let Action::Remember(it) = it { Some(it) } else { None });

    let mut view =
        Membership::new(peer(0).id().clone(), view.founding().clone(), Vec::new(), remembered.collect(), later);
    assert_eq!(knock(&mut view, 1, credential(1), later), Ok(true), "it is remembered across a restart");
    assert_eq!(knock(&mut view, 2, credential(2), later), Err(Refusal::Expired));
    let relayed = view.handle_ad(&ad(&view, 2, credential(2), later), Source::Member(peer(1).id()), later);
    assert!(relayed.unwrap().joined, "a member vouches for those that it has admitted");
}

#[test]
fn a_lasting_members_admission_outlives_those_of_any_number_that_came_and_went() {
    for passing in [false, true] {
        let view = group(Policy::Invite);
        let ticket = ticket(&view, Invitation { fleet: true, ..Invitation::default() });
        let gone = (1..10_000).map(|number| format!("gone {number}").parse().unwrap());
        let (peers, hash) = ([peer(1).id().clone()].into_iter().chain(gone), ticket.hash());
        let admitted = peers.zip(START..).map(|(peer, at)| Admitted { peer, ticket: hash, earlier: None, at, passing });
        let mut view =
            Membership::new(peer(0).id().clone(), view.founding().clone(), Vec::new(), admitted.collect(), at(0));
        for seed in [1, 2] {
            assert_eq!(knock(&mut view, seed, Some(ticket.credential(peer(seed).id())), at(10_000)), Ok(true));
        }
        assert!(view.poll_actions().contains(&Action::Forget("gone 1".parse().unwrap())));
        assert_eq!(view.admitted().count(), 10_000);
    }
}

#[test]
fn an_advertisement_must_be_current_its_senders_and_of_this_group() {
    let (mut view, other) = (group(Policy::Open), group(Policy::Invite));
    let mut offer = |ad, sender| view.handle_ad(&ad, Source::Stranger(peer(sender).id()), at(DAY)).err();
    let own = group(Policy::Open);
    assert_eq!(offer(ad(&other, 1, None, at(DAY)), 1), Some(Refusal::WrongGroup));
    assert_eq!(offer(ad(&own, 1, None, at(DAY)), 2), Some(Refusal::BadAdvertisement));
    assert_eq!(offer(ad(&own, 1, None, at(0)), 1), Some(Refusal::Clock));
    assert_eq!(offer(ad(&own, 1, None, at(2 * DAY)), 1), Some(Refusal::Clock));
}

#[test]
fn a_ticket_survives_being_pasted_and_damage_is_caught() {
    let view = group(Policy::Invite);
    let text = ticket(&view, Invitation::default()).to_string();
    assert_eq!(format!("\u{feff}{}\r\n{}\r\n", &text[..70], &text[70..]).parse::<Ticket>().unwrap().to_string(), text);
    assert_eq!(text[..text.len() - 4].parse::<Ticket>().err(), Some(TicketError));
    let altered = format!("{}{}{}", &text[..500], if &text[500..501] == "A" { "B" } else { "A" }, &text[501..]);
    assert_eq!(altered.parse::<Ticket>().err(), Some(TicketError));
}

/// Runs 20 seconds in which peer 1 answers and peer 2 does not. Peer 1 may reach peer 2, and carry its frames.
/// Also gives whom it dials again.
fn probe_a_silent_member(reachable_indirectly: bool) -> (Membership, Vec<PeerId>) {
    let (mut view, mut rng, mut redialled) = (group(Policy::Open), rng(), Vec::new());
    [1, 2].into_iter().for_each(|seed| _ = knock(&mut view, seed, None, at(0)).unwrap());
    for now in (0..80).map(|tick| at(250 * tick)) {
        view.tick(now, &mut rng);
        view.handle_heard(peer(1).id(), now);
        if reachable_indirectly {
            view.handle_carried(peer(2).id(), peer(1).id(), now);
        }
        for action in view.poll_actions() {
            match action {
                Action::Send(to, Message::PingReq(request)) if reachable_indirectly => {
                    view.handle_probe(&to, Message::Ack(Ack::new(request.nonce, Some(request.target))), now, &mut rng);
                }
                Action::Redial(contact) => redialled.extend(contact.peer),
                _ => {}
            }
        }
    }
    redialled.dedup();
    (view, redialled)
}

#[test]
fn a_member_that_another_can_reach_stays_and_is_dialled_again() {
    let (view, redialled) = probe_a_silent_member(true);
    assert_eq!((view.members().count(), redialled), (2, vec![peer(2).id().clone()]));
}

#[test]
fn a_silent_member_goes_and_only_a_newer_advertisement_brings_it_back() {
    let (mut view, _) = probe_a_silent_member(false);
    assert_eq!(view.members().map(Member::id).collect::<Vec<_>>(), [peer(1).id()]);
    for (issued, joins) in [(at(0), false), (at(20_000), true)] {
        let heard = view.handle_ad(&ad(&view, 2, None, issued), Source::Member(peer(1).id()), at(20_000));
        assert_eq!(heard.unwrap().joined, joins);
    }
}

#[test]
fn a_paused_peer_does_not_blame_the_others() {
    let mut view = group(Policy::Open);
    knock(&mut view, 1, None, at(0)).unwrap();
    view.tick(at(0), &mut rng());
    view.tick(at(DAY), &mut rng());
    assert_eq!(view.members().count(), 1);
}
