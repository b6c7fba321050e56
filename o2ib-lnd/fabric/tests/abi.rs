//! Has the C compiler check the verbs binding against rdma-core's headers.

#![allow(
    clippy::duplicate_mod,
    reason = "the binding is read with two sets of macros"
)]

#[macro_use]
#[path = "../src/verbs/declare.rs"]
mod declare;
#[allow(dead_code)]
#[path = "../src/verbs/sys.rs"]
mod sys;

// These shadow the binding's macros, and list what those have declared.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        pub const CONSTANTS: &[(&str, usize)] =
            &[$((stringify!($name), crate::sys::$name as usize)),*];
    };
}

macro_rules! structs {
    (@whole whole) => { true };
    (@whole prefix) => { false };
    (@member $field:ident) => { stringify!($field) };
    (@member $field:ident $member:literal) => { $member };
    ($($extent:ident $name:ident = $c_name:ident {
        $($field:ident $(as $member:literal)?: $type:ty,)*
    })*) => {
        use crate::sys::{$($name),*};

        /// C name, size and alignment if whole, and each member's name, offset and size.
        type Layout = (&'static str, Option<(usize, usize)>, &'static [(&'static str, usize, usize)]);

        pub const LAYOUTS: &[Layout] = &[$((
            stringify!($c_name),
            if structs!(@whole $extent) {
                Some((size_of::<$name>(), align_of::<$name>()))
            } else {
                None
            },
            &[$((
                structs!(@member $field $($member)?),
                std::mem::offset_of!($name, $field),
                size_of::<$type>(),
            )),*],
        )),*];
    };
}

#[path = "../src/verbs/sys.rs"]
mod tables;

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};

const PRELUDE: &str = "\
#include <stddef.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_netlink.h>
";

/// C expressions, each with the value that the binding assumes.
fn claims() -> Vec<(String, usize)> {
    let constants = tables::CONSTANTS.iter();
    let mut claims: Vec<_> = constants
        .map(|&(name, value)| (name.to_owned(), value))
        .collect();
    for &(name, whole, members) in tables::LAYOUTS {
        if let Some((size, alignment)) = whole {
            claims.push((format!("sizeof(struct {name})"), size));
            claims.push((format!("_Alignof(struct {name})"), alignment));
        }
        for &(member, offset, size) in members.iter().filter(|member| !member.0.starts_with('_')) {
            claims.push((format!("offsetof(struct {name}, {member})"), offset));
            claims.push((format!("sizeof(((struct {name} *)0)->{member})"), size));
        }
    }
    claims
}

/// Fails with the compiler's messages unless every claim holds.
fn compile(claims: &[(String, usize)]) -> io::Result<()> {
    let mut program = PRELUDE.to_owned();
    for (expression, value) in claims {
        let claim = format!("{expression} == {value}");
        program += &format!("_Static_assert({claim}, \"{claim}\");\n");
    }
    let mut compiler = Command::new("cc")
        .args(["-std=gnu11", "-fsyntax-only", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    compiler
        .stdin
        .take()
        .expect("piped")
        .write_all(program.as_bytes())?;
    let output = compiler.wait_with_output()?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn every_size_offset_and_constant_matches_the_headers() {
    if let Err(error) = compile(&[]) {
        let reason = format!("needs cc, libibverbs-dev and librdmacm-dev: {error}");
        assert!(
            env::var("ULNET_REQUIRE_ALL").as_deref() != Ok("1"),
            "{reason}"
        );
        // Straight to the fd, because the harness hides what a passing test prints.
        writeln!(io::stderr(), "SKIPPED: {reason}").unwrap();
        return;
    }
    let wrong = [("sizeof(struct ibv_sge)".to_owned(), 1)];
    assert!(compile(&wrong).is_err(), "a false claim passed");
    let claims = claims();
    assert!(claims.len() > 200, "only {} claims", claims.len());
    if let Err(error) = compile(&claims) {
        panic!("the binding differs from the headers:\n{error}");
    }
}
