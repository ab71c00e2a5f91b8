use as_ops::{Error, Input, queue};
use futures_util::FutureExt;

fn line(mebibytes: usize) -> Input {
    Input::Line("x".repeat(mebibytes << 20))
}

#[test]
fn a_queue_is_bounded_in_bytes_and_a_larger_message_waits_alone() {
    let (sender, mut receiver) = queue::new();
    assert_eq!(sender.send(line(3)).now_or_never(), Some(Ok(())));
    assert_eq!(sender.send(line(3)).now_or_never(), None);
    assert!(receiver.waiting().is_some());
    assert_eq!(sender.send(line(9)).now_or_never(), Some(Ok(())));

    let mut blocked = Box::pin(sender.send(line(1)));
    assert_eq!((&mut blocked).now_or_never(), None);
    drop(receiver);
    assert_eq!(blocked.now_or_never(), Some(Err(Error::CallerGone)));
}
