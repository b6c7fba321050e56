//! Printing that survives a closed pipe.

use tabwriter::TabWriter;
use ulnet_types::Failure;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;

/// Prints a result. Breaks if nobody reads any more, as after `| head`, which is no failure.
pub fn line(text: impl Display) -> Result<ControlFlow<()>, Failure> {
    match writeln!(io::stdout(), "{text}") {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(cause) => Err(Failure::Run(format!("cannot write the output: {cause}"))),
    }
}

/// A result as one line of JSON, with its fields in their order.
pub fn json(result: &impl serde::Serialize) -> String {
    serde_json::to_string(result).expect("a result is plain data")
}

/// Prints a warning about a configuration, on standard error.
pub fn warning(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Prints an error or a remark, on standard error.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "ulnet: {text}");
}

/// Pads the tab-separated cells of `rows` into left-aligned columns, and returns the lines.
pub fn columns(rows: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut table = TabWriter::new(Vec::new()).minwidth(0);
    for row in rows {
        writeln!(table, "{row}").expect("a vector takes any bytes");
    }
    let bytes = table.into_inner().expect("a vector takes any bytes");
    let text = String::from_utf8_lossy(&bytes);
    text.lines().map(|line| line.trim_end().into()).collect()
}
