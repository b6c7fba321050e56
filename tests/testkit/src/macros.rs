//! Makes one `#[test]` of each test function on each fabric.

/// Makes a test named `FABRIC::TEST` for each fabric and each function in the list.
///
/// ```text
/// tests_by_fabric! {
///     |test| { shm => test(nodes::shm()), verbs => test(nodes::verbs()) }
///     [transfers::puts_arrive, transfers::gets_arrive]
/// }
/// ```
///
/// Those on `verbs` are ignored, and `tests/guest/steps` picks them by name.
#[macro_export]
macro_rules! tests_by_fabric {
    (|$test:ident| { $($fabric:ident => $run:expr),* $(,)? } $list:tt) => {$(
        mod $fabric {
            use super::*;
            $crate::tests_by_fabric!(@each $test, $fabric, $run, $list);
        }
    )*};
    (
        @each $test:ident, $fabric:ident, $run:expr,
        [$($module:ident::$name:ident $(::<$parameter:ty>)?),* $(,)?]
    ) => {$(
        $crate::test_on!($fabric, $name, {
            let $test = $module::$name $(::<$parameter>)?;
            $run
        });
    )*};
}

/// As [`tests_by_fabric`], but the tests are named `TEST::FABRIC`.
#[macro_export]
macro_rules! tests_by_name {
    (|$test:ident| $fabrics:tt [$($module:ident::$name:ident),* $(,)?]) => {$(
        mod $name {
            use super::*;
            $crate::tests_by_name!(@each $test, $module::$name, $fabrics);
        }
    )*};
    (@each $test:ident, $function:path, { $($fabric:ident => $run:expr),* $(,)? }) => {$(
        $crate::test_on!($fabric, $fabric, {
            let $test = $function;
            $run
        });
    )*};
}

/// One test, which is ignored if its fabric needs a device.
#[macro_export]
macro_rules! test_on {
    (verbs, $name:ident, $body:block) => {
        #[test]
        #[ignore = "needs a verbs device: run tests/guest/run"]
        fn $name() $body
    };
    ($fabric:ident, $name:ident, $body:block) => {
        #[test]
        fn $name() $body
    };
}
