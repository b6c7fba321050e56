//! The macros that declare the items of `sys`. `tests/abi.rs` reads that file with its own as well.

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => { $(pub const $name: $type = $value;)* };
}

/// A `whole` struct is one that we allocate. Of a `prefix` we only get pointers from the library.
macro_rules! structs {
    ($($extent:ident $name:ident = $c_name:ident {
        $($field:ident $(as $member:literal)?: $type:ty,)*
    })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: every field is made of integers, raw pointers or optional functions.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}
