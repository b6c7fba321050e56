//! The `ulnet` program.

fn main() {}
