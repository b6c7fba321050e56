//! The three fds that report events, behind one that a caller can sleep on.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{Timespec, epoll};

use super::cm::Channel;
use super::device::Notice;
use super::resources::Resources;
use super::{Verbs, explain, sys};

/// Events read from one fd in one check, so that a flood cannot hold up the messages.
const EVENTS_PER_CHECK: usize = 256;

#[derive(Clone, Copy)]
enum Source {
    Device,
    Connections,
    Completions,
}

/// The device comes first, because its events explain the disconnections that follow them.
const SOURCES: [Source; 3] = [Source::Device, Source::Connections, Source::Completions];

impl Source {
    fn fd<'a>(self, channel: &'a Channel, shared: &'a Resources) -> BorrowedFd<'a> {
        match self {
            Self::Device => shared.device.notice_fd(),
            Self::Connections => channel.fd(),
            Self::Completions => shared.completions.fd(),
        }
    }
}

pub fn watch(channel: &Channel, shared: &Resources) -> io::Result<OwnedFd> {
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for source in SOURCES {
        let fd = source.fd(channel, shared);
        rustix::io::ioctl_fionbio(fd, true)?;
        let token = epoll::EventData::new_u64(source as u64);
        epoll::add(&epoll, fd, token, epoll::EventFlags::IN)?;
    }
    Ok(epoll)
}

impl Verbs {
    pub(super) fn read_channels(&mut self) {
        let mut space = [MaybeUninit::uninit(); SOURCES.len()];
        // An interrupted check finds its events next time.
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return;
        };
        for source in SOURCES {
            if ready
                .iter()
                .any(|event| { event.data }.u64() == source as u64)
            {
                self.read_channel(source);
            }
        }
    }

    fn read_channel(&mut self, source: Source) {
        let result = (0..EVENTS_PER_CHECK).try_for_each(|_| match source {
            Source::Device => {
                let notice = self.shared.device.next_notice();
                notice.map(|notice| self.handle_notice(notice))
            }
            Source::Connections => self.channel.next().map(|event| self.handle_cm_event(event)),
            Source::Completions => self.shared.completions.acknowledge(),
        });
        let Err(error) = result else { return };
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::EINTR) => {}
            // An fd of a vanished device stays readable, and would never let us sleep.
            Some(libc::EIO) => {
                let _ = epoll::delete(&self.epoll, source.fd(&self.channel, &self.shared));
                self.lose_device("the device was removed");
            }
            _ => tracing::warn!(%error, "cannot read an RDMA event"),
        }
    }

    fn handle_notice(&mut self, notice: Notice) {
        let device = self.shared.device.name.as_str();
        match notice {
            Notice::QueuePair {
                slot,
                kind: sys::IBV_EVENT_COMM_EST,
            } => {
                if let Some(connection) = self.table.at(slot) {
                    connection.id.notify_established();
                }
            }
            Notice::QueuePair { slot, kind } => {
                self.fail(slot, Some(explain::queue_pair_event(kind)))
            }
            Notice::Device(sys::IBV_EVENT_DEVICE_FATAL) => {
                self.lose_device("the device failed or was removed")
            }
            Notice::Device(sys::IBV_EVENT_CQ_ERR) => self.lose_device("a completion queue failed"),
            Notice::Port { port, up } => self.port_changed(port, up),
            Notice::Device(kind) => tracing::debug!(device, kind, "ignored a device event"),
        }
    }
}
