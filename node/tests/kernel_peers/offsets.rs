//! A small PUT on an idle connection takes a path of its own, which must refuse an offset too.

use ulnet::{ErrorKind, Put};
use ulnet_testkit::dialect::Dialect;

use crate::meeting::Meeting;

#[test]
fn a_small_put_with_an_offset_is_not_sent() {
    let mut meeting = Meeting::new(Dialect::default());
    meeting.ping(272);
    let put = Put::new(meeting.kernel.id(), 9, 1);
    let source = meeting.node.buffer(8).unwrap();
    meeting.node.put(put, source).unwrap();
    meeting.hear();
    let source = meeting.event().memory.unwrap();
    meeting.node.put(put.offset(8), source).unwrap();
    let error = meeting.event().status.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}
