//! A small PUT on an idle connection takes a path of its own, which must refuse an offset too.

use ulnet::{ErrorKind, Put};
use ulnet_testkit::dialect::Dialect;

use crate::rig::Rig;

#[test]
fn a_small_put_with_an_offset_is_not_sent() {
    let mut rig = Rig::new(Dialect::default());
    rig.ping(272);
    let put = Put::new(rig.kernel.id(), 9, 1);
    let source = rig.node.buffer(8).unwrap();
    rig.node.put(put, source).unwrap();
    rig.hear();
    let source = rig.event().memory.unwrap();
    rig.node.put(put.offset(8), source).unwrap();
    let error = rig.event().status.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}
