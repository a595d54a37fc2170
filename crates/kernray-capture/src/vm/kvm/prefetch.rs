//! Reads in one system call what a vCPU's last two samples both read: the upper page-table entries
//! always, and often the stack too.

use super::process;
use super::ram::Ram;

const MOST_PIECES: usize = 64;

/// A physical address and a length, within one page.
type Piece = (u64, usize);

#[derive(Default)]
pub struct Prefetch {
    /// What the sample before the latest read, and the latest.
    earlier: Vec<Piece>,
    latest: Vec<Piece>,
    planned: Vec<Piece>,
    /// The same at their addresses in the VMM.
    in_vmm: Vec<(u64, usize)>,
    /// Theirs, one after another.
    bytes: Vec<u8>,
}

impl Prefetch {
    /// Begins a sample, before its vCPU is held.
    pub fn plan(&mut self, ram: &Ram) {
        self.plan_by(|guest| ram.populated_at(guest));
    }

    fn plan_by(&mut self, locate: impl Fn(u64) -> Option<u64>) {
        let lasting = self.latest.iter().filter(|piece| self.earlier.contains(piece));
        let placed =
            lasting.filter_map(|&(guest, len)| Some(((guest, len), (locate(guest)?, len))));
        (self.planned, self.in_vmm) = placed.unzip();
        self.earlier = std::mem::take(&mut self.latest);
        self.bytes.resize(self.planned.iter().map(|&(_, len)| len).sum(), 0);
    }

    /// While the vCPU is held, and before any [`Self::read`].
    pub fn fetch(&mut self, pid: i32) {
        if process::gather(pid, &self.in_vmm, &mut self.bytes).is_err() {
            self.planned.clear();
        }
    }

    /// `None` if it was not fetched. It is then remembered for later samples all the same.
    pub fn read(&mut self, guest: u64, buffer: &mut [u8]) -> Option<()> {
        let piece = (guest, buffer.len());
        if self.latest.len() < MOST_PIECES && !self.latest.contains(&piece) {
            self.latest.push(piece);
        }
        let index = self.planned.iter().position(|&it| it == piece)?;
        let start: usize = self.planned[..index].iter().map(|&(_, len)| len).sum();
        buffer.copy_from_slice(&self.bytes[start..start + piece.1]);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_two_samples_read_is_fetched_afresh_for_the_next() {
        let (mut prefetch, mut ram, mut random) =
            (Prefetch::default(), [0; 256], fastrand::Rng::with_seed(1));
        let mut history = vec![Vec::new(); 2];
        for _ in 0..100 {
            random.fill(&mut ram);
            let base = ram.as_ptr().expose_provenance() as u64;
            prefetch.plan_by(|guest| Some(base + guest));
            prefetch.fetch(std::process::id() as i32);
            let pieces = [(0, 8), (40, 64), (8, 8), (200, 3)].into_iter();
            let pieces: Vec<_> = pieces.filter(|_| random.u8(..4) > 0).collect();
            for &(guest, len) in &pieces {
                let mut bytes = vec![0; len];
                let read = prefetch.read(guest as u64, &mut bytes).map(|()| &bytes[..]);
                let is_lasting = history.iter().rev().take(2).all(|it| it.contains(&(guest, len)));
                assert_eq!(read, is_lasting.then(|| &ram[guest..guest + len]));
            }
            history.push(pieces);
        }
    }
}
