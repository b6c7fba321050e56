use std::io;

/// Why memory could not be had.
#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    /// The pool is a forked child's copy.
    #[error("the node belongs to the process that this one was forked from; build a new one here")]
    Inherited,
    /// There was nothing to adopt.
    #[error("cannot adopt memory of no bytes")]
    Empty,
    /// This many regions are adopted already.
    #[error("{0} pieces of memory are adopted already; adopt larger ones, and split them")]
    TooManyAdopted(usize),
    /// The pool has no free range of the size asked for.
    #[error(
        "no room for a buffer of {need} bytes: {in_use} of the node's {limit} bytes are in use, \
         and no gap is large enough; drop some buffers or raise memory_limit"
    )]
    Exhausted {
        /// Bytes asked for.
        need: usize,
        /// Bytes held by live buffers.
        in_use: usize,
        /// The pool's size.
        limit: usize,
    },
    /// Offsets on the wire have 32 bits.
    #[error("a buffer is under 4 GiB, and {0} bytes were asked for; use several")]
    TooLong(usize),
    /// Growing a memory file past this limit would kill the process with `SIGXFSZ`.
    #[error(
        "the file size limit is {limit} bytes and the buffer pool needs {need}; \
         raise it (ulimit -f) or lower memory_limit"
    )]
    FileSizeLimit {
        /// `RLIMIT_FSIZE`.
        limit: u64,
        /// The pool's size.
        need: u64,
    },
    /// A system call failed.
    #[error("cannot {action} a buffer pool of {size} bytes: {source}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The pool's size.
        size: usize,
        /// The kernel's answer.
        source: io::Error,
    },
}
