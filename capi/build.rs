//! Names the shared library. The number changes only if the ABI breaks, which it must not.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libulnet.so.0");
}
