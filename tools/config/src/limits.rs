//! What a configuration may hold. Input past a limit is refused, never cut short.

/// Bytes in one file: room for a full export of some 20,000 peers.
pub const FILE_BYTES: usize = 32 << 20;
/// Bytes in one modprobe line, continuations included, or in one YAML value.
pub const LINE_BYTES: usize = 64 << 10;
/// Levels of YAML lists and maps.
pub const NESTING: usize = 32;
/// Keys and values in one YAML file, or parameters in all modprobe files.
pub const NODES: usize = 1 << 21;
/// What one list of NIDs or one `routes` rule may expand to.
pub const EXPANSION: usize = 1 << 16;
/// Routes, peer NIDs and NIDs to ping or discover, together.
pub const NIDS: usize = 1 << 18;
/// Local interfaces, those of `ip2nets` rules included.
pub const INTERFACES: usize = 4096;
/// Address patterns in one `ip2nets` rule.
pub const PATTERNS: usize = 256;
/// CPU partitions are numbered below this.
pub const CPTS: u32 = 1024;
/// Warnings that are kept; one more counts the rest.
pub const WARNINGS: usize = 1000;
/// Aliases of LNet's modules that have options.
pub const ALIASES: usize = 64;
