//! The frame records that compilers chain together, for code of which nothing else is known.

use kernray_model::unwind::RegisterRoles;
use kernray_model::{Arch, Family};

use super::rule::{Base, Rule, Value};

/// Places in words from where the frame pointer points.
struct Record {
    caller_frame: i64,
    return_address: i64,
    end: i64,
}

const USUAL: Record = Record { caller_frame: 0, return_address: 1, end: 2 };
const RISCV: Record = Record { caller_frame: -2, return_address: -1, end: 0 };
const ARM_APCS: Record = Record { caller_frame: -3, return_address: -1, end: 1 };
const ARM_GCC: Record = Record { caller_frame: -1, return_address: 0, end: 1 };

/// The rules to try in turn.
pub fn guesses(arch: Arch, roles: RegisterRoles) -> impl Iterator<Item = Rule> {
    let records: &[Record] = match (arch.family, arch.bits) {
        (Family::RiscV, _) => &[RISCV],
        (Family::Arm, 32) => &[USUAL, ARM_APCS, ARM_GCC],
        _ => &[USUAL],
    };
    let (base, word) = (Base::Register(roles.frame), i64::from(arch.bits / 8));
    records.iter().map(move |record| {
        Rule::call(
            Value::Sum(base, record.end * word),
            Value::At(base, record.return_address * word),
            vec![(roles.frame, Value::At(base, record.caller_frame * word))],
        )
    })
}
