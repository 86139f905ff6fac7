//! Finds where the caller of interrupted code is without tables, by reading the code that is about
//! to run: up to its return, or up to where it sets its frame up. A call ends a path, since it may
//! never return.

use rustc_hash::FxHashSet;

use super::arch::Arch;
use super::rule::{Base, Rule, Trust};
use crate::instructions::{Architecture, Effect, Flow, Instruction, KnownAddresses};

const MOST_INSTRUCTIONS: usize = 1024;
const MOST_AFTER_PROLOGUE: usize = 4096;
/// A function may set up a frame on each of several paths.
const MOST_PROLOGUES: usize = 4;
const LONGEST_RETURN: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Findings {
    /// Holds where the search began, by a path that returns.
    pub by_return: Option<Rule>,
    /// Another such path gives another rule.
    pub returns_differ: bool,
    /// Holds there if the function keeps a frame pointer, by a path that sets it or uses it.
    pub by_frame: Option<Rule>,
    /// Some path saves the frame pointer and then points it there.
    pub has_prologue: bool,
    /// Some path makes a call before any prologue.
    pub calls: bool,
}

/// Offsets are from the stack pointer where the search began.
#[derive(Clone, Copy, Default)]
struct Path {
    address: u64,
    sp: i64,
    fp: Kept,
    link: Kept,
}

/// What a path has done with a register.
#[derive(Clone, Copy, Default)]
struct Kept {
    saved_at: Option<i64>,
    /// It was saved before the search began.
    restored_from: Option<i64>,
}

impl Kept {
    fn save(&mut self, slot: Option<i64>) {
        self.saved_at = slot.or(self.saved_at);
    }

    fn restore(&mut self, slot: Option<i64>) {
        if slot.is_some() && slot != self.saved_at {
            self.restored_from = slot;
        }
    }
}

/// Follows every path from `address` within `code`, which begins at `code_start`.
pub(super) fn explore(arch: Arch, code: &[u8], code_start: u64, address: u64) -> Findings {
    search(arch, code, code_start, address, false)
}

/// The same as if every call returned, so what it finds needs to be checked against the stack.
pub(super) fn explore_past_calls(
    arch: Arch,
    code: &[u8],
    code_start: u64,
    address: u64,
) -> Findings {
    search(arch, code, code_start, address, true)
}

/// Whether a path leads from a prologue to `address` and leaves the frame pointer alone.
pub(super) fn has_prologue_before(arch: Arch, code: &[u8], code_start: u64, address: u64) -> bool {
    let conventions = arch.conventions();
    let fp = 1 << conventions.pt_regs[usize::from(conventions.fp)];
    let before = code.get(..address.wrapping_sub(code_start) as usize);
    let is_setup = |bytes: &[u8]| conventions.frame_setups.iter().any(|it| it == bytes);
    let windows = before.unwrap_or_default().windows(4).enumerate().rev();
    let setups = windows
        .filter(|(_, bytes)| is_setup(bytes))
        .take(MOST_PROLOGUES);
    let mut paths: Vec<_> = setups
        .map(|(at, _)| code_start.wrapping_add(at as u64 + 4))
        .collect();
    paths.reverse();
    let mut visited = FxHashSet::default();
    while let Some(at) = paths.pop() {
        if at == address {
            return true;
        }
        if visited.len() < MOST_AFTER_PROLOGUE
            && visited.insert(at)
            && let Some(instruction) = decode(arch, code, code_start, at)
            && instruction.writes & fp == 0
        {
            if let Effect::Jump(target) | Effect::Branch(target) = instruction.effect {
                paths.push(target);
            }
            paths.extend(instruction.falls_through().then_some(instruction.end()));
        }
    }
    false
}

/// The rule after `code`, which begins a function, unless `whole` has come to hold within it.
/// Jumps out of a prologue are rare, and are passed over.
pub(super) fn rule_within_prologue(arch: Arch, code: &[u8], whole: Rule) -> Option<Rule> {
    let (entry, mut path) = (Rule::at_entry(arch), Path::default());
    while let Some(instruction) = decode(arch, code, 0, path.address) {
        path.follow(instruction.effect);
        path.address = instruction.end();
        if entry.offset - path.sp >= whole.offset && path.fp.saved_at.is_some() {
            return None;
        }
    }
    Some(Rule {
        offset: entry.offset - path.sp,
        fp_depth: path.fp.saved_at.map_or(0, |slot| entry.offset - slot),
        ..entry
    })
}

/// Whether the code returns within a few instructions, with the frame pointer as it is.
pub(super) fn is_returning(arch: Arch, code: &[u8]) -> bool {
    let conventions = arch.conventions();
    let fp = 1 << conventions.pt_regs[usize::from(conventions.fp)];
    let next = |it: &Instruction| decode(arch, code, 0, it.end()).filter(|_| it.flow == Flow::Next);
    std::iter::successors(decode(arch, code, 0, 0), next)
        .take(LONGEST_RETURN)
        .take_while(|it| it.writes & fp == 0)
        .any(|it| it.flow == Flow::Return)
}

fn decode(arch: Arch, code: &[u8], code_start: u64, address: u64) -> Option<Instruction> {
    let rest = code.get(usize::try_from(address.checked_sub(code_start)?).ok()?..)?;
    let decode = Architecture::of(arch.conventions().machine).decode;
    decode(rest, address, &mut KnownAddresses::default())
}

fn search(arch: Arch, code: &[u8], code_start: u64, address: u64, passes_calls: bool) -> Findings {
    let mut findings = Findings::default();
    let mut visited = FxHashSet::default();
    let mut paths = vec![Path {
        address,
        ..Path::default()
    }];
    while let Some(mut path) = paths.pop() {
        if visited.len() == MOST_INSTRUCTIONS || !visited.insert(path.address) {
            continue;
        }
        let Some(instruction) = decode(arch, code, code_start, path.address) else {
            continue;
        };
        let effect = instruction.effect;
        path.address = instruction.end();
        match effect {
            Effect::Branch(address) => paths.push(Path { address, ..path }),
            Effect::Jump(address) => path.address = address,
            _ => {}
        }
        if path.follow(effect) {
            paths.push(path);
        } else {
            findings.note(arch, &path, effect);
            paths.extend((passes_calls && effect == Effect::Call).then_some(path));
        }
    }
    findings
}

impl Path {
    /// Whether the path goes on.
    fn follow(&mut self, effect: Effect) -> bool {
        let sp = self.sp;
        let here = |offset: Option<i64>| offset.map(|offset| sp + offset);
        match effect {
            Effect::None | Effect::Jump(_) | Effect::Branch(_) => {}
            Effect::MoveSp(change) => self.sp += change,
            Effect::Save(slots) => {
                self.fp.save(here(slots.fp));
                self.link.save(here(slots.link));
                self.sp += slots.sp_change;
            }
            Effect::Restore(slots) => {
                self.fp.restore(here(slots.fp));
                self.link.restore(here(slots.link));
                self.sp += slots.sp_change;
            }
            _ => return false,
        }
        true
    }

    fn rule_at_return(&self, arch: Arch) -> Option<Rule> {
        let entry_depth = arch.conventions().entry_depth;
        let offset = self.sp + entry_depth;
        let depth = |kept: Kept| kept.restored_from.map_or(0, |slot| offset - slot);
        let rule = Rule {
            return_depth: entry_depth + depth(self.link),
            fp_depth: depth(self.fp),
            ..Rule::at_entry(arch)
        };
        (self.sp >= 0).then_some(Rule { offset, ..rule })
    }
}

impl Findings {
    fn note(&mut self, arch: Arch, path: &Path, last: Effect) {
        match last {
            Effect::Return => {
                let rule = path.rule_at_return(arch);
                self.by_return = self.by_return.or(rule);
                self.returns_differ |= rule != self.by_return;
            }
            Effect::Call => self.calls = true,
            Effect::Leave => self.by_frame = self.by_frame.or(Some(Rule::chain(Trust::Inferred))),
            Effect::SetFrame(offset) => {
                let record = path.sp + offset;
                self.has_prologue |= path.fp.saved_at == Some(record);
                let rule = Rule::at_entry(arch);
                self.by_frame = Some(match arch {
                    Arch::X86_64 => Rule {
                        offset: record + 16,
                        ..rule
                    },
                    Arch::Aarch64 => Rule {
                        base: Base::Link,
                        ..rule
                    },
                });
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CFA's offset from SP, and the depths of the return address and the frame pointer.
    fn shape(rule: Option<Rule>) -> Option<(i64, i64, i64)> {
        rule.map(|rule| (rule.offset, rule.return_depth, rule.fp_depth))
    }

    #[test]
    fn x86_64_prologue_and_epilogue() {
        // push %rbp; mov %rsp,%rbp; call .; add $16,%rsp; pop %rbp; ret
        let code = b"\x55\x48\x89\xe5\xe8\0\0\0\0\x48\x83\xc4\x10\x5d\xc3";
        let at = |address| explore(Arch::X86_64, code, 0, address);
        assert!(at(0).has_prologue && !at(0).calls);
        assert_eq!(shape(at(0).by_frame), Some((8, 8, 0)));
        assert_eq!(shape(at(1).by_frame), Some((16, 8, 0)));
        assert!(at(4).calls && at(4).by_return.is_none());
        assert_eq!(shape(at(9).by_return), Some((32, 8, 16)));
        assert_eq!(shape(at(14).by_return), Some((8, 8, 0)));
    }

    #[test]
    fn x86_64_code_that_moves_the_stack_gives_no_rule() {
        // mov %rdi,%rsp; ret
        let findings = explore(Arch::X86_64, b"\x48\x89\xfc\xc3", 0, 0);
        assert_eq!((findings.by_return, findings.by_frame), (None, None));
    }

    #[test]
    fn aarch64_prologue_and_epilogue() {
        // paciasp; stp x29,x30,[sp,#-32]!; mov x29,sp; bl .; ldp x29,x30,[sp],#32; autiasp; ret
        let words: [u32; 7] = [
            0xd503233f, 0xa9be7bfd, 0x910003fd, 0x94000000, 0xa8c27bfd, 0xd50323bf, 0xd65f03c0,
        ];
        let code = words.map(u32::to_le_bytes).concat();
        let at = |index: u64| explore(Arch::Aarch64, &code, 0, index * 4);
        assert!(at(0).has_prologue);
        assert_eq!(at(2).by_frame.unwrap().base, Base::Link);
        assert!(at(3).calls);
        assert_eq!(shape(at(4).by_return), Some((32, 24, 32)));
        assert_eq!(shape(at(5).by_return), Some((0, 0, 0)));
    }
}
