//! The LNDs as the node holds them, with the reports that only one of them has.

use ulnet_core::{Lnd, LndContext};
use ulnet_fabric::Fabric;
use ulnet_o2ib::fragments::Fragmentation;
use ulnet_o2ib::{Account, O2ib};
use ulnet_sock::{Segments, Sock};

pub(crate) trait Transport: Lnd {
    fn report_fragmentation(&self, _core: &LndContext, _report: &mut Fragmentation) {}

    fn clear_fragmentation(&mut self) {}

    fn accounts(&self) -> Vec<Account> {
        Vec::new()
    }

    /// An RDMA interface is opened on one device, and can use no other.
    fn is_pinned(&self) -> bool {
        true
    }

    fn segments(&self) -> Vec<Segments> {
        Vec::new()
    }

    /// Whether something waits that only its fd tells of, and `arm` does not.
    fn has_events(&self) -> bool {
        false
    }
}

impl Transport for Sock {
    fn is_pinned(&self) -> bool {
        Sock::is_pinned(self)
    }

    fn segments(&self) -> Vec<Segments> {
        Sock::segments(self)
    }

    fn has_events(&self) -> bool {
        Sock::has_events(self)
    }
}

impl<F: Fabric> Transport for O2ib<F> {
    fn report_fragmentation(&self, core: &LndContext, report: &mut Fragmentation) {
        O2ib::report_fragmentation(self, core, report);
    }

    fn clear_fragmentation(&mut self) {
        O2ib::clear_fragmentation(self);
    }

    fn accounts(&self) -> Vec<Account> {
        O2ib::accounts(self)
    }
}
