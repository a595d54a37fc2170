//! Subscribes to QEMU's events, whose callbacks have two forms.

use std::ffi::c_int;

use crate::qemu::{Cpu, EventApi, EventApiWithUserData, Handle, PluginId};
use crate::{exit, init_cpu, translate, version};

/// `version` is that of QEMU's plugin interface. `None` if it lacks a function.
pub fn subscribe(id: PluginId, version: c_int) -> Option<()> {
    extern "C" fn translate_with_id(_: PluginId, block: Handle) {
        translate(block, 0);
    }
    extern "C" fn init_cpu_with_id(_: PluginId, cpu: Cpu) {
        init_cpu(cpu, 0);
    }
    extern "C" fn exit_with_id(_: PluginId, _: usize) {
        exit(0);
    }
    // SAFETY: these are meant to be called while a plugin is installed, and the version says which
    // signatures they have.
    unsafe {
        if version >= version::WITH_USER_DATA {
            let qemu = EventApiWithUserData::get()?;
            (qemu.on_translation)(id, translate, 0);
            (qemu.on_cpu_init)(id, init_cpu, 0);
            (qemu.on_exit)(id, exit, 0);
        } else {
            let qemu = EventApi::get()?;
            (qemu.on_translation)(id, translate_with_id);
            (qemu.on_cpu_init)(id, init_cpu_with_id);
            (qemu.on_exit)(id, exit_with_id, 0);
        }
    }
    Some(())
}
