//! Has KVM store a vCPU's registers in its run page, and undoes that.

use std::io;
use std::ops::Range;

use crate::linux::procfs;
use crate::vm::kvm::process;
use crate::vm::kvm::run_page::{BOTH, Class, DIRTY_REGS, GENERAL, RunPage, SYSTEM, VALID_REGS};

/// Dropping it restores the page.
pub struct SyncRegs {
    pid: i32,
    mapping: Range<u64>,
    /// The page before our first request, and before our latest.
    original: RunPage,
    before: RunPage,
}

impl SyncRegs {
    /// Fails with `ResourceBusy` if KVM would store registers over values of the VMM's own.
    pub fn new(pid: i32, mapping: Range<u64>) -> io::Result<Self> {
        let mut original = RunPage::ZERO;
        process::read(pid, mapping.start, &mut original.0)?;
        if [GENERAL, SYSTEM].iter().any(|class| original.has_staged(class)) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        Ok(Self { pid, mapping, before: original.clone(), original })
    }

    pub fn read(&self) -> io::Result<RunPage> {
        let mut page = RunPage::ZERO;
        process::read(self.pid, self.mapping.start, &mut page.0).map(|()| page)
    }

    /// A VMM that asks for registers itself may overwrite the request at any time.
    pub fn request(&mut self) -> io::Result<()> {
        let page = self.read()?;
        let valid = page.0[VALID_REGS];
        if valid & BOTH != BOTH {
            self.write(VALID_REGS, &[valid | BOTH])?;
            self.before = page;
        }
        Ok(())
    }

    /// The VMM's own request.
    fn theirs(&self) -> u8 {
        self.before.0[VALID_REGS]
    }

    /// The classes that were stored at the latest exit, which may have come before our request.
    pub fn current(&self, page: &RunPage, has_just_exited: bool) -> u8 {
        let is_current = |Class { bit, bytes }: &Class| {
            let has_changed = page.0[bytes.clone()] != self.before.0[bytes.clone()];
            page.0[VALID_REGS] & bit != 0
                && (self.theirs() & bit != 0 || has_just_exited || has_changed)
        };
        [GENERAL, SYSTEM].into_iter().filter(is_current).map(|class| class.bit).sum()
    }

    /// The address of a page that has been unmapped may by now be anything's.
    fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        process::vcpu_behind(&procfs::mapped_file(self.pid, &self.mapping))
            .ok_or(io::ErrorKind::NotFound)?;
        process::write(self.pid, self.mapping.start + offset as u64, bytes)
    }

    fn restore(&self) -> io::Result<()> {
        let (page, theirs) = (self.read()?, self.theirs());
        let mut valid = page.0[VALID_REGS];
        if valid != theirs && valid == theirs | BOTH {
            self.write(VALID_REGS, &[theirs])?;
            valid = theirs;
        }
        for Class { bit, bytes } in [GENERAL, SYSTEM] {
            // What the VMM has used, it may be filling in right now.
            let original = &self.original.0[bytes.clone()];
            let is_used = (valid | page.0[DIRTY_REGS]) & bit != 0;
            if !is_used && original.iter().all(|&byte| byte == 0) {
                self.write(bytes.start, original)?;
            }
        }
        Ok(())
    }
}

impl Drop for SyncRegs {
    fn drop(&mut self) {
        self.restore().ok();
    }
}
