//! The functions of QEMU's that the plugin calls.
//!
//! They are looked up when the plugin runs, so that one file serves old and new QEMUs.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::{mem, ptr, slice};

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
    is_system: bool,
    /// Of the union that follows, this is the member for a whole system.
    cpus: c_int,
    pub max_cpus: c_int,
}

/// An opaque pointer of QEMU's.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(pub usize);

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
    Store = 1,
}

#[repr(C)]
pub enum Comparison {
    Above = 6,
    AtLeast = 7,
}

/// The public part of GLib's arrays.
#[repr(C)]
pub struct GArray {
    data: *const u8,
    len: c_uint,
}

/// The first fields of `qemu_plugin_reg_descriptor`.
#[repr(C)]
struct RegisterDescriptor {
    register: Handle,
    name: *const c_char,
}

/// Called as a block starts, with the data that it was registered with.
pub type ExecCallback<T> = extern "C" fn(Cpu, &'static T);
/// Called after an access to memory, with its kind and its address.
pub type AccessCallback<T> = extern "C" fn(Cpu, u32, u64, &'static T);
/// A callback or its data, without their types.
type Untyped = *const ();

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
        on_exec = c"qemu_plugin_register_vcpu_tb_exec_cb":
            unsafe extern "C" fn(Handle, Untyped, Access, Untyped),
        on_instruction = c"qemu_plugin_register_vcpu_insn_exec_cb":
            unsafe extern "C" fn(Handle, Untyped, Access, Untyped),
        on_access = c"qemu_plugin_register_vcpu_mem_cb":
            unsafe extern "C" fn(Handle, Untyped, Access, c_int, Untyped),
        length = c"qemu_plugin_tb_n_insns": unsafe extern "C" fn(Handle) -> usize,
        instruction = c"qemu_plugin_tb_get_insn": unsafe extern "C" fn(Handle, usize) -> Handle,
        address = c"qemu_plugin_insn_vaddr": unsafe extern "C" fn(Handle) -> u64,
        host_address = c"qemu_plugin_insn_haddr": unsafe extern "C" fn(Handle) -> *const u8,
        size = c"qemu_plugin_insn_size": unsafe extern "C" fn(Handle) -> usize,
        // Up to 9.0 it takes only the handle, and returns a pointer to the bytes.
        data = c"qemu_plugin_insn_data": unsafe extern "C" fn(Handle, *mut u8, usize) -> usize,
        new_bytes = c"g_byte_array_new": unsafe extern "C" fn() -> *mut GArray,
        resize_bytes = c"g_byte_array_set_size": unsafe extern "C" fn(*mut GArray, c_uint),
        free_bytes = c"g_byte_array_unref": unsafe extern "C" fn(*mut GArray),
    }
}

functions! {
    /// Up to QEMU 8.2, translated code can add to a counter, but all CPUs share it.
    SharedCounterApi {
        pub inline_on_exec = c"qemu_plugin_register_vcpu_tb_exec_inline":
            unsafe extern "C" fn(Handle, Operation, *mut u64, u64),
    }
}

functions! {
    /// No part of the plugin interface: a QEMU that was built with modules, as distributions' are,
    /// exports its own functions.
    InternalApi {
        pub cpu = c"qemu_get_cpu": unsafe extern "C" fn(c_int) -> Handle,
        pub access_memory = c"cpu_memory_rw_debug":
            unsafe extern "C" fn(Handle, u64, *mut u8, usize, bool) -> c_int,
    }
}

functions! {
    /// What QEMU has since 9.2 for looking into a CPU.
    InspectionApi {
        pub new_scoreboard = c"qemu_plugin_scoreboard_new": unsafe extern "C" fn(usize) -> Handle,
        pub entry = c"qemu_plugin_scoreboard_find": unsafe extern "C" fn(Handle, Cpu) -> *mut u8,
        pub cpus = c"qemu_plugin_num_vcpus": unsafe extern "C" fn() -> c_int,
        pub get = c"qemu_plugin_u64_get": unsafe extern "C" fn(CpuCounter, Cpu) -> u64,
        pub inline_on_exec = c"qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu":
            unsafe extern "C" fn(Handle, Operation, CpuCounter, u64),
        on_exec_if = c"qemu_plugin_register_vcpu_tb_exec_cond_cb":
            unsafe extern "C" fn(Handle, Untyped, Access, Comparison, CpuCounter, u64, Untyped),
        list = c"qemu_plugin_get_registers": unsafe extern "C" fn() -> *mut GArray,
        // What this one returns differs between versions; the array's length tells as much.
        read_register = c"qemu_plugin_read_register": unsafe extern "C" fn(Handle, *mut GArray),
        read_memory = c"qemu_plugin_read_memory_vaddr":
            unsafe extern "C" fn(u64, *mut GArray, usize) -> bool,
        stride = c"g_array_get_element_size": unsafe extern "C" fn(*mut GArray) -> c_uint,
        free_list = c"g_array_unref": unsafe extern "C" fn(*mut GArray),
    }
}

functions! {
    /// Since QEMU 10.1.
    PhysicalApi {
        // It returns 0 on success.
        read = c"qemu_plugin_read_memory_hwaddr":
            unsafe extern "C" fn(u64, *mut GArray, usize) -> c_uint,
    }
}

/// A block that is being translated.
pub struct Translation {
    qemu: &'static CoreApi,
    handle: Handle,
}

impl Translation {
    /// # Safety
    ///
    /// It is dropped before the callback that was given `handle` returns.
    pub unsafe fn new(qemu: &'static CoreApi, handle: Handle) -> Self {
        Self { qemu, handle }
    }

    fn instructions(&self) -> impl Iterator<Item = Handle> {
        // SAFETY: the block is being translated, and each index is in range.
        unsafe {
            let indices = 0..(self.qemu.length)(self.handle);
            indices.map(|index| (self.qemu.instruction)(self.handle, index))
        }
    }

    /// The address of each instruction.
    pub fn addresses(&self) -> Vec<u64> {
        // SAFETY: an instruction's handle lasts as long as the translation.
        self.instructions().map(|it| unsafe { (self.qemu.address)(it) }).collect()
    }

    /// The bytes of each instruction.
    pub fn bytes(&self) -> Vec<Vec<u8>> {
        // SAFETY: either QEMU fills the buffer and returns how far, or it returns a pointer to
        // that many bytes.
        let bytes = |instruction| unsafe {
            let mut bytes = vec![0; (self.qemu.size)(instruction)];
            match (self.qemu.data)(instruction, bytes.as_mut_ptr(), bytes.len()) {
                copied if copied <= bytes.len() => bytes,
                at => slice::from_raw_parts(ptr::with_exposed_provenance(at), bytes.len()).into(),
            }
        };
        self.instructions().map(bytes).collect()
    }

    /// The aligned bytes around the block's start, or none if it is not in RAM or is in the upper
    /// half, where no program is.
    pub fn surroundings(&self) -> Vec<u8> {
        let Some(first) = self.instructions().next() else { return Vec::new() };
        // SAFETY: the bytes are read only if they are aligned on the host too, and so lie in that
        // instruction's page. Other CPUs may be writing to it.
        unsafe {
            let (address, host) = ((self.qemu.address)(first), (self.qemu.host_address)(first));
            let offset = address as usize % CODE_LEN;
            if host.is_null() || host.addr() % CODE_LEN != offset || address >> 63 == 1 {
                return Vec::new();
            }
            (0..CODE_LEN).map(|index| host.sub(offset).add(index).read_volatile()).collect()
        }
    }

    pub fn call<T>(&self, callback: ExecCallback<T>, access: Access, data: &'static T) {
        let data = ptr::from_ref(data).cast();
        // SAFETY: the callback takes this data, which lives for ever.
        unsafe { (self.qemu.on_exec)(self.handle, callback as Untyped, access, data) };
    }

    /// Calls as the last instruction starts, and after each of its accesses.
    pub fn call_at_last<T>(
        &self,
        start: ExecCallback<T>,
        access: AccessCallback<T>,
        data: &'static T,
    ) {
        const LOADS_AND_STORES: c_int = 3;
        let (Some(last), data) = (self.instructions().last(), ptr::from_ref(data).cast()) else {
            return;
        };
        // SAFETY: as for `call`.
        unsafe {
            (self.qemu.on_instruction)(last, start as Untyped, Access::None, data);
            (self.qemu.on_access)(last, access as Untyped, Access::None, LOADS_AND_STORES, data);
        }
    }

    /// Calls only while the CPU's counter compares so with `limit`. It may read registers.
    pub fn call_if<T>(
        &self,
        (counter, comparison, limit): (CpuCounter, Comparison, u64),
        callback: ExecCallback<T>,
        data: &'static T,
    ) {
        let Some(qemu) = InspectionApi::get() else { return };
        let (callback, data) = (callback as Untyped, ptr::from_ref(data).cast());
        // SAFETY: as for `call`.
        unsafe {
            (qemu.on_exec_if)(
                self.handle,
                callback,
                Access::Reads,
                comparison,
                counter,
                limit,
                data,
            )
        };
    }

    /// Has translated code change the CPU's counter.
    pub fn inline(&self, operation: Operation, counter: CpuCounter, operand: u64) {
        let Some(qemu) = InspectionApi::get() else { return };
        // SAFETY: scoreboards are never freed.
        unsafe { (qemu.inline_on_exec)(self.handle, operation, counter, operand) };
    }

    /// Has translated code count the block's runs, if this QEMU can. It takes no lock.
    pub fn inline_shared(&self, counter: &'static AtomicU64) -> Option<()> {
        let qemu = SharedCounterApi::get()?;
        // SAFETY: the counter lives for ever.
        unsafe { (qemu.inline_on_exec)(self.handle, Operation::Add, counter.as_ptr(), 1) };
        Some(())
    }
}

/// A `GByteArray`, for QEMU to fill.
pub struct ByteArray(&'static CoreApi, *mut GArray);

impl ByteArray {
    pub fn new(qemu: &'static CoreApi) -> Self {
        // SAFETY: it has no preconditions.
        Self(qemu, unsafe { (qemu.new_bytes)() })
    }

    /// Empties the array and has it filled. The result is empty if `fill` returns false.
    pub fn filled(&mut self, fill: impl FnOnce(*mut GArray) -> bool) -> &[u8] {
        // SAFETY: the array is ours, and `data` holds `len` bytes.
        unsafe {
            (self.0.resize_bytes)(self.1, 0);
            if fill(self.1) && (*self.1).len > 0 {
                slice::from_raw_parts((*self.1).data, (*self.1).len as usize)
            } else {
                &[]
            }
        }
    }
}

impl Drop for ByteArray {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { (self.0.free_bytes)(self.1) };
    }
}

/// The CPU that this thread is running, stopped between two blocks.
pub struct StoppedCpu(&'static InspectionApi, ByteArray);

impl StoppedCpu {
    /// # Safety
    ///
    /// It is used only on a CPU's thread: while it translates, or in a callback with
    /// [`Access::Reads`].
    pub unsafe fn new(core: &'static CoreApi, qemu: &'static InspectionApi) -> Self {
        Self(qemu, ByteArray::new(core))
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
    pub fn register(&mut self, register: Handle) -> &[u8] {
        self.1.filled(|bytes| {
            // SAFETY: registers may be read here, as `new` was promised.
            unsafe { (self.0.read_register)(register, bytes) };
            true
        })
    }

    /// Empty unless all of it can be read.
    pub fn memory(&mut self, address: u64, length: usize) -> &[u8] {
        // SAFETY: as for a register. QEMU grows the array, and checks the guest's address.
        self.1.filled(|bytes| length > 0 && unsafe { (self.0.read_memory)(address, bytes, length) })
    }

    /// The same by physical address, which reaches what the CPU's mode hides.
    pub fn physical_memory(&mut self, address: u64, length: usize) -> &[u8] {
        let Some(qemu) = PhysicalApi::get().filter(|_| length > 0) else { return &[] };
        // SAFETY: as for a virtual address.
        self.1.filled(|bytes| unsafe { (qemu.read)(address, bytes, length) } == 0)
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
