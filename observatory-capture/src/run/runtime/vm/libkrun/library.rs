//! The few calls of libkrun's C interface that we use, from a library loaded at run time.

use std::{
    convert::Infallible,
    ffi::{CStr, CString, OsStr, c_char, c_void},
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    ptr,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use observatory_common::kernel::arch::by_arch;

/// The sonames that releases of libkrun 1.x ask for.
const FIRMWARE: [&str; 2] = ["libkrunfw.so.5", "libkrunfw.so.4"];

/// libkrun takes every list of strings to be this long, wherever its null pointer is.
const LIST_LENGTH: usize = 4096;

const DISABLE_SOCKETS: &str = "krun_disable_implicit_vsock";
const LOG_ERRORS: u32 = 1;
/// ELF on x86, and a raw Image on Arm.
const KERNEL_FORMAT: u32 = by_arch(1, 0);

/// Calls a function of libkrun. Each returns a number, or minus an errno.
///
/// The types must be those of libkrun.h, and each pointer must be valid for the call.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $kind:ty)*) => {
        $library.symbol::<unsafe extern "C" fn($($kind),*) -> i32>($name).and_then(|function| {
            let result = function($($argument),*);
            u32::try_from(result)
                .map_err(|_| anyhow!("{}: {}", $name, io::Error::from_raw_os_error(-result)))
        })
    };
}

pub(crate) fn has_firmware() -> bool {
    FIRMWARE.iter().any(|name| Library::open(name.as_ref()).is_ok())
}

pub(crate) struct Library(libloading::Library);

impl Library {
    /// Takes a path, or a name for the loader to look for.
    pub(crate) fn open(name: &Path) -> Result<Self> {
        // SAFETY: loading runs the library's initialisers. The user chose to run this library.
        Ok(Self(unsafe { libloading::Library::new(name) }?))
    }

    /// The file that was loaded, past any symlink.
    pub(crate) fn path(&self) -> Result<PathBuf> {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the symbol is used only as an address. When dladdr succeeds it fills `info`,
        // whose strings live as long as the library is loaded.
        let name = unsafe {
            let address = self.symbol::<*const c_void>("krun_start_enter")?;
            ensure!(
                libc::dladdr(address, info.as_mut_ptr()) != 0,
                "cannot find the file that libkrun was loaded from"
            );
            CStr::from_ptr(info.assume_init().dli_fname)
        };
        Ok(Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize()?)
    }

    pub(crate) fn can_disable_sockets(&self) -> bool {
        // SAFETY: the symbol is not used.
        unsafe { self.symbol::<*const c_void>(DISABLE_SOCKETS) }.is_ok()
    }

    /// Sends its errors, and the guest kernel's console, to standard error.
    pub(crate) fn log_errors(&self) -> Result<()> {
        // SAFETY: as declared in libkrun.h.
        unsafe { call!(self, "krun_set_log_level", LOG_ERRORS => u32) }.map(drop)
    }

    pub(crate) fn create_context(&self) -> Result<Context<'_>> {
        // SAFETY: as declared in libkrun.h.
        let id = unsafe { call!(self, "krun_create_ctx") }?;
        Ok(Context { library: self, id })
    }

    /// # Safety
    ///
    /// `T` must be the symbol's type, and the value must not outlive the library.
    unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { self.0.get::<T>(name.as_bytes()) };
        Ok(*symbol.with_context(|| {
            format!("the library lacks {name}, so it is not libkrun, or is too old")
        })?)
    }
}

/// A guest that is being configured.
pub(crate) struct Context<'a> {
    library: &'a Library,
    id: u32,
}

impl Context<'_> {
    pub(crate) fn set_size(&self, vcpus: u8, mib: u32) -> Result<()> {
        // SAFETY: as declared in libkrun.h.
        unsafe {
            call!(self.library, "krun_set_vm_config", self.id => u32, vcpus => u8, mib => u32)
        }
        .map(drop)
    }

    pub(crate) fn set_root(&self, folder: &Path) -> Result<()> {
        let folder = c_string(folder)?;
        // SAFETY: as declared in libkrun.h; the string outlives the call.
        unsafe {
            call!(self.library, "krun_set_root", self.id => u32, folder.as_ptr() => *const c_char)
        }
        .map(drop)
    }

    pub(crate) fn set_kernel(&self, kernel: &Path) -> Result<()> {
        let kernel = c_string(kernel)?;
        // SAFETY: as declared in libkrun.h, which allows a null initramfs and command line; the
        // string outlives the call.
        unsafe {
            call!(self.library, "krun_set_kernel", self.id => u32,
                kernel.as_ptr() => *const c_char, KERNEL_FORMAT => u32,
                ptr::null() => *const c_char, ptr::null() => *const c_char)
        }
        .map(drop)
    }

    pub(crate) fn offer_nested_kvm(&self) -> Result<()> {
        // SAFETY: as declared in libkrun.h.
        unsafe { call!(self.library, "krun_set_nested_virt", self.id => u32, true => bool) }
            .map(drop)
    }

    pub(crate) fn disable_sockets(&self) -> Result<()> {
        // SAFETY: as declared in libkrun.h.
        unsafe { call!(self.library, DISABLE_SOCKETS, self.id => u32) }.map(drop)
    }

    pub(crate) fn set_command(
        &self,
        program: &str,
        args: &[&str],
        environment: &[&str],
    ) -> Result<()> {
        let (program, args, environment) =
            (c_string(program)?, List::new(args)?, List::new(environment)?);
        // SAFETY: as declared in libkrun.h; the strings and the lists outlive the call.
        unsafe {
            call!(self.library, "krun_set_exec", self.id => u32,
                program.as_ptr() => *const c_char,
                args.pointers.as_ptr() => *const *const c_char,
                environment.pointers.as_ptr() => *const *const c_char)
        }
        .map(drop)
    }

    /// Returns only if the guest cannot start.
    pub(crate) fn start(self) -> Result<Infallible> {
        // SAFETY: as declared in libkrun.h.
        unsafe { call!(self.library, "krun_start_enter", self.id => u32) }?;
        bail!("krun_start_enter returned")
    }
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// Strings as C takes them: pointers, then nulls.
struct List {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl List {
    fn new(words: &[&str]) -> Result<Self> {
        let strings = words.iter().map(c_string).collect::<Result<Vec<_>>>()?;
        let mut pointers: Vec<_> = strings.iter().map(|string| string.as_ptr()).collect();
        pointers.resize(LIST_LENGTH, ptr::null());
        Ok(Self { pointers, _strings: strings })
    }
}
