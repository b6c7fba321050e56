//! Sends the pings and forwarded messages of other workers to this one's neighbours.
//!
//! It copies each payload, so that this worker's LNDs pin no other's router buffers.

use ulnet_core::{Class, Core, Error, ErrorKind, MessageId, Relayed, RelayedPayload, error};
use ulnet_memory::{Buffer, InFlight, Memory, Slab, Spares};

use super::message::Message;

#[derive(Debug)]
pub(super) struct Relay {
    /// Whose each message is, and the payload that goes back with the answer.
    sending: Slab<(u16, MessageId, RelayedPayload)>,
    /// By class.
    spares: [Spares<Buffer>; 3],
}

impl Relay {
    pub(super) fn new() -> Self {
        Self {
            sending: Slab::new(0),
            spares: Default::default(),
        }
    }

    /// Returns the answer if the message cannot be sent. `allocate` makes a buffer that every LND can use.
    pub(super) fn send(
        &mut self,
        (core, own): (&mut Core, u16),
        (from, id, relayed): (u16, MessageId, Relayed<RelayedPayload>),
        allocate: impl FnOnce(&Core, usize) -> Result<Buffer, Error>,
    ) -> Option<(u16, Message)> {
        let Relayed {
            via,
            hop,
            header,
            payload,
        } = relayed;
        let copy = self.copy_of(&payload, header.payload_len, |len| allocate(core, len));
        let token = self.sending.insert((from, id, payload)).slot();
        let (memory, cause) = match copy {
            Err(cause) => (Memory::default(), cause),
            Ok(payload) => {
                let copy = Relayed {
                    via,
                    hop,
                    header,
                    payload,
                };
                let memory = core.send_for_worker(copy, token).err()?;
                let text =
                    format_args!("cannot reach {hop}: its worker, {own}, has no link on {via}");
                (memory, error(ErrorKind::Unreachable, text))
            }
        };
        Some(self.sent(token, memory, Err(cause)))
    }

    fn copy_of(
        &mut self,
        payload: &RelayedPayload,
        len: u32,
        allocate: impl FnOnce(usize) -> Result<Buffer, Error>,
    ) -> Result<Memory, Error> {
        let class = Class::of(len);
        if class == Class::Tiny {
            return Ok(Memory::default());
        }
        let spare = self.spares[class as usize].pop();
        let mut memory = Memory::from(spare.map_or_else(|| allocate(class.bytes()), Ok)?);
        let bytes = match payload {
            RelayedPayload::Lent(lent) => lent.contiguous(0, len as usize),
            RelayedPayload::Copied(bytes) => Some(bytes[..].into()),
        };
        memory.write_at(0, bytes.expect("a router buffer is in one piece"));
        Ok(memory)
    }

    /// The next hop has a message, or it is lost. Returns the answer to its worker.
    pub(super) fn sent(
        &mut self,
        token: u32,
        memory: Memory,
        result: Result<(), Error>,
    ) -> (u16, Message) {
        if let Ok(buffer) = memory.into_buffer() {
            self.spares[Class::of(buffer.len() as u32) as usize].push(buffer);
        }
        let (from, id, payload) =
            (self.sending.remove(self.sending.key_of(token))).expect("it was noted");
        (from, Message::Sent(id, payload, result))
    }

    /// Frees the buffers that have not been needed since the last call.
    pub(super) fn sweep(&mut self) {
        self.spares
            .iter_mut()
            .for_each(|spares| drop(spares.sweep()));
    }
}
