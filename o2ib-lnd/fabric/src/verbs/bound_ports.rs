//! Asks RDMA netlink which rdma_cm ports are bound on this host, as `rdma resource show cm_id` does.
//!
//! Binding the port to find out would need privilege, and could make its owner's start fail.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::sys;

const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();
/// The kernel makes no part of a dump longer.
const PART_BYTES: usize = 32 << 10;

/// Whether the kernel or any process has an id bound to `address`.
pub fn is_bound(address: SocketAddrV4) -> io::Result<bool> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = net::socket_with(family, SocketType::RAW, flags, Some(netlink::RDMA))?;
    let wanted = [
        &(libc::AF_INET as u16).to_ne_bytes()[..],
        &address.port().to_be_bytes(),
        &address.ip().octets(),
    ]
    .concat();
    for device in dump(&socket, sys::RDMA_NLDEV_CMD_GET, &[])? {
        for index in attributes(&device, sys::RDMA_NLDEV_ATTR_DEV_INDEX) {
            let selector = attribute(sys::RDMA_NLDEV_ATTR_DEV_INDEX, index);
            let tables = dump(&socket, sys::RDMA_NLDEV_CMD_RES_CM_ID_GET, &selector)?;
            let mut sources = (tables.iter())
                .flat_map(|table| attributes(table, sys::RDMA_NLDEV_ATTR_RES_CM_ID))
                .flat_map(|ids| attributes(ids, sys::RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY))
                .flat_map(|id| attributes(id, sys::RDMA_NLDEV_ATTR_RES_SRC_ADDR));
            if sources.any(|source| source.starts_with(&wanted)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The body of each message in the answer.
fn dump(socket: &OwnedFd, command: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let request = [
        &((HEADER_BYTES + body.len()) as u32).to_ne_bytes()[..],
        &(sys::RDMA_NL_NLDEV << 10 | command).to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        // The sequence number and the sender.
        &[0; 8],
        body,
    ];
    net::send(socket, &request.concat(), SendFlags::empty())?;
    let (mut bodies, mut part) = (Vec::new(), vec![0; PART_BYTES]);
    loop {
        // The kernel makes each part during the call before, so there is never a reason to wait.
        let (len, _) = retry_on_intr(|| net::recv(socket, &mut part[..], RecvFlags::DONTWAIT))?;
        let mut rest = &part[..len];
        while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
            let len = u32::from_ne_bytes([a, b, c, d]) as usize;
            let body = rest.get(HEADER_BYTES..len);
            match (u16::from_ne_bytes([e, f]).into(), body) {
                (libc::NLMSG_DONE, _) => return Ok(bodies),
                (libc::NLMSG_ERROR, _) | (_, None) => return Err(io::ErrorKind::Unsupported.into()),
                (_, Some(body)) => bodies.push(body.to_vec()),
            }
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
}

/// The values of one kind in a list of attributes.
fn attributes(mut list: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let &[a, b, c, d] = list.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([a, b]));
        let value = list.get(4..len)?;
        list = list.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]), value))
    });
    all.filter(move |(found, _)| found & libc::NLA_TYPE_MASK as u16 == kind)
        .map(|(_, value)| value)
}
