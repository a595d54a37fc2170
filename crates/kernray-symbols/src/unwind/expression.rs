//! DWARF expressions in call-frame information: PLTs, realigned stacks and signal frames.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, RunTimeEndian, Value};
use kernray_model::unwind::{Registers, StackEnd};

use super::rule::Words;

const MOST_STEPS: u32 = 256;

pub fn evaluate(
    code: &[u8],
    registers: &Registers,
    cfa: Option<u64>,
    words: &mut Words,
) -> Result<u64, StackEnd> {
    const INVALID: StackEnd = StackEnd::NoUnwindInfo;
    let endian = if words.is_big_endian { RunTimeEndian::Big } else { RunTimeEndian::Little };
    let encoding = Encoding { address_size: words.size, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(code, endian)).evaluation(encoding);
    evaluation.set_max_iterations(MOST_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.or(Err(INVALID))? {
            EvaluationResult::Complete => {
                return evaluation.value_result().ok_or(INVALID)?.to_u64(!0).or(Err(INVALID));
            }
            EvaluationResult::RequiresMemory { address, size, .. } => {
                evaluation.resume_with_memory(Value::Generic(words.number(address, size)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = match u8::try_from(register.0).or(Err(INVALID))? {
                    number if registers.arch.cpu().is_some_and(|cpu| cpu.pc == number) => {
                        registers.pc.0
                    }
                    number => registers.get(number).ok_or(INVALID)?,
                };
                evaluation.resume_with_register(Value::Generic(value))
            }
            _ => return Err(INVALID),
        };
    }
}
