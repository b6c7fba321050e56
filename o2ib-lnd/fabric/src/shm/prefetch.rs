//! Hints that start moving a cache line early. They never fault, whatever the address.

macro_rules! hint {
    ($line:expr, x86_64: $x86:literal, aarch64: $arm:literal) => {{
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing that a program can see.
        unsafe {
            std::arch::asm!($x86, in(reg) $line, options(nostack, preserves_flags, readonly))
        };
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!($arm, in(reg) $line, options(nostack, preserves_flags, readonly))
        };
        let _unused_elsewhere = $line;
    }};
}

#[inline]
pub fn for_reading(line: *const u8) {
    hint!(line, x86_64: "prefetcht0 [{}]", aarch64: "prfm pldl1keep, [{}]");
}

#[inline]
pub fn for_writing(line: *const u8) {
    hint!(line, x86_64: "prefetchw [{}]", aarch64: "prfm pstl1keep, [{}]");
}
