//! Finds the goroutine of a thread that is off its CPU, as `bpf/unwind_go.h` does at a hit.

use bytemuck::Zeroable;
use tracelua_probes::abi::{self, GO_M_WORDS, GoG, Goroutine, StackSnapshot};

use crate::live_memory::LiveMemory;

/// Its address is zero if the thread runs none.
pub(super) fn find(
    memory: &mut LiveMemory,
    snapshot: &StackSnapshot,
    thread_pointer: u64,
) -> Goroutine {
    let variable = |index: u64| match abi::TLS_IS_BELOW {
        0 => thread_pointer.wrapping_add(8 * index),
        _ => thread_pointer.wrapping_sub(8 * (index + 1)),
    };
    // C code uses the register for other things, and then the thread's variable is left.
    let found = from_g(memory, snapshot.regs[abi::WORD_OF_GOROUTINE]).or_else(|| {
        (0..abi::THREAD_WORDS).find_map(|index| {
            let candidate = memory.pointer(variable(index), 0)?;
            from_g(memory, candidate)
        })
    });
    found.unwrap_or_else(Goroutine::zeroed)
}

/// `None` unless the address leads to an `m` whose `g0` leads back.
fn from_g(memory: &mut LiveMemory, address: u64) -> Option<Goroutine> {
    let m = read_g(memory, address)?.m;
    let words: [u64; GO_M_WORDS] = memory.member(m, 0)?;
    let system_sp = read_g(memory, words[0]).filter(|g0| g0.m == m)?.sp;
    // Apart from `g0`, only the running goroutine points both to the `m` and to itself.
    let mut others = words[abi::FIRST_CURG_WORD..]
        .iter()
        .filter(|&&it| it != words[0]);
    let running =
        others.find_map(|&it| read_g(memory, it).filter(|g| g.m == m && g.own_address == it));
    let g = running.unwrap_or_else(GoG::zeroed);
    Some(Goroutine {
        address: g.own_address,
        low: g.low,
        high: g.high,
        sp: g.sp,
        ip: g.ip,
        system_sp,
    })
}

fn read_g(memory: &mut LiveMemory, address: u64) -> Option<GoG> {
    let may_be_pointer = address.is_multiple_of(8) && (0x10000..1 << 48).contains(&address);
    let g: GoG = may_be_pointer.then(|| memory.member(address, 0))??;
    (g.low < g.high).then_some(g)
}
