//! Host: walks the copy of a crashed stack.
//!
//! The copy and the registers are the domain's, so any value may be a lie. Nothing
//! here reads live memory, and every loop has a fixed bound.

use gimli::{
    CfaRule, EvaluationResult, FrameDescriptionEntry, Piece, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindTableRow, Value,
};

use super::Capture;
use super::code::Code;
use super::tables::{Bytes, Tables};
use crate::arch::{self, DWARF_FP, DWARF_IP, DWARF_LINK, DWARF_SP, DwarfRegisters};

const MAX_FRAMES: usize = 256;
const MAX_OPERATIONS: u32 = 64;

/// A frame's registers, where they are known.
#[derive(Clone, Copy)]
struct State {
    registers: [Option<u64>; size_of::<DwarfRegisters>() / size_of::<usize>()],
    /// Whether a signal stopped the frame. If not, `DWARF_IP` is just past a call.
    interrupted: bool,
}

impl State {
    fn get(&self, register: Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }

    /// An address within the instruction that is in progress.
    fn address(&self) -> Option<usize> {
        self.registers[DWARF_IP]?.checked_sub((!self.interrupted).into()).map(|ip| ip as usize)
    }
}

/// Yields an address in each frame, innermost first.
pub struct Walk<'a, 'b> {
    code: &'a mut Code<'b>,
    context: Box<UnwindContext<usize>>,
    state: Option<State>,
    frames: usize,
    /// Whether the walk has reached a frame marked as the outermost.
    pub complete: bool,
}

impl Iterator for Walk<'_, '_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let mut state = self.state.take().filter(|_| self.frames < MAX_FRAMES)?;
        if self.frames > 0 {
            // Stacks grow down, but a handler may have a stack of its own.
            state = self.caller(&state).filter(|caller| {
                let (above, below) = (caller.registers[DWARF_SP], state.registers[DWARF_SP]);
                // A function that calls none may have nothing on the stack.
                caller.interrupted || above > below || above == below && state.interrupted
            })?;
        }
        self.frames += 1;
        self.state = Some(state);
        state.address()
    }
}

impl<'a, 'b> Walk<'a, 'b> {
    pub fn new(code: &'a mut Code<'b>) -> Walk<'a, 'b> {
        let registers = code.capture.registers.map(|value| Some(value as u64));
        let state = Some(State { registers, interrupted: true });
        Walk { code, context: Box::default(), state, frames: 0, complete: false }
    }

    fn caller(&mut self, state: &State) -> Option<State> {
        let (capture, address) = (self.code.capture, state.address()?);
        let Some(module) = self.code.module(address) else {
            // Code in a file that has changed had rules, and a guess would be wrong.
            let has_file = capture.object_at(address).is_some_and(|o| !super::is_vdso(o));
            return if has_file { None } else { self.guess(state) };
        };
        let Some(entry) = module.tables.entry(module.offset(address)) else {
            return self.guess(state);
        };
        let (frames, bases) = module.tables.eh_frame();
        let row = entry
            .unwind_info_for_address(&frames, bases, &mut self.context, module.offset(address))
            .ok()?;
        let column = entry.cie().return_address_register();
        let unsaved = DWARF_LINK.map_or(RegisterRule::Undefined, |_| RegisterRule::SameValue);
        let returns = row.register(column).unwrap_or(unsaved);
        self.complete = returns == RegisterRule::Undefined;
        let rules = Rules { capture, tables: &module.tables, entry: &entry, state };
        rules.apply(row, column, &returns)
    }

    /// Steps out of code that has no rules: the target of a wild call, which has pushed
    /// nothing yet, or generated code, which may keep a frame pointer.
    fn guess(&mut self, state: &State) -> Option<State> {
        let capture = self.code.capture;
        let at = |ip: u64, sp: Option<u64>, bp: Option<u64>| -> State {
            let mut caller = State { interrupted: false, ..*state };
            caller.registers[DWARF_IP] = Some(arch::unsigned(ip));
            (caller.registers[DWARF_SP], caller.registers[DWARF_FP]) = (sp, bp);
            caller
        };
        let returning =
            |slot: u64, bp: Option<u64>| Some(at(capture.word(slot)?, slot.checked_add(8), bp));
        let (sp, bp) = (state.registers[DWARF_SP], state.registers[DWARF_FP]);
        let just_called = sp.filter(|_| state.interrupted).and_then(|sp| match DWARF_LINK {
            Some(link) => Some(at(state.registers[link]?, Some(sp), bp)),
            None => returning(sp, bp),
        });
        let chained = bp.and_then(|bp| returning(bp.checked_add(8)?, capture.word(bp)));
        just_called.into_iter().chain(chained).find(|caller| self.has_rules(caller).is_some())
    }

    fn has_rules(&mut self, state: &State) -> Option<()> {
        let address = state.address()?;
        let module = self.code.module(address)?;
        module.tables.entry(module.offset(address)).map(drop)
    }
}

/// What one frame's unwind rules may refer to.
struct Rules<'a> {
    capture: &'a Capture,
    tables: &'a Tables,
    entry: &'a FrameDescriptionEntry<Bytes<'a>>,
    state: &'a State,
}

impl Rules<'_> {
    /// `returns` is the rule for the return address, which has that `column`.
    fn apply(
        &self,
        row: &UnwindTableRow<usize>,
        column: Register,
        returns: &RegisterRule<usize>,
    ) -> Option<State> {
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.state.get(*register)?.checked_add_signed(*offset)?
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        let mut caller = State { interrupted: self.entry.is_signal_trampoline(), ..*self.state };
        caller.registers[DWARF_SP] = Some(cfa);
        for (register, rule) in row.registers() {
            if let Some(slot) = caller.registers.get_mut(usize::from(register.0)) {
                *slot = self.recover(*register, rule, cfa);
            }
        }
        caller.registers[DWARF_IP] = Some(arch::unsigned(self.recover(column, returns, cfa)?));
        Some(caller)
    }

    fn recover(&self, register: Register, rule: &RegisterRule<usize>, cfa: u64) -> Option<u64> {
        match rule {
            RegisterRule::SameValue => self.state.get(register),
            RegisterRule::Register(other) => self.state.get(*other),
            RegisterRule::Offset(offset) => self.capture.word(cfa.checked_add_signed(*offset)?),
            RegisterRule::ValOffset(offset) => cfa.checked_add_signed(*offset),
            RegisterRule::Expression(at) => self.capture.word(self.evaluate(at, Some(cfa))?),
            RegisterRule::ValExpression(value) => self.evaluate(value, Some(cfa)),
            _ => None,
        }
    }

    /// Signal frames, PLT entries and realigned stacks are described by expressions.
    fn evaluate(&self, expression: &UnwindExpression<usize>, cfa: Option<u64>) -> Option<u64> {
        let program = expression.get(&self.tables.eh_frame().0).ok()?;
        let mut evaluation = program.evaluation(self.entry.cie().encoding());
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut need = evaluation.evaluate().ok()?;
        for _ in 0..MAX_OPERATIONS {
            need = match need {
                EvaluationResult::Complete => {
                    return match evaluation.as_result() {
                        [Piece { location: gimli::Location::Address { address }, .. }] => {
                            Some(*address)
                        }
                        _ => None,
                    };
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.capture.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.state.get(register)?))
                }
                _ => return None,
            }
            .ok()?;
        }
        None
    }
}
