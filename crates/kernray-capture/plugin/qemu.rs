//! The functions of QEMU's that the plugin calls.
//!
//! They are looked up when the plugin runs, so that one file serves old and new QEMUs.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{mem, ptr, slice};

use crate::block::Block;
use crate::wire::CODE_LEN;

pub type PluginId = u64;
pub type Cpu = c_uint;

/// The first fields of `qemu_info_t`.
#[repr(C)]
pub struct Info {
    pub target: *const c_char,
    min_version: c_int,
    /// Of the plugin interface.
    pub version: c_int,
}

/// An opaque pointer of QEMU's.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

/// `qemu_plugin_u64`: a per-CPU variable, which translated code can change and test without a call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CpuCounter {
    pub scoreboard: Handle,
    pub offset: usize,
}

/// What a callback does with the CPU's registers.
#[repr(C)]
pub enum Access {
    None = 0,
    Reads = 1,
}

#[repr(C)]
pub enum Operation {
    Add = 0,
}

#[repr(C)]
pub enum Comparison {
    Above = 6,
}

/// The public part of GLib's arrays.
#[repr(C)]
struct GArray {
    data: *const u8,
    len: c_uint,
}

/// The first fields of `qemu_plugin_reg_descriptor`.
#[repr(C)]
struct RegisterDescriptor {
    register: Handle,
    name: *const c_char,
}

type ExecCallback = extern "C" fn(Cpu, &'static Block);

/// Declares a table of functions, which is there only if all of them are.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($vis:vis $name:ident = $symbol:literal: $type:ty,)* }) => {
        $(#[$doc])*
        pub struct $table {
            $($vis $name: $type,)*
        }

        impl $table {
            pub fn get() -> Option<&'static Self> {
                static TABLE: OnceLock<Option<$table>> = OnceLock::new();
                let find = || Some(Self {
                    // SAFETY: that is the type which the function's manual gives.
                    $($name: unsafe { mem::transmute::<*mut c_void, $type>(lookup($symbol)?) },)*
                });
                TABLE.get_or_init(find).as_ref()
            }
        }
    };
}

functions! {
    /// Up to QEMU 11.0.
    EventApi {
        pub on_translation = c"qemu_plugin_register_vcpu_tb_trans_cb":
            unsafe extern "C" fn(PluginId, extern "C" fn(PluginId, Handle)),
        pub on_cpu_init = c"qemu_plugin_register_vcpu_init_cb":
            unsafe extern "C" fn(PluginId, extern "C" fn(PluginId, Cpu)),
        pub on_exit = c"qemu_plugin_register_atexit_cb":
            unsafe extern "C" fn(PluginId, extern "C" fn(PluginId, usize), usize),
    }
}

functions! {
    /// The same functions from QEMU 11.1 on.
    EventApiWithUserData {
        pub on_translation = c"qemu_plugin_register_vcpu_tb_trans_cb":
            unsafe extern "C" fn(PluginId, extern "C" fn(Handle, usize), usize),
        pub on_cpu_init = c"qemu_plugin_register_vcpu_init_cb":
            unsafe extern "C" fn(PluginId, extern "C" fn(Cpu, usize), usize),
        pub on_exit = c"qemu_plugin_register_atexit_cb":
            unsafe extern "C" fn(PluginId, extern "C" fn(usize), usize),
    }
}

functions! {
    /// What every QEMU with plugins has.
    CoreApi {
        pub on_exec = c"qemu_plugin_register_vcpu_tb_exec_cb":
            unsafe extern "C" fn(Handle, ExecCallback, Access, &'static Block),
        length = c"qemu_plugin_tb_n_insns": unsafe extern "C" fn(Handle) -> usize,
        instruction = c"qemu_plugin_tb_get_insn": unsafe extern "C" fn(Handle, usize) -> Handle,
        address = c"qemu_plugin_insn_vaddr": unsafe extern "C" fn(Handle) -> u64,
        host_address = c"qemu_plugin_insn_haddr": unsafe extern "C" fn(Handle) -> *const u8,
    }
}

functions! {
    /// What QEMU has since 9.2 for looking into a CPU.
    InspectionApi {
        pub new_scoreboard = c"qemu_plugin_scoreboard_new": unsafe extern "C" fn(usize) -> Handle,
        pub get = c"qemu_plugin_u64_get": unsafe extern "C" fn(CpuCounter, Cpu) -> u64,
        pub set = c"qemu_plugin_u64_set": unsafe extern "C" fn(CpuCounter, Cpu, u64),
        pub inline_on_exec = c"qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu":
            unsafe extern "C" fn(Handle, Operation, CpuCounter, u64),
        pub on_exec_if = c"qemu_plugin_register_vcpu_tb_exec_cond_cb": unsafe extern "C" fn(
            Handle, ExecCallback, Access, Comparison, CpuCounter, u64, &'static Block
        ),
        list = c"qemu_plugin_get_registers": unsafe extern "C" fn() -> *mut GArray,
        // What this one returns differs between versions; the array's length tells as much.
        read_register = c"qemu_plugin_read_register": unsafe extern "C" fn(Handle, *mut GArray),
        read_memory = c"qemu_plugin_read_memory_vaddr":
            unsafe extern "C" fn(u64, *mut GArray, usize) -> bool,
        new_bytes = c"g_byte_array_new": unsafe extern "C" fn() -> *mut GArray,
        free_bytes = c"g_byte_array_unref": unsafe extern "C" fn(*mut GArray),
        stride = c"g_array_get_element_size": unsafe extern "C" fn(*mut GArray) -> c_uint,
        free_list = c"g_array_unref": unsafe extern "C" fn(*mut GArray),
    }
}

impl CoreApi {
    /// The aligned bytes around the block's start, or none if it is not in RAM or is in the upper
    /// half, where no program is.
    ///
    /// # Safety
    ///
    /// `block` is being translated.
    pub unsafe fn code(&self, block: Handle) -> Vec<u8> {
        // SAFETY: a block has an instruction. The bytes are read only if they are aligned on the
        // host too, and so lie in that instruction's page. Other CPUs may be writing to it.
        unsafe {
            let first = (self.instruction)(block, 0);
            let (address, host) = ((self.address)(first), (self.host_address)(first));
            let offset = address as usize % CODE_LEN;
            if host.is_null() || host.addr() % CODE_LEN != offset || address >> 63 == 1 {
                return Vec::new();
            }
            (0..CODE_LEN).map(|index| host.sub(offset).add(index).read_volatile()).collect()
        }
    }

    /// The address of each instruction.
    ///
    /// # Safety
    ///
    /// `block` is being translated.
    pub unsafe fn addresses(&self, block: Handle) -> Vec<u64> {
        // SAFETY: the handles last as long as the translation, and each index is in range.
        unsafe {
            let indices = 0..(self.length)(block);
            indices.map(|index| (self.address)((self.instruction)(block, index))).collect()
        }
    }
}

/// The CPU that this thread is running, stopped between two blocks.
pub struct StoppedCpu(&'static InspectionApi);

impl StoppedCpu {
    /// # Safety
    ///
    /// It is used only inside a callback with [`Access::Reads`], on that callback's thread.
    pub unsafe fn new(qemu: &'static InspectionApi) -> Self {
        Self(qemu)
    }

    /// Each register, with the name that QEMU's GDB stub gives it.
    pub fn registers(&self) -> Vec<(Handle, Vec<u8>)> {
        // SAFETY: the list is ours to free, and holds `len` descriptions with C strings in them.
        unsafe {
            let list = (self.0.list)();
            let stride = (self.0.stride)(list) as usize;
            let entries = (0..(*list).len as usize).map(|index| {
                let entry = &*(*list).data.add(index * stride).cast::<RegisterDescriptor>();
                (entry.register, CStr::from_ptr(entry.name).to_bytes().to_vec())
            });
            let registers = entries.collect();
            (self.0.free_list)(list);
            registers
        }
    }

    /// In the guest's byte order; empty if it cannot be read.
    pub fn register(&self, register: Handle) -> Vec<u8> {
        self.filled(|bytes| {
            // SAFETY: registers may be read here, as `new` was promised.
            unsafe { (self.0.read_register)(register, bytes) };
            true
        })
    }

    /// Empty unless all of it can be read.
    pub fn memory(&self, address: u64, length: usize) -> Vec<u8> {
        // SAFETY: as for a register. QEMU grows the array, and checks the guest's address.
        self.filled(|bytes| length > 0 && unsafe { (self.0.read_memory)(address, bytes, length) })
    }

    fn filled(&self, fill: impl FnOnce(*mut GArray) -> bool) -> Vec<u8> {
        // SAFETY: the array is ours until it is freed, and `data` holds `len` bytes.
        unsafe {
            let array = (self.0.new_bytes)();
            let bytes = if fill(array) && (*array).len > 0 {
                slice::from_raw_parts((*array).data, (*array).len as usize).to_vec()
            } else {
                Vec::new()
            };
            (self.0.free_bytes)(array);
            bytes
        }
    }
}

/// A symbol of the running program or of the libraries that it was linked with.
pub fn lookup(name: &CStr) -> Option<*mut c_void> {
    const RTLD_LAZY: c_int = 1;
    unsafe extern "C" {
        fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    // SAFETY: no file means the program itself, which is loaded already.
    let symbol = unsafe { dlsym(dlopen(ptr::null(), RTLD_LAZY), name.as_ptr()) };
    (!symbol.is_null()).then_some(symbol)
}
