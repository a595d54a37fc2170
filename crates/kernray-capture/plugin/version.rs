//! Chooses the version of QEMU's plugin interface that the library claims.
//!
//! QEMU reads it before it calls the plugin, and no one value suits all: up to 8.2 it takes at most
//! 1, from 9.0 at least 2, and from 11.1 at least 7. So it is chosen as the library is loaded.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{env, fs, ptr};

use crate::qemu::lookup;

/// From this version on, callbacks take user data in place of the plugin's id.
pub const WITH_USER_DATA: c_int = 7;
/// That came while 11.1 was being developed, under this number.
const FIRST_WITH_USER_DATA: [u32; 3] = [11, 0, 50];

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: AtomicI32 = AtomicI32::new(1);

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = choose;

extern "C" fn choose() {
    let Some(function) = lookup(c"qemu_plugin_scoreboard_new") else { return };
    // No function tells version 7 from 6, so this reads the text that `--version` prints. The
    // running file may be only a loader, and the loader's name for QEMU may be no path.
    let files = [env::current_exe().ok(), file_with(function)];
    let release = files.into_iter().find_map(|path| release_in(&fs::read(path?).ok()?));
    let is_new = release.is_some_and(|release| release[..] >= FIRST_WITH_USER_DATA[..]);
    VERSION.store(if is_new { WITH_USER_DATA } else { 2 }, Ordering::Relaxed);
}

fn release_in(program: &[u8]) -> Option<Vec<u32>> {
    const BANNER: &[u8] = b"QEMU emulator version ";
    let start = program.windows(BANNER.len()).position(|it| it == BANNER)? + BANNER.len();
    let numbers = program[start..].split(|byte| !byte.is_ascii_digit()).take(3);
    numbers.map(|digits| str::from_utf8(digits).ok()?.parse().ok()).collect()
}

fn file_with(function: *mut c_void) -> Option<PathBuf> {
    unsafe extern "C" {
        /// `Dl_info` is four pointers, the first to the file's name.
        fn dladdr(address: *const c_void, info: &mut [*const c_char; 4]) -> c_int;
    }
    let mut info = [ptr::null(); 4];
    // SAFETY: dladdr fills in `info`, and a name there is a C string that lasts.
    let name = unsafe {
        (dladdr(function, &mut info) != 0 && !info[0].is_null()).then(|| CStr::from_ptr(info[0]))
    };
    Some(OsStr::from_bytes(name?.to_bytes()).into())
}
