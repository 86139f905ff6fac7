//! Where each action runs, and with what code.

use std::any::TypeId;
use std::cell::RefCell;
use std::rc::Rc;

use mlua::Lua;
use tracelua_abi::FunctionName;
use tracelua_abi::ir::{Argument, Body, Op, Operand};

use crate::codegen::CommitStep;
use crate::codegen::assumptions::Assumptions;
use crate::codegen::deferral::Deferrals;
use crate::codegen::path::Path;
use crate::codegen::world::World;
use crate::error::MOST_OPERATIONS;
use crate::evaluate::{Evaluator, Limits};
use crate::{Codegen, tidy};
use crate::{Error, Placement, Reason, Registry, Request, Result, Services};

/// Compiles the actions of one Lua state.
#[derive(Clone)]
pub struct Compiler {
    pub registry: Rc<Registry>,
    pub services: Rc<dyn Services>,
}

/// Where an action's paths finish. Paths that end in an error do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Kernel,
    Split,
    Lua,
}

impl Place {
    /// As `stats().where` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Split => "split",
            Self::Lua => "lua",
        }
    }
}

/// A compiled action.
pub struct Plan {
    pub code: Body,
    pub place: Place,
    pub reads_user_memory: bool,
    pub uses_stacks: bool,
    /// Whether it calls `reg`, which a mechanism without registers cannot serve.
    pub uses_registers: bool,
    /// The first line that needs Lua.
    pub kept_in_lua: Option<Reason>,
    /// Every line that does.
    pub reasons: Vec<Reason>,
    /// Whether the kernel makes updates that would run past an `exit` or `detach` in Lua.
    pub assumes_no_ending_in_lua: bool,
    /// Lines for `--explain`: what is captured, and every line that needs Lua.
    pub explanation: Vec<String>,
    /// Likely mistakes, and results that may fall short, each with its line.
    pub warnings: Vec<String>,
    assumptions: Assumptions,
    commit_steps: Vec<CommitStep>,
}

/// What an action may ask of its event, a bit for each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reads {
    pub arguments: u64,
    pub registers: u64,
}

impl Plan {
    pub fn reads(&self) -> Reads {
        let bit = |arguments: &[Argument]| match arguments {
            [_, Argument::Value(Operand::Const(index @ 0..64)), ..] => 1 << index,
            _ => u64::MAX,
        };
        let mut reads = Reads::default();
        for op in &self.code {
            match op {
                // Lua has every argument, but only the registers that were captured.
                Op::Send => reads.arguments = u64::MAX,
                Op::Call {
                    function,
                    arguments,
                    ..
                } => match function {
                    FunctionName::Argument | FunctionName::HasArgument => {
                        reads.arguments |= bit(arguments)
                    }
                    FunctionName::Register => reads.registers |= bit(arguments),
                    _ => {}
                },
                _ => {}
            }
        }
        reads
    }

    /// Whether every variable that was folded into the code still has its value.
    pub fn still_holds(&self, lua: &Lua) -> bool {
        self.assumptions.hold(lua)
    }

    pub fn walks_user_stacks(&self) -> bool {
        self.calls(FunctionName::Ustack)
    }

    /// Whether it counts the untyped arguments that look like negative 32-bit numbers.
    pub fn checks_signs(&self) -> bool {
        self.calls(FunctionName::CountLostSign)
    }

    /// Whether it asks for `elapsed()` at a system call's exit.
    pub fn times_syscalls(&self) -> bool {
        self.calls(FunctionName::SyscallElapsed)
    }

    fn calls(&self, name: FunctionName) -> bool {
        let is_call = |op: &Op| matches!(op, Op::Call { function, .. } if *function == name);
        self.code.iter().any(is_call)
    }
}

const FULL: Limits = Limits {
    work: 100_000,
    counted_turns: 256,
    open_turns: 64,
    free_turns: 4096,
    recursion: 16,
    candidates: 32,
    does_effects: true,
    knows_arguments: true,
};

const SHORT: Limits = Limits {
    work: 30_000,
    counted_turns: 16,
    open_turns: 16,
    free_turns: 256,
    recursion: 2,
    ..FULL
};

const MINIMAL: Limits = Limits {
    work: 30_000,
    counted_turns: 2,
    open_turns: 2,
    free_turns: 8,
    recursion: 1,
    candidates: 4,
    ..FULL
};

/// The first attempt that fits is taken.
const ATTEMPTS: [Limits; 5] = [
    FULL,
    SHORT,
    MINIMAL,
    Limits {
        does_effects: false,
        ..MINIMAL
    },
    Limits {
        work: usize::MAX,
        recursion: 0,
        candidates: 0,
        does_effects: false,
        knows_arguments: false,
        ..MINIMAL
    },
];

impl Compiler {
    /// Compiles all live actions of probes, in the order given. Changes nothing that lasts.
    pub fn plan_all(&self, lua: &Lua, requests: &[Request]) -> Vec<Result<Plan>> {
        self.plan_beside(lua, requests, &[])
    }

    /// The same, for a script with intervals, whose actions run while the probes' do.
    pub fn plan_beside(
        &self,
        lua: &Lua,
        requests: &[Request],
        intervals: &[mlua::Function],
    ) -> Vec<Result<Plan>> {
        let deferrals = Rc::new(RefCell::new(Deferrals::default()));
        let plans = self.plan_with(lua, requests, intervals, deferrals.clone());
        let refusals = |plans: &[Result<Plan>]| {
            let is_refused = |plan: &&Result<Plan>| matches!(plan, Err(Error::NeedsLua(_)));
            plans.iter().filter(is_refused).count()
        };
        if refusals(&plans) == 0 || !deferrals.take().are_in_use {
            return plans;
        }
        // A deferred update takes its map to Lua, and a `where="kernel"` action may use that map.
        deferrals.borrow_mut().are_waived = true;
        let waived = self.plan_with(lua, requests, intervals, deferrals);
        match refusals(&waived) < refusals(&plans) {
            true => waived,
            false => plans,
        }
    }

    fn plan_with(
        &self,
        lua: &Lua,
        requests: &[Request],
        intervals: &[mlua::Function],
        deferrals: Rc<RefCell<Deferrals>>,
    ) -> Vec<Result<Plan>> {
        let mut world = World::default();
        (world.shared.get_mut()).insert(TypeId::of::<Deferrals>(), deferrals);
        let mut attempts = vec![&ATTEMPTS[..]; requests.len()];
        loop {
            let requests = requests.iter().zip(&mut attempts);
            let plans =
                requests.map(|(request, attempts)| plan(self, lua, request, attempts, &mut world));
            let plans = plans.collect();
            world.has_grown |=
                (world.sharing).review((lua, &self.registry), intervals, !world.has_grown);
            if !std::mem::take(&mut world.has_grown) {
                return plans;
            }
        }
    }
}

/// Does what the plans need done before their code is loaded, such as moving a map to Lua.
pub fn commit<'a>(lua: &Lua, plans: impl IntoIterator<Item = &'a Plan>) -> Result<()> {
    let mut steps = plans.into_iter().flat_map(|plan| &plan.commit_steps);
    steps.try_for_each(|step| step(lua))
}

/// An attempt that fails is dropped, so that later rounds do not repeat it.
fn plan(
    compiler: &Compiler,
    lua: &Lua,
    request: &Request,
    attempts: &mut &[Limits],
    world: &mut World,
) -> Result<Plan> {
    while let [limits, later @ ..] = *attempts {
        let Compiler { registry, services } = compiler.clone();
        let known = std::mem::take(world);
        let cg = Codegen::new(registry, services, lua, request, limits.work, known);
        let (mut cg, ends) = Evaluator::follow(cg, request, *limits);
        let plan = cg.finish(&ends);
        *world = cg.world;
        let Some(plan) = plan? else {
            *attempts = later;
            continue;
        };
        return match (&plan.kept_in_lua, request.placement) {
            (Some(reason), Placement::Kernel) => Err(Error::NeedsLua(reason.clone())),
            _ => Ok(plan),
        };
    }
    Err(Error::TooLong)
}

impl Codegen {
    /// `None` if the action does not fit within this attempt's limits.
    fn finish(&mut self, ends: &[Path]) -> Result<Option<Plan>> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        if self.must_stop() {
            return Ok(None);
        }
        let code = self.graph.lay_out();
        let code = (!self.must_stop()).then(|| tidy::tidy(code, &self.graph.slots));
        let counts = |op: &&Op| !matches!(op, Op::Label(_) | Op::Line(..));
        let fits = |code: &Body| code.iter().filter(counts).count() <= MOST_OPERATIONS;
        let Some(code) = code.flatten().filter(fits) else {
            return Ok(None);
        };

        self.warn_of_changed_copies();
        let findings = std::mem::take(&mut self.findings);
        let place = match findings.reasons.is_empty() {
            true => Place::Kernel,
            false if ends.iter().any(|path| !path.sent) => Place::Split,
            false => Place::Lua,
        };
        if place == Place::Lua && self.kept.adds_in_kernel {
            self.world.sharing.adding_in_vain.push(self.probe);
        }
        let reasons = findings.reasons.iter().map(Reason::to_string);
        Ok(Some(Plan {
            code,
            place,
            reads_user_memory: findings.reads_user_memory,
            uses_stacks: findings.uses_stacks,
            uses_registers: findings.uses_registers,
            explanation: reasons.chain(findings.remarks).collect(),
            warnings: findings.warnings,
            kept_in_lua: findings.reasons.first().cloned(),
            reasons: findings.reasons,
            assumes_no_ending_in_lua: findings.assumes_no_ending_in_lua,
            assumptions: findings.assumptions,
            commit_steps: findings.commit_steps,
        }))
    }
}
