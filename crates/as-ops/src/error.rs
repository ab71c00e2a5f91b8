/// Why an operation failed, in one line for its caller.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The space refused, or has stopped.
    #[error(transparent)]
    Space(#[from] as_space::Error),
    /// The node refused, or has stopped.
    #[error(transparent)]
    Node(#[from] as_node::Error),
    /// A line of input cannot be an entry.
    #[error("line {line}: {cause}; {}", written_before(*.written))]
    BadLine {
        /// Its number, from 1.
        line: u64,
        /// What is wrong with it.
        cause: String,
        /// How many entries came before it, all of which were written.
        written: u64,
    },
    /// The operation ran, but not all of it came out well.
    #[error("{0}")]
    Incomplete(String),
    /// Nobody is listening for the replies.
    #[error("the caller has gone")]
    CallerGone,
}

fn written_before(count: u64) -> String {
    match count {
        0 => "nothing was written".into(),
        _ => format!("every line before it was written ({count} in all), and none from it on"),
    }
}
