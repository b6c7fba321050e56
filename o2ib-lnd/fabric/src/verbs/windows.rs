//! Memory windows, and the record of what each queue pair has exposed.

use std::collections::VecDeque;
use std::io;

use super::device::{Device, Registration};
use super::library::Owned;
use super::sys;

/// Windows made when a fabric opens. Each has 256 keys, so a key returns after thousands of transfers.
const FIRST_WINDOWS: usize = 32;

#[derive(Debug)]
pub struct Window {
    pub mw: Owned<sys::Mw>,
    /// The key of the latest bind.
    pub key: u32,
}

impl Window {
    /// Picks the key for the next bind. `None` if all of its keys are reserved.
    fn advance(&mut self, reserved: &[u32]) -> Option<()> {
        // Providers read the outgoing key from here when the bind is posted, and never update it.
        // SAFETY: the window is alive, and no request that names it is outstanding.
        unsafe { (*self.mw.as_ptr()).rkey = self.key };
        self.key = next_key(self.key, reserved)?;
        Some(())
    }
}

/// Only the low byte of a key is ours to change.
#[inline]
fn next_key(key: u32, reserved: &[u32]) -> Option<u32> {
    let mut others = (1..=0xff).map(|step| key & !0xff | key.wrapping_add(step) & 0xff);
    others.find(|other| !reserved.contains(other))
}

/// Unbound windows, reused oldest first.
#[derive(Debug, Default)]
pub struct Windows {
    idle: VecDeque<Window>,
    enabled: bool,
}

impl Windows {
    /// Stays disabled unless a window can really be made: some providers lack what their device
    /// advertises.
    pub fn probe(device: &Device) -> Self {
        let mut windows = Self::default();
        windows.grow(device, FIRST_WINDOWS);
        windows.enabled = !windows.idle.is_empty();
        windows
    }

    pub fn enabled(&self) -> bool {
        self.enabled
    }

    /// A window with a new key, unless the device has no more.
    #[inline]
    pub fn take(&mut self, device: &Device, reserved: &[u32]) -> Option<Window> {
        // Growing early keeps a busy fabric from cycling through its last few windows. Each one is a
        // firmware command, so a transfer pays for only one.
        if self.enabled && self.idle.len() < FIRST_WINDOWS / 2 {
            self.grow(device, 1);
        }
        let mut window = self.idle.pop_front()?;
        window.advance(reserved)?;
        Some(window)
    }

    #[inline]
    pub fn give_back(&mut self, window: Window) {
        self.idle.push_back(window);
    }

    #[cold]
    fn grow(&mut self, device: &Device, count: usize) {
        for mw in (0..count).map_while(|_| device.create_window()) {
            // SAFETY: the window is alive.
            let key = unsafe { (*mw.as_ptr()).rkey };
            self.idle.push_back(Window { mw, key });
        }
    }
}

/// What gives a peer its access.
#[derive(Debug)]
pub enum Grant {
    Window(Window),
    /// A window whose key the peer's message has revoked.
    Invalidated(Window),
    /// The span's own registration, where there is no window.
    Registration(Registration),
    /// The key of a whole region, which outlasts the exposure.
    Region(u32),
}

/// The grants of one queue pair.
#[derive(Debug, Default)]
pub struct Grants {
    slots: Vec<Option<Grant>>,
    vacant: Vec<u32>,
    /// Windows with the sequence numbers of their invalidations, in order.
    revoking: VecDeque<(u64, Window)>,
    /// Why a grant could not be destroyed. Its memory is exposed for good.
    stuck: Option<io::Error>,
}

impl Grants {
    #[inline]
    pub fn insert(&mut self, grant: Grant) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] = Some(grant);
        slot
    }

    #[inline]
    pub fn remove(&mut self, slot: u32, key: u32) -> Option<Grant> {
        let grant = self
            .slots
            .get_mut(slot as usize)?
            .take_if(|grant| match grant {
                Grant::Window(window) | Grant::Invalidated(window) => window.key == key,
                Grant::Registration(registration) => registration.rkey == key,
                Grant::Region(own) => *own == key,
            })?;
        self.vacant.push(slot);
        Some(grant)
    }

    /// The device has invalidated `key` at the peer's request.
    #[inline]
    pub fn note_invalidated(&mut self, key: u32) {
        let has_key = |grant: &mut Grant| matches!(grant, Grant::Window(one) if one.key == key);
        for slot in &mut self.slots {
            if let Some(Grant::Window(window)) = slot.take_if(has_key) {
                *slot = Some(Grant::Invalidated(window));
                return;
            }
        }
    }

    /// Whether the peer may be able to write somewhere.
    pub fn is_open(&self) -> bool {
        self.vacant.len() < self.slots.len() || !self.revoking.is_empty() || self.stuck.is_some()
    }

    #[inline]
    pub fn hold_until(&mut self, seq: u64, window: Window) {
        self.revoking.push_back((seq, window));
    }

    #[inline]
    pub fn retire(&mut self, seq: u64, windows: &mut Windows) {
        while self.revoking.front().is_some_and(|(held, _)| *held <= seq) {
            windows
                .idle
                .extend(self.revoking.pop_front().map(|(_, window)| window));
        }
    }

    /// Ends a grant at once. A failure is remembered for [`destroy_all`](Self::destroy_all).
    pub fn destroy(&mut self, grant: Grant) -> io::Result<()> {
        let result = match grant {
            Grant::Window(window) | Grant::Invalidated(window) => window.mw.destroy(),
            Grant::Registration(registration) => registration.mr.destroy(),
            Grant::Region(_) => Ok(()),
        };
        result.map_err(|error| {
            let copy = io::Error::new(error.kind(), error.to_string());
            self.stuck = Some(error);
            copy
        })
    }

    /// Ends every grant of a stopped queue pair. Its windows may be in any state, so none is kept.
    pub fn destroy_all(mut self) -> io::Result<()> {
        let revoking = std::mem::take(&mut self.revoking).into_iter();
        let live = std::mem::take(&mut self.slots).into_iter().flatten();
        for grant in live.chain(revoking.map(|(_, window)| Grant::Window(window))) {
            let _remembered = self.destroy(grant);
        }
        self.stuck.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::next_key;

    #[test]
    fn a_reserved_key_does_not_come_round() {
        assert_eq!(next_key(0x7fe, &[]), Some(0x7ff));
        assert_eq!(next_key(0x7fe, &[0x7ff, 0x700, 0x801]), Some(0x701));
        assert_eq!(next_key(0x7fe, &Vec::from_iter(0x700..0x800)), None);
    }
}
