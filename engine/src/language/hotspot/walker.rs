//! Walks a snapshot through the code cache, as `bpf/hotspot/frames.h` does with the same places.

use std::sync::MutexGuard;

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use tracelua_probes::abi::{self, JavaGuard, JavaKey, JavaPlace};

use super::blob::Blob;
use super::compiled::{Compiled, Scope};
use super::interpreter::{Stage, stage_at};
use super::method::LoadedMethod;
use super::names::{Entry, Names};
use super::vm::Vm;
use crate::binary::Machine;
use crate::instructions::{Architecture, Flow, KnownAddresses};
use crate::language::{FrameKind, SourceFrame, Stopped, Walker};
use crate::live_memory::LiveMemory;
use crate::unwind::{ManagedFrame, Registers, Rule, WalkEnd};

/// By their DWARF numbers.
pub(super) const RAX: u16 = 0;
pub(super) const RBX: u16 = 3;
pub(super) const RBP: u16 = 6;
pub(super) const RSP: u16 = 7;
pub(super) const R13: u16 = 13;

/// How much of a stub is read on either side of an address.
pub(super) const STUB_REACH: u64 = 4096;
const ENTER: &[u8] = &[0x55, 0x48, 0x8b, 0xec];
const PUSH_MINUS_ONE: &[u8] = &[0x68, 0xff, 0xff, 0xff, 0xff];
/// The lengths of the calls that the JVM generates.
const CALL_LENGTHS: [u64; 3] = [5, 3, 2];

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub published: JavaPlace,
    rule: Rule,
    /// When its guards last held.
    checked_nsecs: u64,
}

/// By address and role.
pub(super) type Places = FxHashMap<(u64, u32), Place>;

pub(super) struct JavaWalker<'a> {
    pub vm: &'a Vm,
    pub memory: LiveMemory,
    pub names: &'a Names,
    pub places: MutexGuard<'a, Places>,
    pub used: Vec<JavaPlace>,
    pub serial: u32,
    pub first_location: u64,
    pub hit_nsecs: u64,
    pub walk_nsecs: u64,
}

/// A frame's location, and its caller.
pub(super) type Left = (u64, Registers);

impl Walker for JavaWalker<'_> {
    fn leave(&mut self, frame: &Stopped) -> Option<ManagedFrame> {
        let pc = frame.registers.ip;
        if !self.vm.code.contains(&pc) {
            return None;
        }
        let left = match frame.instructions {
            Some(_) => self.leave_interrupted(frame),
            None => self.leave_caller(frame),
        };
        let (location, caller) = match left {
            Some((location, caller)) => (Some(location), Ok(caller)),
            None => match Blob::around(self.vm, &mut self.memory, pc) {
                // Native code calls stubs too, and those are JIT code like any other.
                Some(blob) if blob.is_routine() && frame.instructions.is_some() => return None,
                blob => {
                    let stub = blob.filter(|it| !it.is_compiled());
                    let location = stub.and_then(|it| self.stub(&it.name));
                    (location, Err(WalkEnd::RuntimeUnreadable))
                }
            },
        };
        Some(ManagedFrame { location, caller })
    }

    fn take_places(&mut self) -> Vec<JavaPlace> {
        std::mem::take(&mut self.used)
    }
}

impl JavaWalker<'_> {
    /// For a frame whose address is a return address.
    pub fn leave_caller(&mut self, frame: &Stopped) -> Option<Left> {
        let place = self.call_site(frame.registers.ip)?;
        self.follow(place, frame)
    }

    pub fn follow(&mut self, mut place: Place, frame: &Stopped) -> Option<Left> {
        let (sp, fp) = (frame.registers.get(RSP)?, frame.registers.get(RBP)?);
        let mut stack = frame.stack;
        if place.published.kind == abi::JAVA_DEOPTIMIZED {
            place = self.call_site(stack(sp.checked_add(place.published.start)?)?)?;
            (place.published.kind == abi::JAVA_COMPILED).then_some(())?;
        }
        let mut caller = place.rule.caller(frame.registers, &mut stack).ok()?;
        if place.published.kind != abi::JAVA_INTERPRETED {
            return Some((place.published.location, caller));
        }
        (fp.checked_sub(sp)? >= abi::JAVA_FIXED_FRAME).then_some(())?;
        let method = self.method(stack(fp - abi::JAVA_METHOD_DEPTH)?)?;
        let index = |pointer: u64| match method.size {
            0 => Some(0),
            size => pointer.checked_sub(method.start).filter(|&it| it < size),
        };
        let running = frame.instructions.and(frame.registers.get(R13));
        let saved = || index(stack(fp - abi::JAVA_BYTECODE_DEPTH)?);
        let index = running.and_then(index).or_else(saved)?;
        caller.set(
            RSP,
            caller.get(RSP).max(stack(fp - abi::JAVA_CALLER_SP_DEPTH)),
        );
        Some((method.location + index, caller))
    }

    /// `None` if no call returns to this address.
    pub fn call_site(&mut self, pc: u64) -> Option<Place> {
        let (vm, key) = (self.vm, (pc, abi::JAVA_RETURN_ADDRESS));
        if let Some(place) = self.known(key) {
            return Some(place);
        }
        if pc == vm.call_stub_return {
            let location = self.stub("call_stub")?;
            return self.learn(key, placed(abi::JAVA_STUB, location, &[]), Rule::BY_RECORD);
        }
        let blob = Blob::around(vm, &mut self.memory, pc)?;
        if blob.is_interpreter() {
            (stage_at(vm, &mut self.memory, pc)? == Stage::Framed).then_some(())?;
            return self.learn(key, placed(abi::JAVA_INTERPRETED, 0, &[]), Rule::BY_RECORD);
        }
        if !blob.is_compiled() {
            self.follows_call(pc).then_some(())?;
            let (rule, location) = (self.stub_rule(&blob, pc)?, self.stub(&blob.name)?);
            return self.learn(key, placed(abi::JAVA_STUB, location, &blob.guards), rule);
        }
        let rule = Rule::with_frame(blob.frame_bytes);
        let compiled = Compiled::read(vm, &mut self.memory, &blob)?;
        if compiled.deopt_handlers.contains(&pc) {
            let mut place = placed(abi::JAVA_DEOPTIMIZED, 0, &blob.guards);
            place.start = compiled.original_pc;
            return self.learn(key, place, rule);
        }
        let described = compiled.next_described(vm, &mut self.memory, pc);
        let is_safepoint = described.is_some_and(|it| it.0 == pc);
        (is_safepoint || self.follows_call(pc)).then_some(())?;
        let location = self.inlined(&compiled, described.map(|it| it.1), is_safepoint)?;
        self.learn(
            key,
            placed(abi::JAVA_COMPILED, location, &blob.guards),
            rule,
        )
    }

    /// The location of the frames of a scope, or else of the compiled method alone.
    pub fn inlined(
        &mut self,
        compiled: &Compiled,
        scope: Option<u32>,
        is_exact: bool,
    ) -> Option<u64> {
        let scopes: Vec<Scope> = match scope {
            Some(scope) => compiled.scopes(self.vm, &mut self.memory, scope)?,
            None => vec![(compiled.method, None)],
        };
        let approximate = scope.is_some() && !is_exact && !self.vm.has_exact_scopes;
        let frame = |(depth, &(method, index)): (usize, &Scope)| {
            let offset = self.method(method)?.location - self.first_location;
            Some(SourceFrame {
                inlined: depth + 1 < scopes.len(),
                approximate,
                ..self
                    .names
                    .method_at(offset)?
                    .frame_at(index.or(scope.and(Some(0))))
            })
        };
        let frames = scopes
            .iter()
            .enumerate()
            .map(frame)
            .collect::<Option<_>>()?;
        Some(self.first_location + self.names.add(Entry::Frames(frames))?)
    }

    pub fn method(&mut self, address: u64) -> Option<JavaPlace> {
        let key = (address, abi::JAVA_METHOD);
        if let Some(place) = self.known(key) {
            return Some(place.published);
        }
        let loaded = LoadedMethod::read(self.vm, &mut self.memory, address)?;
        let mut place = placed(abi::JAVA_INTERPRETED, 0, &loaded.guards);
        (place.start, place.size) = (loaded.bytecode, loaded.method.code_size);
        place.location =
            self.first_location + self.names.add(Entry::Method(loaded.method.into()))?;
        Some(self.learn(key, place, Rule::BY_RECORD)?.published)
    }

    pub fn stub(&self, name: &str) -> Option<u64> {
        let frame = SourceFrame {
            kind: FrameKind::Jit,
            name: name.into(),
            ..SourceFrame::default()
        };
        Some(self.first_location + self.names.add(Entry::Frames(vec![frame]))?)
    }

    /// What an earlier walk has worked out, if that held at the hit or holds now.
    pub fn known(&mut self, key: (u64, u32)) -> Option<Place> {
        let place = self.places.get_mut(&key)?;
        if place.checked_nsecs < self.hit_nsecs {
            let guards = &place.published.guards[..place.published.guard_count as usize];
            let holds = |it: &JavaGuard| self.memory.member(it.address, 0) == Some(it.value);
            guards.iter().all(holds).then_some(())?;
            place.checked_nsecs = self.walk_nsecs;
        }
        self.used.push(place.published);
        Some(*place)
    }

    pub fn learn(
        &mut self,
        key: (u64, u32),
        mut published: JavaPlace,
        rule: Rule,
    ) -> Option<Place> {
        published.rule = rule.pack()?;
        published.key = JavaKey {
            address: key.0,
            serial: self.serial,
            role: key.1,
        };
        if self.places.len() == abi::MAX_JAVA_PLACES {
            self.places.clear();
        }
        let place = Place {
            published,
            rule,
            checked_nsecs: self.walk_nsecs,
        };
        self.places.insert(key, place);
        self.used.push(published);
        Some(place)
    }

    /// A stub that keeps no frame pointer still has that of an outer frame, which would skip some.
    fn stub_rule(&mut self, blob: &Blob, pc: u64) -> Option<Rule> {
        if blob.frame_bytes != 0 {
            return Some(Rule::with_frame(blob.frame_bytes));
        }
        let (start, code) = blob.code_in(&mut self.memory, pc.saturating_sub(STUB_REACH)..pc)?;
        let rule = Rule::after_prologue(&code, start, pc)?;
        let prologue = memchr::memmem::rfind(&code, ENTER)?;
        Some(match code[..prologue].ends_with(PUSH_MINUS_ONE) {
            // The barrier at a method's entry has a word between its record's two.
            true => Rule {
                offset: 24,
                fp_depth: 24,
                ..rule
            },
            false => rule,
        })
    }

    fn follows_call(&mut self, pc: u64) -> bool {
        let decode = Architecture::of(Machine::X86_64).decode;
        CALL_LENGTHS.into_iter().any(|length| {
            let code = self.memory.bytes(pc - length, length).unwrap_or_default();
            let instruction = decode(&code, pc - length, &mut KnownAddresses::default());
            instruction.is_some_and(|it| matches!(it.flow, Flow::Call(_)) && it.end() == pc)
        })
    }
}

pub(super) fn placed(kind: u32, location: u64, guards: &[JavaGuard]) -> JavaPlace {
    let mut place = JavaPlace {
        kind,
        location,
        guard_count: guards.len() as u32,
        ..JavaPlace::zeroed()
    };
    place.guards[..guards.len()].copy_from_slice(guards);
    place
}
