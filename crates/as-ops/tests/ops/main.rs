//! What the operations do without a peer. The tests of `aspace` run the rest.

mod json;
mod queue;
