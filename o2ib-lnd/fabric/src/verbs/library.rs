//! Loads libibverbs and librdmacm, and states their calling conventions.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::io;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::OnceLock;

use libc::sockaddr_in;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::sys::*;
use crate::FabricError;

macro_rules! functions {
    ($table:ident { $($version:literal fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[derive(Debug)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            fn load(file: &'static str) -> Result<Self, FabricError> {
                let library = Loaded::open(file)?;
                Ok(Self {$(
                    $name: {
                        type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                        let address = library.find(stringify!($name), $version)?;
                        // SAFETY: this version of the symbol has this signature.
                        unsafe { mem::transmute::<NonNull<c_void>, Function>(address) }
                    },
                )*})
            }
        }
    };
}

functions!(Ibverbs {
    c"IBVERBS_1.1" fn ibv_fork_init() -> c_int;
    c"IBVERBS_1.1" fn ibv_open_device(*mut Device) -> *mut Context;
    c"IBVERBS_1.1" fn ibv_close_device(*mut Context) -> c_int;
    c"IBVERBS_1.1" fn ibv_query_device(*mut Context, *mut DeviceAttr) -> c_int;
    c"IBVERBS_1.1" fn ibv_get_async_event(*mut Context, *mut AsyncEvent) -> c_int;
    c"IBVERBS_1.1" fn ibv_ack_async_event(*mut AsyncEvent);
    c"IBVERBS_1.1" fn ibv_alloc_pd(*mut Context) -> *mut Pd;
    c"IBVERBS_1.1" fn ibv_dealloc_pd(*mut Pd) -> c_int;
    c"IBVERBS_1.1" fn ibv_reg_mr(*mut Pd, *mut c_void, usize, c_uint) -> *mut Mr;
    c"IBVERBS_1.1" fn ibv_dereg_mr(*mut Mr) -> c_int;
    c"IBVERBS_1.0" fn ibv_create_comp_channel(*mut Context) -> *mut CompChannel;
    c"IBVERBS_1.0" fn ibv_destroy_comp_channel(*mut CompChannel) -> c_int;
    c"IBVERBS_1.1" fn ibv_create_cq(*mut Context, c_int, *mut c_void, *mut CompChannel, c_int) -> *mut Cq;
    c"IBVERBS_1.1" fn ibv_destroy_cq(*mut Cq) -> c_int;
    c"IBVERBS_1.1" fn ibv_get_cq_event(*mut CompChannel, *mut *mut Cq, *mut *mut c_void) -> c_int;
    c"IBVERBS_1.1" fn ibv_ack_cq_events(*mut Cq, c_uint);
    c"IBVERBS_1.1" fn ibv_create_srq(*mut Pd, *mut SrqInitAttr) -> *mut Srq;
    c"IBVERBS_1.1" fn ibv_destroy_srq(*mut Srq) -> c_int;
    c"IBVERBS_1.1" fn ibv_create_qp(*mut Pd, *mut QpInitAttr) -> *mut Qp;
    c"IBVERBS_1.1" fn ibv_modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    c"IBVERBS_1.1" fn ibv_destroy_qp(*mut Qp) -> c_int;
    c"IBVERBS_1.1" fn ibv_wc_status_str(u32) -> *const c_char;
});

functions!(Rdmacm {
    c"RDMACM_1.0" fn rdma_create_event_channel() -> *mut EventChannel;
    c"RDMACM_1.0" fn rdma_destroy_event_channel(*mut EventChannel);
    c"RDMACM_1.0" fn rdma_get_cm_event(*mut EventChannel, *mut *mut CmEvent) -> c_int;
    c"RDMACM_1.0" fn rdma_ack_cm_event(*mut CmEvent) -> c_int;
    c"RDMACM_1.0" fn rdma_create_id(*mut EventChannel, *mut *mut CmId, *mut c_void, u32) -> c_int;
    c"RDMACM_1.0" fn rdma_destroy_id(*mut CmId) -> c_int;
    c"RDMACM_1.0" fn rdma_bind_addr(*mut CmId, *mut sockaddr_in) -> c_int;
    c"RDMACM_1.0" fn rdma_listen(*mut CmId, c_int) -> c_int;
    c"RDMACM_1.0" fn rdma_resolve_addr(*mut CmId, *mut sockaddr_in, *mut sockaddr_in, c_int) -> c_int;
    c"RDMACM_1.0" fn rdma_resolve_route(*mut CmId, c_int) -> c_int;
    c"RDMACM_1.0" fn rdma_connect(*mut CmId, *mut ConnParam) -> c_int;
    c"RDMACM_1.0" fn rdma_accept(*mut CmId, *mut ConnParam) -> c_int;
    c"RDMACM_1.0" fn rdma_reject(*mut CmId, *const c_void, u8) -> c_int;
    c"RDMACM_1.0" fn rdma_set_option(*mut CmId, c_int, c_int, *mut c_void, usize) -> c_int;
    c"RDMACM_1.0" fn rdma_migrate_id(*mut CmId, *mut EventChannel) -> c_int;
    c"RDMACM_1.0" fn rdma_notify(*mut CmId, u32) -> c_int;
    c"RDMACM_1.0" fn rdma_disconnect(*mut CmId) -> c_int;
    c"RDMACM_1.2" fn rdma_init_qp_attr(*mut CmId, *mut QpAttr, *mut c_int) -> c_int;
    c"RDMACM_1.2" fn rdma_establish(*mut CmId) -> c_int;
});

/// The functions of both libraries.
#[derive(Debug)]
pub struct Api {
    pub verbs: Ibverbs,
    pub cm: Rdmacm,
}

impl Api {
    pub fn get() -> Result<&'static Self, FabricError> {
        static API: OnceLock<Api> = OnceLock::new();
        if let Some(api) = API.get() {
            return Ok(api);
        }
        let verbs = Ibverbs::load("libibverbs.so.1")?;
        let cm = Rdmacm::load("librdmacm.so.1")?;
        Ok(API.get_or_init(|| {
            // Before Linux 5.12 a fork would part the parent from the queues that its card has pinned.
            // SAFETY: the call has no precondition.
            if let Err(error) = status(unsafe { (verbs.ibv_fork_init)() }) {
                tracing::warn!(%error, "a fork can hang this process; set RDMAV_FORK_SAFE=1");
            }
            Self { verbs, cm }
        }))
    }
}

/// A library that is never unloaded: its providers stay registered with it.
struct Loaded {
    file: &'static str,
    handle: *mut c_void,
}

impl Loaded {
    fn open(file: &'static str) -> Result<Self, FabricError> {
        // SAFETY: rdma-core's initialisers need nothing from us.
        match unsafe { Library::open(Some(file), RTLD_NOW | RTLD_LOCAL) } {
            Ok(library) => Ok(Self {
                file,
                handle: library.into_raw(),
            }),
            Err(error) => Err(FabricError::NoLibrary {
                library: file,
                reason: std::error::Error::source(&error)
                    .map_or_else(|| error.to_string(), ToString::to_string),
            }),
        }
    }

    /// Asks for the version, because libibverbs also exports these names with other layouts.
    fn find(&self, name: &str, version: &CStr) -> Result<NonNull<c_void>, FabricError> {
        let symbol = CString::new(name).expect("an identifier has no NUL");
        #[cfg(target_env = "gnu")]
        // SAFETY: the handle is open and both strings end in NUL.
        let address = unsafe { libc::dlvsym(self.handle, symbol.as_ptr(), version.as_ptr()) };
        #[cfg(not(target_env = "gnu"))]
        // SAFETY: as above. Other loaders give the default version.
        let address = unsafe { libc::dlsym(self.handle, symbol.as_ptr()) };
        NonNull::new(address).ok_or_else(|| FabricError::NoLibrary {
            library: self.file,
            reason: format!("too old: it lacks {name}@{}", version.to_string_lossy()),
        })
    }
}

/// Verbs return an errno, which some providers negate; the rest return -1 and set `errno`.
#[inline]
pub fn status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// A library object, destroyed on drop. Its holder drops it before the objects it was made from.
#[derive(Debug)]
pub struct Owned<T> {
    object: NonNull<T>,
    destructor: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: neither library ties an object to a thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a constructor, which is null with `errno` set if it failed.
    ///
    /// # Safety
    /// Nothing else owns `object`, and `destructor` is the function that frees it.
    pub unsafe fn new(
        object: *mut T,
        destructor: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { object, destructor })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Destroys the object. If that fails, it is leaked.
    pub fn destroy(self) -> io::Result<()> {
        let this = ManuallyDrop::new(self);
        // SAFETY: the object is ours, and is not used again.
        status(unsafe { (this.destructor)(this.as_ptr()) })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and is not used again.
        if let Err(error) = status(unsafe { (self.destructor)(self.as_ptr()) }) {
            tracing::warn!(%error, "cannot destroy {}", std::any::type_name::<T>());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named_with_its_package() {
        let text = Ibverbs::load("libabsent.so.1").unwrap_err().to_string();
        assert!(text.starts_with("cannot load libabsent.so.1"), "{text}");
        assert!(text.contains("No such file"), "{text}");
        assert!(text.contains("install rdma-core"), "{text}");
    }

    #[test]
    fn a_missing_function_is_named_with_its_version() {
        let text = Rdmacm::load("libc.so.6").unwrap_err().to_string();
        assert!(
            text.contains("rdma_create_event_channel@RDMACM_1.0"),
            "{text}"
        );
    }
}
