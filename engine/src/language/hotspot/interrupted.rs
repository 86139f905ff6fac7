//! Leaves a frame that was stopped between any two instructions, where it may be half built.
//!
//! The code says where the caller should be. That is believed only if the caller is at a call site,
//! and its own frame leads to another.

use tracelua_probes::abi;

use super::blob::Blob;
use super::compiled::Compiled;
use super::interpreter::{Stage, stage_at};
use super::walker::{JavaWalker, Left, R13, RAX, RBP, RBX, RSP, STUB_REACH, placed};
use crate::language::Stopped;
use crate::unwind::{Registers, Rule};

/// A wrapper of a native method may check much before its prologue.
const LONGEST_PROLOGUE: u64 = 256;
const LONGEST_EPILOGUE: u64 = 32;
const LARGEST_STUB_FRAME: u64 = 8192;
/// The DWARF numbers of the registers, in the order of their encodings.
const ENCODED: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

impl JavaWalker<'_> {
    pub fn leave_interrupted(&mut self, frame: &Stopped) -> Option<Left> {
        let pc = frame.registers.ip;
        let place = self.known((pc, abi::JAVA_INTERRUPTED));
        if let Some(left) = place.and_then(|place| self.follow(place, frame)) {
            return Some(left);
        }
        let blob = Blob::around(self.vm, &mut self.memory, pc)?;
        if blob.is_interpreter() {
            self.leave_interpreter(&blob, frame)
        } else if blob.is_compiled() {
            self.leave_compiled(&blob, frame)
        } else if blob.is_adapter() {
            Some((self.stub(&blob.name)?, self.leave_adapter(frame)?))
        } else {
            self.leave_stub(&blob, frame)
        }
    }

    fn leave_compiled(&mut self, blob: &Blob, frame: &Stopped) -> Option<Left> {
        let (vm, pc, sampled) = (self.vm, frame.registers.ip, frame.instructions?);
        // The method may have been replaced since the hit. Calls in it are patched all the time.
        let (_, present) = blob.code_in(&mut self.memory, pc..pc + sampled.len() as u64)?;
        let changed = present
            .iter()
            .zip(sampled)
            .filter(|(now, then)| now != then);
        (changed.count() <= present.len() / 2).then_some(())?;

        let compiled = Compiled::read(vm, &mut self.memory, blob)?;
        let (_, ahead) = blob.code_in(&mut self.memory, pc..pc + LONGEST_EPILOGUE)?;
        let entry = compiled
            .entries
            .into_iter()
            .filter(|&it| it != 0 && it <= pc)
            .max();
        let is_frameless = entry.is_none() || blob.frame_bytes == 0;
        let in_prologue = entry.and_then(|entry| self.in_prologue(blob, entry, pc));
        let early = is_frameless.then(Rule::frameless).or(in_prologue);
        let late = Rule::ahead(&ahead, pc, pc)[1];
        let whole = Rule::with_frame(blob.frame_bytes);
        // Jumps to other methods, and to the runtime, come last, or after the frame is gone.
        let rules = match early.or(late) {
            Some(rule) => vec![rule],
            None if pc >= compiled.stubs => vec![Rule::frameless(), whole],
            None => vec![whole, Rule::frameless()],
        };
        let (rule, caller) = self.first_sound(rules, frame)?;
        let described = compiled.next_described(vm, &mut self.memory, pc + 1);
        let scope = described
            .filter(|_| rule == whole && late.is_none())
            .map(|it| it.1);
        // The method itself has called this stub, on its way to one that is interpreted.
        let (kind, location) = match pc >= compiled.stubs && rule != whole {
            true => (abi::JAVA_STUB, self.stub("static call stub")?),
            false => (abi::JAVA_COMPILED, self.inlined(&compiled, scope, false)?),
        };
        let place = placed(kind, location, &blob.guards);
        self.learn((pc, abi::JAVA_INTERRUPTED), place, rule);
        Some((location, caller))
    }

    fn leave_stub(&mut self, blob: &Blob, frame: &Stopped) -> Option<Left> {
        let pc = frame.registers.ip;
        let near = pc.saturating_sub(STUB_REACH)..pc + STUB_REACH;
        let (start, code) = blob.code_in(&mut self.memory, near)?;
        let [by_frame, by_return] = Rule::ahead(&code, start, pc);
        // Before Java 25, its caller has pushed two arguments.
        let is_past_arguments = blob.name.contains("slow_subtype_check");
        let past_arguments = by_return.filter(|_| is_past_arguments).map(|it| Rule {
            offset: it.offset + 16,
            return_depth: it.return_depth + 16,
            ..it
        });
        let by_size = (blob.frame_bytes != 0).then(|| {
            let in_prologue = self.in_prologue(blob, blob.code.start, pc);
            in_prologue.unwrap_or(Rule::with_frame(blob.frame_bytes))
        });
        let rules = [
            by_frame,
            by_return,
            past_arguments,
            by_size,
            Some(Rule::frameless()),
        ];
        let location = self.stub(&blob.name)?;
        let is_called_by_jvm = blob.name.contains("flush_icache");
        let found = match by_return.filter(|_| is_called_by_jvm) {
            Some(rule) => Some((
                rule,
                rule.caller(frame.registers, &mut { frame.stack }).ok()?,
            )),
            None => self.first_sound(rules.into_iter().flatten(), frame),
        };
        if let Some((rule, caller)) = found {
            let place = placed(abi::JAVA_STUB, location, &blob.guards);
            self.learn((pc, abi::JAVA_INTERRUPTED), place, rule);
            return Some((location, caller));
        }
        // The frame pointer may be that of an outer frame, and then a nearer one shows on the stack.
        let (sp, fp) = (frame.registers.get(RSP)?, frame.registers.get(RBP)?);
        (fp.checked_sub(sp)? < LARGEST_STUB_FRAME).then_some(())?;
        let has_nearer = (sp..=fp).step_by(8).any(|slot| {
            let caller = (frame.stack)(slot).map(|it| returned(frame, it, slot + 8));
            caller.is_some_and(|it| self.is_sound(it, frame))
        });
        let by_record = self.first_sound((!has_nearer).then_some(Rule::BY_RECORD), frame);
        Some((location, by_record?.1))
    }

    fn leave_interpreter(&mut self, blob: &Blob, frame: &Stopped) -> Option<Left> {
        let (registers, stack) = (&frame.registers, frame.stack);
        let (pc, sp, fp) = (registers.ip, registers.get(RSP)?, registers.get(RBP)?);
        let (_, ahead) = blob.code_in(&mut self.memory, pc..pc + LONGEST_EPILOGUE)?;
        let stage = stage_at(self.vm, &mut self.memory, pc)?;
        if stage != Stage::Framed
            && let Some(caller) =
                run_to_return(&ahead, frame).filter(|&it| self.is_sound(it, frame))
        {
            return Some((self.stub(&blob.name)?, caller));
        }
        let caller = match stage {
            Stage::Left => return None,
            Stage::Entering(None) => returned(frame, registers.get(RAX)?, registers.get(R13)?),
            Stage::Entering(Some(depth)) => {
                returned(frame, stack(sp.checked_add(depth)?)?, registers.get(R13)?)
            }
            Stage::Framed if fp.checked_sub(sp)? < abi::JAVA_FIXED_FRAME => {
                let saved = (fp > sp).then(|| stack(fp - abi::JAVA_CALLER_SP_DEPTH));
                let mut caller = Rule::BY_RECORD.caller(*registers, &mut { stack }).ok()?;
                caller.set(RSP, saved.unwrap_or(registers.get(R13)));
                caller
            }
            Stage::Framed => {
                let place = placed(abi::JAVA_INTERPRETED, 0, &[]);
                let place = self.learn((pc, abi::JAVA_INTERRUPTED), place, Rule::BY_RECORD)?;
                return self.follow(place, frame);
            }
        };
        let method = self.method(registers.get(RBX)?).map(|it| it.location);
        let location = method.or_else(|| self.stub(&blob.name))?;
        self.is_sound(caller, frame).then_some((location, caller))
    }

    /// An adapter moves the return address through rax, and the caller's stack pointer into r13.
    fn leave_adapter(&mut self, frame: &Stopped) -> Option<Registers> {
        let sp = frame.registers.get(RSP)?;
        let addresses = [(frame.stack)(sp), frame.registers.get(RAX)];
        let pointers = [sp.checked_add(8), Some(sp), frame.registers.get(R13)];
        let mut sound = addresses.into_iter().flatten().filter_map(|address| {
            let pointers = pointers.into_iter().flatten().filter(|&it| it >= sp);
            let mut callers = pointers.map(|sp| returned(frame, address, sp));
            callers.find(|&it| self.is_sound(it, frame))
        });
        let first = sound.next()?;
        sound.all(|it| it.ip == first.ip).then_some(first)
    }

    fn in_prologue(&mut self, blob: &Blob, entry: u64, pc: u64) -> Option<Rule> {
        (pc - entry < LONGEST_PROLOGUE).then_some(())?;
        let (_, code) = blob.code_in(&mut self.memory, entry..pc)?;
        Rule::within_prologue(&code, blob.frame_bytes)
    }

    fn first_sound(
        &mut self,
        rules: impl IntoIterator<Item = Rule>,
        frame: &Stopped,
    ) -> Option<(Rule, Registers)> {
        rules.into_iter().find_map(|rule| {
            let caller = rule.caller(frame.registers, &mut { frame.stack }).ok()?;
            self.is_sound(caller, frame).then_some((rule, caller))
        })
    }

    fn is_sound(&mut self, registers: Registers, callee: &Stopped) -> bool {
        let caller = Stopped {
            registers,
            instructions: None,
            stack: callee.stack,
        };
        self.leave_caller(&caller).is_some_and(|(_, outer)| {
            registers.ip == self.vm.call_stub_return || self.call_site(outer.ip).is_some()
        })
    }
}

/// The caller, for a frame that has left the frame pointer alone.
fn returned(frame: &Stopped, address: u64, sp: u64) -> Registers {
    let mut caller = Registers::at(address);
    caller.set(RSP, Some(sp));
    caller.set(RBP, frame.registers.get(RBP));
    caller
}

/// Follows the few moves by which the interpreter drops a method's arguments and returns.
fn run_to_return(mut code: &[u8], frame: &Stopped) -> Option<Registers> {
    let (mut registers, mut pushed) = (frame.registers, None);
    loop {
        let prefix = code.first().filter(|&it| it & 0xf0 == 0x40).copied();
        let named = |byte: u8| ENCODED[usize::from(byte & 7 | (prefix.unwrap_or(0) & 1) << 3)];
        let sp = registers.get(RSP)?;
        code = match code[usize::from(prefix.is_some())..] {
            [pop @ 0x58..=0x5f, ref rest @ ..] => {
                registers.set(named(pop), (frame.stack)(sp));
                registers.set(RSP, sp.checked_add(8));
                rest
            }
            [push @ 0x50..=0x57, ref rest @ ..] => {
                pushed = Some(returned(frame, registers.get(named(push))?, sp));
                rest
            }
            [0x8b, to_rsp @ 0xe0..=0xe7, ref rest @ ..] if prefix? & 0xc == 8 => {
                registers.set(RSP, registers.get(named(to_rsp)));
                rest
            }
            [0xff, jump @ 0xe0..=0xe7, ..] => {
                return Some(returned(frame, registers.get(named(jump))?, sp));
            }
            [0xc3, ..] => {
                return pushed
                    .or_else(|| Some(returned(frame, (frame.stack)(sp)?, sp.checked_add(8)?)));
            }
            _ => return None,
        };
    }
}
