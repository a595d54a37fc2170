//! Chooses the version of QEMU's plugin interface that the library claims.
//!
//! QEMU reads it before it calls the plugin, and no one value suits all: up to 8.2 it takes at most
//! 1, from 9.0 at least 2, and from 11.1 at least 7. So it is chosen as the library is loaded.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{env, ptr};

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
    let release = files.into_iter().find_map(|path| release_in(&File::open(path?).ok()?));
    let is_new = release.is_some_and(|release| release[..] >= FIRST_WITH_USER_DATA[..]);
    VERSION.store(if is_new { WITH_USER_DATA } else { 2 }, Ordering::Relaxed);
}

/// The file has tens of megabytes, so it is read in pieces, which overlap by a whole banner.
fn release_in(program: &File) -> Option<Vec<u32>> {
    const BANNER: &[u8] = b"QEMU emulator version ";
    const PIECE: usize = 64 << 10;
    const OVERLAP: usize = 64;
    let mut buffer = vec![0; PIECE + OVERLAP];
    for offset in (0..).step_by(PIECE) {
        let len = program.read_at(&mut buffer, offset).ok().filter(|&len| len > 0)?;
        if let Some(start) = find(BANNER, &buffer[..len]).filter(|&start| start < PIECE) {
            let numbers = buffer[start + BANNER.len()..len].split(|byte| !byte.is_ascii_digit());
            return numbers.take(3).map(|it| str::from_utf8(it).ok()?.parse().ok()).collect();
        }
    }
    None
}

fn find(text: &[u8], bytes: &[u8]) -> Option<usize> {
    unsafe extern "C" {
        fn memmem(bytes: *const u8, len: usize, text: *const u8, text_len: usize) -> *const u8;
    }
    // SAFETY: each pointer has its own slice's length.
    let found = unsafe { memmem(bytes.as_ptr(), bytes.len(), text.as_ptr(), text.len()) };
    (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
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
