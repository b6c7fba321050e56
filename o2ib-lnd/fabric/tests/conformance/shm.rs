use std::net::Ipv4Addr;

use ulnet_fabric::shm::Shm;

const ADDRESS: Ipv4Addr = Ipv4Addr::LOCALHOST;

conformance!(ADDRESS, |pool| Shm::open(ADDRESS, pool).unwrap());
