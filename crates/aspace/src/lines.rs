//! Standard input, line by line.

use std::io;

use agentspaces::ops::Input;
use futures_util::StreamExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

use crate::messages::send;

/// The most JSON text for one entry.
pub(crate) const MAX_JSON_BYTES: usize = agentspaces::space::MAX_PAYLOAD_BYTES;
/// The most lines that are sent in one write. Only those that one read has completed are ever waiting.
const BATCH: usize = 256;

/// Sends the lines as they come, up to the first that cannot be read.
pub(crate) async fn send_standard_input(writer: &mut OwnedWriteHalf) -> io::Result<()> {
    let lines =
        FramedRead::with_capacity(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_JSON_BYTES), 64 << 10);
    let mut batches = lines.map(to_input).ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let last = batch.iter().any(|input| matches!(input, Input::Unreadable(_)));
        send(writer, batch).await?;
        if last {
            break;
        }
    }
    send(writer, [Input::End]).await
}

fn to_input(line: Result<String, LinesCodecError>) -> Input {
    line.map(Input::Line).unwrap_or_else(|error| {
        Input::Unreadable(match error {
            LinesCodecError::MaxLineLengthExceeded => {
                format!("it is over {MAX_JSON_BYTES} bytes; store the bulk elsewhere and name it")
            }
            LinesCodecError::Io(error) if error.kind() == io::ErrorKind::InvalidData => {
                "it is not UTF-8; save the input as UTF-8".into()
            }
            LinesCodecError::Io(error) => format!("it cannot be read: {error}"),
        })
    })
}
