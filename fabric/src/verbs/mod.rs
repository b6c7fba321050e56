//! RC queue pairs on a real device, through libibverbs and librdmacm.
