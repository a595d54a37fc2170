//! Subscribes to QEMU's events, whose callbacks have two forms.

use std::ffi::c_int;
use std::sync::Once;

use crate::qemu::{Cpu, EventApi, EventApiWithUserData, Handle, PluginId};
use crate::wire::Report;
use crate::{socket, version};

pub trait Events {
    /// `block` is being translated until this returns.
    fn translate(block: Handle);
    fn init_cpu(_: Cpu) {}
    fn exit() {}
}

/// `version` is that of QEMU's plugin interface. `None` if it lacks a function.
pub fn subscribe<E: Events>(id: PluginId, version: c_int) -> Option<()> {
    extern "C" fn translate_with_id<E: Events>(_: PluginId, block: Handle) {
        translate::<E>(block, 0);
    }
    extern "C" fn init_cpu_with_id<E: Events>(_: PluginId, cpu: Cpu) {
        E::init_cpu(cpu);
    }
    extern "C" fn exit_with_id<E: Events>(_: PluginId, _: usize) {
        E::exit();
    }
    // SAFETY: these are meant to be called while a plugin is installed, and the version says which
    // signatures they have.
    unsafe {
        if version >= version::WITH_USER_DATA {
            let qemu = EventApiWithUserData::get()?;
            (qemu.on_translation)(id, translate::<E>, 0);
            (qemu.on_cpu_init)(id, init_cpu::<E>, 0);
            (qemu.on_exit)(id, exit::<E>, 0);
        } else {
            let qemu = EventApi::get()?;
            (qemu.on_translation)(id, translate_with_id::<E>);
            (qemu.on_cpu_init)(id, init_cpu_with_id::<E>);
            (qemu.on_exit)(id, exit_with_id::<E>, 0);
        }
    }
    Some(())
}

extern "C" fn translate<E: Events>(block: Handle, _: usize) {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| _ = socket::with_channel(|channel| channel.send(&Report::Started {})));
    E::translate(block);
}

extern "C" fn init_cpu<E: Events>(cpu: Cpu, _: usize) {
    E::init_cpu(cpu);
}

extern "C" fn exit<E: Events>(_: usize) {
    E::exit();
}
