//! The records that change what runs where: maps, forks, names and generated code.

use std::ops::Range;

use kernray_model::{BuildId, RuntimeAddress};

use super::abi::{kind, misc};
use super::record::Record;
use super::simpleperf;

#[derive(Clone)]
pub enum Change {
    Map(Map),
    Comm { pid: i32, tid: i32, name: String, is_exec: bool },
    Fork { pid: i32, tid: i32, parent_pid: i32, parent_tid: i32, inherits_maps: bool },
    Exit { pid: i32, tid: i32 },
    KernelSymbol { range: Range<RuntimeAddress>, name: String, is_bpf: bool, is_removal: bool },
}

#[derive(Clone)]
pub struct Map {
    pub cpumode: u16,
    pub pid: i32,
    pub range: Range<RuntimeAddress>,
    pub offset: u64,
    pub path: String,
    pub inode: Option<u64>,
    pub build_id: Option<BuildId>,
}

impl Change {
    pub fn parse(Record { header, mut body, .. }: Record) -> Option<Self> {
        let range =
            |start: u64, len: u64| RuntimeAddress(start)..RuntimeAddress(start.saturating_add(len));
        Some(match header.kind {
            kind::MMAP | kind::MMAP2 if header.misc & misc::MMAP_DATA == 0 => {
                let (pid, _tid) = (body.i32()?, body.i32()?);
                let (range, mut offset) = (range(body.u64()?, body.u64()?), body.u64()?);
                let (mut inode, mut build_id) = (None, None);
                if header.kind == kind::MMAP2 {
                    let identity = body.take(24)?;
                    if header.misc & misc::MMAP_BUILD_ID != 0 {
                        build_id = BuildId::new(&identity[4..][..usize::from(identity[0]).min(20)]);
                    } else {
                        inode =
                            body.endian().cursor(&identity[8..]).u64().filter(|&inode| inode != 0);
                    }
                    let (protection, _flags) = (body.u32()?, body.u32()?);
                    if protection & simpleperf::JIT_SYMFILE != 0 {
                        offset = range.start.0;
                    }
                }
                let (cpumode, path) = (header.cpumode(), body.c_string());
                Self::Map(Map { cpumode, pid, range, offset, path, inode, build_id })
            }
            kind::COMM => {
                let is_exec = header.misc & misc::COMM_EXEC != 0;
                Self::Comm { pid: body.i32()?, tid: body.i32()?, name: body.c_string(), is_exec }
            }
            kind::FORK | kind::EXIT => {
                let (pid, parent_pid, tid, parent_tid) =
                    (body.i32()?, body.i32()?, body.i32()?, body.i32()?);
                if header.kind == kind::EXIT {
                    return Some(Self::Exit { pid, tid });
                }
                let inherits_maps = header.misc & misc::FORK_EXEC == 0;
                Self::Fork { pid, tid, parent_pid, parent_tid, inherits_maps }
            }
            kind::KSYMBOL => {
                let range = range(body.u64()?, body.u32()?.into());
                let (is_bpf, is_removal) = (body.u16()? == 1, body.u16()? & 1 == 1);
                Self::KernelSymbol { range, name: body.c_string(), is_bpf, is_removal }
            }
            _ => return None,
        })
    }
}
