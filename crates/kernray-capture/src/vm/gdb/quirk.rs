//! Stubs whose behaviour the user must be told of.

use kernray_formats::stream::wire::NoteKind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quirk {
    /// It ends its VM when the debugger leaves, and an interrupt stops only the first CPU.
    Firecracker,
    /// Xen's. It ignores interrupts, and reports a stop when its domain is paused from outside.
    Gdbsx,
}

impl Quirk {
    pub fn note(self) -> (NoteKind, &'static str) {
        match self {
            Self::Firecracker => (
                NoteKind::Warning,
                "Firecracker shuts its VM down when a debugger disconnects, so the guest will end \
                 when sampling does, and only its first CPU can be sampled; for a guest that must \
                 run on, leave out gdb_socket_path and use `kernray kvm record` on the host",
            ),
            Self::Gdbsx => (
                NoteKind::Info,
                "Xen's gdbsx cannot interrupt its domain, so a sample is taken at each `xl pause`; \
                 run `while xl pause DOMAIN; do sleep 0.1; done` meanwhile, with -F 10",
            ),
        }
    }
}
