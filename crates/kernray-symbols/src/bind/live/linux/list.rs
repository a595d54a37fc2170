//! The kernel's doubly linked lists, and where one begins if no symbol says so.

use kernray_model::{Family, LinkAddress, RuntimeAddress};

use super::block::{Block, read_pointer};
use crate::CodeImage;
use crate::live::GuestMemory;
use crate::os::PAGE;

const MOST_NODES: usize = 8192;
const MOST_PAGES: usize = 32;
const LONGEST_FUNCTION: u64 = 2048;
/// The kernel's variables lie no further from its code.
const DATA_REACH: u64 = 128 << 20;

/// Where in a `struct list_head` the link to the newest entry is.
#[derive(Clone, Copy)]
pub enum Newest {
    First = 0,
    Last = 8,
}

pub struct List {
    head: Option<u64>,
    /// Where the head may lie, while it is not known.
    pages: Vec<u64>,
    newest: Newest,
}

impl List {
    /// `walker` is a function that goes through the list, and so must work out its address.
    pub fn new(
        head: Option<RuntimeAddress>,
        walker: &str,
        newest: Newest,
        kernel: &CodeImage,
    ) -> Self {
        let pages = head.is_none().then(|| pages_used_by(walker, kernel)).flatten();
        Self { head: head.map(|it| it.0), pages: pages.unwrap_or_default(), newest }
    }

    /// It changes when an entry is added.
    pub fn newest(&self, memory: &mut dyn GuestMemory) -> Option<u64> {
        read_pointer(memory, self.head?.wrapping_add(self.newest as u64))
    }

    /// The first answer of `visit`, which gets each node's address, the newest first.
    pub fn find_map<T>(
        &self,
        memory: &mut dyn GuestMemory,
        mut visit: impl FnMut(&mut dyn GuestMemory, u64) -> Option<T>,
    ) -> Option<T> {
        let (head, mut node) = (self.head?, self.head?);
        for _ in 0..MOST_NODES {
            node = self.after(memory, node).filter(|&next| next != head)?;
            if let Some(found) = visit(memory, node) {
                return Some(found);
            }
        }
        None
    }

    /// Only a node that links back is believed, so no walk goes round in a circle.
    fn after(&self, memory: &mut dyn GuestMemory, node: u64) -> Option<u64> {
        let link = self.newest as u64;
        let next = read_pointer(memory, node.wrapping_add(link)).filter(|&it| is_pointer(it))?;
        (read_pointer(memory, next.wrapping_add(8 - link))? == node).then_some(next)
    }

    /// Looks for a head that leads to a node of the right kind. An empty list cannot be found.
    pub fn find_head(
        &mut self,
        memory: &mut dyn GuestMemory,
        is_entry: impl Fn(&mut dyn GuestMemory, u64) -> bool,
    ) {
        for &page in self.pages.iter().filter(|_| self.head.is_none()) {
            let mut block = Block::of_array(page, 1, PAGE);
            block.fill(memory, None, &Block::default()).ok();
            let words = block.bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            let links = words.zip((0..).step_by(8)).filter(|&(link, _)| is_pointer(link));
            let mut heads =
                links.map(|(_, offset)| (page | offset).wrapping_sub(self.newest as u64));
            let is_head = |&head: &u64| {
                self.after(memory, head).is_some_and(|node| node != head && is_entry(memory, node))
            };
            if let Some(head) = heads.find(is_head) {
                self.head = Some(head);
                return;
            }
        }
    }
}

/// Also false for the poison that a node holds once it is taken off its list.
pub fn is_pointer(value: u64) -> bool {
    value >> 56 == 0xff && value.is_multiple_of(8)
}

/// The pages of data that a function's instructions seem to address, with those that a further
/// offset could reach.
fn pages_used_by(function: &str, kernel: &CodeImage) -> Option<Vec<u64>> {
    let (start, text_end) = (kernel.address_of(function)?, kernel.address_of("_etext")?.0);
    let LinkAddress(end) = kernel.table().find(start)?.range().end;
    let (code, family) =
        (kernel.bytes(start, LONGEST_FUNCTION.min(end - start.0))?, kernel.arch()?.family);
    let mut pages = Vec::new();
    for (bytes, offset) in code.windows(4).zip(0..) {
        let at = start.0.wrapping_add(offset);
        let word = u32::from_le_bytes(bytes.try_into().ok()?);
        let signed = i64::from(word.cast_signed());
        let targets = match family {
            // Absolute, or relative to the next instruction.
            Family::X86 => vec![signed as u64, at.wrapping_add_signed(signed + 4)],
            // adrp
            Family::Arm if at % 4 == 0 && word & 0x9f00_0000 == 0x9000_0000 => {
                let distance =
                    i64::from((word << 8).cast_signed() >> 13) << 2 | i64::from(word >> 29 & 3);
                let page = at.wrapping_add_signed(distance << 12);
                vec![page, page.wrapping_add(PAGE)]
            }
            // auipc
            Family::RiscV if at % 2 == 0 && word & 0x7f == 0x17 => {
                let near = at.wrapping_add_signed(signed & !0xfff);
                vec![
                    near.wrapping_sub(PAGE / 2),
                    near.wrapping_add(PAGE / 2),
                    near.wrapping_add(PAGE),
                ]
            }
            _ => continue,
        };
        let data = targets.into_iter().filter(|it| it.wrapping_sub(text_end) < DATA_REACH);
        pages.extend(data.map(|address| address - address % PAGE));
    }
    pages.sort_unstable();
    pages.dedup();
    pages.truncate(MOST_PAGES);
    Some(pages)
}
