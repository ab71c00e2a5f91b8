//! Vectors of a session between `a`, which opens it and sends `session_frame_cbor`, and `b`.

use agentspaces::identity::session::{Offer, Session};
use agentspaces::identity::{EncryptionKey, authenticate_in};
use agentspaces::wire::{Envelope, Wire};
use anyhow::{Context, Result, ensure};

use super::Vectors;

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    let sent = || v.decode::<Envelope>("session_envelope_cbor");
    let ends = || sent().and_then(|it| Ok((it.from, it.to.context("the envelope is for nobody")?)));
    match name {
        "session_a_public" => v.is(name, &offer(v, "a")?.hello(&ends()?.1, None).ephemeral_key)?,
        "session_b_public" => v.is(name, &offer(v, "b")?.hello(&ends()?.0, None).ephemeral_key)?,
        "session_hello_cbor" | "session_a_scalar" | "session_a_nonce" => {
            v.is("session_hello_cbor", &offer(v, "a")?.hello(&ends()?.1, None).to_bytes())?
        }
        "session_answer_cbor" | "session_b_scalar" | "session_b_nonce" => {
            let answer = offer(v, "b")?.hello(&ends()?.0, Some(&v.decode("session_hello_cbor")?));
            v.is("session_answer_cbor", &answer.to_bytes())?;
        }
        "session_key" => {
            v.is("session_frame_cbor", &Session::new(ends()?.1, &v.array(name)?).tag(sent()?).to_bytes())?
        }
        "session_frame_cbor" => {
            let (a, b) = ends()?;
            let at_a = offer(v, "a")?.agree(&a, &b, &v.decode("session_answer_cbor")?).context("a does not agree")?;
            let at_b = offer(v, "b")?.agree(&b, &a, &v.decode("session_hello_cbor")?).context("b does not agree")?;
            v.is(name, &at_a.tag(sent()?).to_bytes())?;
            authenticate_in(vec![v.decode(name)?], None, Some(&at_b)).remove(0)?;
            ensure!(authenticate_in(vec![v.decode(name)?], None, None)[0].is_err(), "it is believed with no session");
        }
        _ => return Ok(false),
    }
    Ok(true)
}

pub(super) fn offer(v: &Vectors, side: &str) -> Result<Offer> {
    let key = EncryptionKey::new(v.array(&format!("session_{side}_scalar"))?);
    Ok(Offer::new(key, v.bytes(&format!("session_{side}_nonce"))?))
}
