//! Perf events that exist to run a BPF program.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use libbpf_sys as abi;

use super::{checked, descriptor};
use crate::Rate;

const IOC_ENABLE: libc::Ioctl = 0x2400;
const IOC_DISABLE: libc::Ioctl = 0x2401;
const IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
const IOC_SET_BPF: libc::Ioctl = 0x4004_2408;

/// Where an event counts.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    ThisThread,
    Thread(u32),
    Cpu(u32),
}

/// An event's description. It starts disabled.
#[derive(Clone, Copy)]
pub(crate) struct Event(abi::perf_event_attr);

impl Event {
    pub fn new(kind: u32, config: u64) -> Self {
        let mut attributes = abi::perf_event_attr {
            type_: kind,
            size: size_of::<abi::perf_event_attr>() as u32,
            config,
            ..Default::default()
        };
        attributes.set_disabled(1);
        Self(attributes)
    }

    /// A tracepoint, kprobe or uprobe that tracefs lists. Its programs run on every CPU, whether
    /// it is enabled or not.
    pub fn traced(id: u64) -> Self {
        Self::new(abi::PERF_TYPE_TRACEPOINT, id)
    }

    pub fn dummy() -> Self {
        Self::new(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into())
    }

    /// Overflows at each write to these bytes, by the task or by the kernel for it, until an exec.
    /// With reads the kernel is left out, or an action that read the place would set it off.
    pub fn watchpoint(address: u64, size: u8, includes_reads: bool) -> Self {
        const READS: u32 = 1;
        const WRITES: u32 = 2;
        let mut event = Self::new(abi::PERF_TYPE_BREAKPOINT, 0).sampled(Rate::Period(1));
        event.0.bp_type = WRITES | if includes_reads { READS } else { 0 };
        event.0.__bindgen_anon_3.bp_addr = address;
        event.0.__bindgen_anon_4.bp_len = size.into();
        event.0.set_exclude_kernel(includes_reads.into());
        event.0.set_remove_on_exec(1);
        event
    }

    pub fn sampled(mut self, rate: Rate) -> Self {
        let (Rate::Frequency(value) | Rate::Period(value)) = rate;
        self.0.__bindgen_anon_1.sample_period = value;
        self.0.set_freq(matches!(rate, Rate::Frequency(_)).into());
        self
    }

    /// New threads get a copy of it, and new processes too if `by_children`.
    pub fn inherited(mut self, by_children: bool) -> Self {
        self.0.set_inherit(1);
        self.0.set_inherit_thread((!by_children).into());
        self
    }

    /// To switch between related tasks quickly, the kernel has them swap their events. A uprobe
    /// then loses track of a process when the task that its event was made for exits. Asking for
    /// each thread's own counts forbids the swap.
    pub fn bound_to_its_task(mut self) -> Self {
        self.0.sample_type = (abi::PERF_SAMPLE_READ | abi::PERF_SAMPLE_TID).into();
        self
    }

    /// A uprobe then goes only into what is mapped from now on.
    pub fn for_new_mappings(mut self) -> Self {
        self.0.set_enable_on_exec(1);
        self
    }

    pub fn open(&self, place: Place) -> io::Result<OwnedFd> {
        let (tid, cpu) = match place {
            Place::ThisThread => (0, -1),
            Place::Thread(tid) => (tid as i32, -1),
            Place::Cpu(cpu) => (-1, cpu as i32),
        };
        open(self.0, tid, cpu)
    }
}

/// -1 is any thread, or any CPU.
pub(crate) fn open(
    mut attributes: abi::perf_event_attr,
    tid: i32,
    cpu: i32,
) -> io::Result<OwnedFd> {
    let (call, flags) = (
        libc::SYS_perf_event_open,
        libc::c_ulong::from(abi::PERF_FLAG_FD_CLOEXEC),
    );
    // SAFETY: `attributes` outlives the call, which returns a new descriptor.
    unsafe {
        descriptor(libc::syscall(
            call,
            &raw mut attributes,
            tid,
            cpu,
            -1,
            flags,
        ))
    }
}

/// Has the event write to the ring of another on the same CPU.
pub(crate) fn set_output(event: &OwnedFd, owner: &OwnedFd) -> io::Result<()> {
    // SAFETY: takes no pointer.
    checked(unsafe { libc::ioctl(event.as_raw_fd(), IOC_SET_OUTPUT, owner.as_raw_fd()) })
}

pub(crate) fn set_program(event: &OwnedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: takes no pointer.
    checked(unsafe { libc::ioctl(event.as_raw_fd(), IOC_SET_BPF, program.as_raw_fd()) })
}

pub(crate) fn enable(event: &OwnedFd) -> io::Result<()> {
    // SAFETY: takes no pointer.
    checked(unsafe { libc::ioctl(event.as_raw_fd(), IOC_ENABLE, 0) })
}

/// Like `enable`, it reaches the copies that tasks have inherited.
pub(crate) fn disable(event: &OwnedFd) -> io::Result<()> {
    // SAFETY: takes no pointer.
    checked(unsafe { libc::ioctl(event.as_raw_fd(), IOC_DISABLE, 0) })
}

/// The CPUs that are online.
pub(crate) fn cpus() -> Vec<u32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or("0".into());
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// Where to open a traced event that is for the whole system.
pub(crate) fn any_cpu() -> Place {
    Place::Cpu(cpus().first().copied().unwrap_or(0))
}
