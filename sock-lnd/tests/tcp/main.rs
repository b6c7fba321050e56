//! A node on tcp against peers that are scripted byte by byte, on loopback.

mod backoff;
mod bad_peers;
mod closing;
mod handshakes;
mod large_nids;
mod parking;
mod ports;
mod recorded;
mod rig;
mod zc_acks;
