//! A caller's lines, numbered and read in batches.

use futures_util::{Stream, stream};

use crate::Input;
use crate::queue::Receiver;

/// The first line that could not be used.
pub(crate) struct BadLine {
    pub(crate) line: u64,
    pub(crate) cause: String,
    /// How many good ones came before it.
    pub(crate) after: u64,
}

struct Lines<F> {
    inputs: Receiver<Input>,
    parse: F,
    read: u64,
    parsed: u64,
    /// Set once there are no more lines to parse: to the error that is still to be given, if any.
    end: Option<Option<BadLine>>,
}

/// Parses whatever lines are waiting, blank ones aside. It ends at the first bad line, after everything before it.
pub(crate) fn batches<T>(
    inputs: Receiver<Input>,
    parse: impl FnMut(&str) -> Result<T, String>,
) -> impl Stream<Item = Result<Vec<T>, BadLine>> {
    let lines = Lines { inputs, parse, read: 0, parsed: 0, end: None };
    stream::unfold(lines, |mut lines| async move { Some((lines.next_batch().await?, lines)) })
}

impl<T, F: FnMut(&str) -> Result<T, String>> Lines<F> {
    async fn next_batch(&mut self) -> Option<Result<Vec<T>, BadLine>> {
        if let Some(end) = &mut self.end {
            return end.take().map(Err);
        }
        let (inputs, mut batch) = (self.inputs.next_batch().await?, Vec::new());
        for input in inputs {
            self.read += 1;
            let parsed = match input {
                Input::Line(text) if text.trim_start_matches('\u{feff}').trim().is_empty() => continue,
                Input::Line(text) => (self.parse)(text.trim_start_matches('\u{feff}')),
                Input::Unreadable(cause) => Err(cause),
                _ => {
                    self.end = Some(None);
                    break;
                }
            };
            match parsed {
                Ok(item) => batch.push(item),
                Err(cause) => {
                    self.end = Some(Some(BadLine { line: self.read, cause, after: self.parsed + batch.len() as u64 }));
                    break;
                }
            }
        }
        self.parsed += batch.len() as u64;
        Some(Ok(batch))
    }
}
