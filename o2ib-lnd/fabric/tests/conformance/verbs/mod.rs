//! The suite on a verbs device, whose address is in `ULNET_VERBS_ADDRESS`.

mod device;
mod port;
mod removal;
mod two_hosts;

use std::env;
use std::net::Ipv4Addr;

use ulnet_fabric::Fabric;
use ulnet_fabric::verbs::{Options, Verbs, WindowUse};
use ulnet_memory::Pool;

fn address_in(variable: &str) -> Ipv4Addr {
    let address = env::var(variable).ok().and_then(|text| text.parse().ok());
    address.unwrap_or_else(|| panic!("set {variable} to an IPv4 address"))
}

fn address() -> Ipv4Addr {
    address_in("ULNET_VERBS_ADDRESS")
}

fn open(pool: &Pool, windows: bool, inline: bool) -> Verbs {
    let options = Options {
        windows: if windows {
            WindowUse::IfPresent
        } else {
            WindowUse::Never
        },
        inline,
        ..Options::default()
    };
    let fabric = Verbs::open(address(), pool, options).unwrap();
    assert_eq!(
        fabric.limits().windows,
        windows,
        "{}",
        fabric.describe().name
    );
    fabric
}

mod windows {
    conformance!(
        @all [#[ignore = "needs a verbs device: run tests/guest/run"]]
        super::address(),
        |pool| super::open(pool, true, true)
    );
}

mod no_windows {
    conformance!(
        @shared_keys [#[ignore = "needs a verbs device: run tests/guest/run"]]
        super::address(),
        |pool| super::open(pool, false, true)
    );
}

mod shared_receives {
    conformance!(
        @shared_keys [#[ignore = "needs a verbs device: run tests/guest/run"]]
        super::address(),
        |pool| {
            let options = super::Options { shared_receives: 64, ..Default::default() };
            super::Verbs::open(super::address(), pool, options).unwrap()
        }
    );
}

mod no_inline {
    conformance!(
        @all [#[ignore = "needs a verbs device: run tests/guest/run"]]
        super::address(),
        |pool| super::open(pool, true, false)
    );
}
