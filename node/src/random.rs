use rustix::rand::{GetRandomFlags, getrandom};
use ulnet_core::{Error, ErrorKind, error};

/// What makes one incarnation of a node or interface differ from the next.
pub(crate) fn seed() -> Result<u64, Error> {
    let mut bytes = [0; 8];
    // Up to 256 bytes come whole, or not at all.
    let filled = rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()));
    filled.map_err(|cause| {
        let text = format_args!("cannot get random bytes: {cause}");
        error(ErrorKind::Unavailable, text)
    })?;
    Ok(u64::from_ne_bytes(bytes))
}
