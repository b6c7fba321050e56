//! The 160 bytes of every request and reply (Lustre: `struct srpc_msg`), in the sender's byte order.

pub(crate) const MESSAGE_BYTES: usize = 160;
pub(crate) type Message = [u8; MESSAGE_BYTES];

/// Where replies and bulk data go.
pub(crate) const REPLY_PORTAL: u32 = 52;
pub(crate) const VERSION: u32 = 1;
/// Bulk lengths are in bytes, not pages. There is no other feature.
pub(crate) const FEATURES: u32 = 1;

const MAGIC: u32 = 0xeeb0_f00d;
/// Between ulnet nodes, the rest of a reply may say in words what was wrong.
const ERROR_TEXT_AT: usize = 64;

/// Statuses are Linux error numbers, whatever the host's are.
pub(crate) mod status {
    pub(crate) const OK: u32 = 0;
    pub(crate) const EPERM: u32 = 1;
    pub(crate) const ENOENT: u32 = 2;
    pub(crate) const ESRCH: u32 = 3;
    pub(crate) const ENOMEM: u32 = 12;
    pub(crate) const EBUSY: u32 = 16;
    pub(crate) const EEXIST: u32 = 17;
    pub(crate) const EINVAL: u32 = 22;
    pub(crate) const EPROTO: u32 = 71;
    pub(crate) const EBADMSG: u32 = 74;
}

pub(crate) struct Writer<'a>(&'a mut Message);

impl<'a> Writer<'a> {
    /// Writes the header, and zeroes the rest.
    #[inline]
    pub(crate) fn new(bytes: &'a mut [u8], kind: u32, features: u32) -> Self {
        let message: &mut Message = bytes.try_into().expect("a message buffer");
        *message = [0; MESSAGE_BYTES];
        let mut writer = Self(message);
        writer.u32(0, MAGIC).u32(4, VERSION);
        writer.u32(8, kind).u32(20, features);
        writer
    }

    #[inline]
    pub(crate) fn u32(&mut self, at: usize, value: u32) -> &mut Self {
        self.0[at..at + 4].copy_from_slice(&value.to_ne_bytes());
        self
    }

    #[inline]
    pub(crate) fn u64(&mut self, at: usize, value: u64) -> &mut Self {
        self.0[at..at + 8].copy_from_slice(&value.to_ne_bytes());
        self
    }

    pub(crate) fn u16(&mut self, at: usize, value: u16) -> &mut Self {
        self.bytes(at, &value.to_ne_bytes())
    }

    pub(crate) fn bytes(&mut self, at: usize, bytes: &[u8]) -> &mut Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    #[inline]
    pub(crate) fn error_text(&mut self, text: Option<&str>) {
        let room = self.0[ERROR_TEXT_AT..].iter_mut();
        (room.zip(text.unwrap_or_default().bytes())).for_each(|(target, byte)| *target = byte);
    }
}

pub(crate) struct Reader<'a> {
    message: &'a Message,
    /// The sender's byte order is not ours.
    pub(crate) swapped: bool,
}

impl<'a> Reader<'a> {
    /// `None` unless the length and the magic are right.
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Option<Self> {
        let message: &Message = bytes.try_into().ok()?;
        let swapped = message[..4] != MAGIC.to_ne_bytes();
        Some(Self { message, swapped }).filter(|reader| reader.u32(0) == MAGIC)
    }

    #[inline]
    pub(crate) fn version(&self) -> u32 {
        self.u32(4)
    }

    #[inline]
    pub(crate) fn kind(&self) -> u32 {
        self.u32(8)
    }

    #[inline]
    pub(crate) fn features(&self) -> u32 {
        self.u32(20)
    }

    #[inline]
    pub(crate) fn u32(&self, at: usize) -> u32 {
        u32::from_ne_bytes(self.field(at))
    }

    #[inline]
    pub(crate) fn u64(&self, at: usize) -> u64 {
        u64::from_ne_bytes(self.field(at))
    }

    pub(crate) fn u16(&self, at: usize) -> u16 {
        u16::from_ne_bytes(self.field(at))
    }

    pub(crate) fn bytes(&self, at: usize, len: usize) -> &[u8] {
        &self.message[at..at + len]
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.message[at..at + N]);
        if self.swapped {
            field.reverse();
        }
        field
    }

    /// A peer wrote this and a terminal will show it, so only printable ASCII is kept.
    pub(crate) fn error_text(&self) -> Option<String> {
        let text = self.message[ERROR_TEXT_AT..].iter();
        let text = text.take_while(|byte| (b' '..=b'~').contains(byte));
        Some(text.map(|&byte| char::from(byte)).collect::<String>()).filter(|text| !text.is_empty())
    }
}
