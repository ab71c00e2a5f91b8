//! Who is in a group: its founding, its tickets, admission, and the view that SWIM probes keep true.
//!
//! [`Membership`] is a plain value. It is handed events, the time and a random source, and answers with
//! [`Action`]s. Suspicion stays local: a departure is learned from silence, never from another member's verdict.

mod admission;
mod conduct;
mod contacts;
mod credential;
mod founding;
mod probes;
mod ticket;
mod view;

pub use admission::{Admitted, PASSING, REFUSAL_PIPE, Refusal, Validator};
use as_wire::Millis;
pub use contacts::Contact;
pub use credential::{Credential, JOIN_HINT};
pub use founding::Founding;
pub use ticket::{Invitation, InviteError, Ticket, TicketError};
pub use view::{Action, Heard, Member, Membership, Source};

/// The time, on both of a peer's clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// Since the Unix epoch. Judges what others signed; it may be stepped.
    pub wall: Millis,
    /// Since the peer started. Drives its own timers; it only rises.
    pub uptime: Millis,
}
