//! The memory of the target and of the kernel as it is now, for code that runs without an event.

use std::os::unix::fs::FileExt;

use tracelua_probes::mappings;

use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, TargetState};
use crate::live_memory::PAGE;

const ENDED: &str =
    "the target has ended, so its memory is gone; read it in an action or an interval";

/// The process whose memory an address outside an action means.
pub(crate) fn process(host: &Host) -> Result<u32> {
    let why = match (host.target_pid(), host.target_state.get()) {
        (first, _)
            if host
                .cgroup()
                .is_some_and(|it| !first.is_some_and(|pid| it.has(pid))) =>
        {
            "outside a probe's action, memory is that of the cgroup's oldest process at the start, \
             and the cgroup has no such process now; read it in an action"
        }
        (None, _) => {
            "outside a probe's action, memory is the target's, and there is none; use -c or -p"
        }
        (_, TargetState::Held) => {
            "the command has not started, so it has no memory yet; read it in an action or an interval"
        }
        (Some(pid), TargetState::Running) if mappings::start_of_stack(pid).is_some() => {
            return Ok(pid);
        }
        (Some(pid), TargetState::Running) if is_forbidden(pid) => {
            "this user may not read the target's memory; run as root"
        }
        _ => ENDED,
    };
    Err(Error::new(ErrorKind::Target, why))
}

fn is_forbidden(pid: u32) -> bool {
    let outcome = std::fs::read_link(format!("/proc/{pid}/exe"));
    outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

/// `None` if any of them is unreadable. A negative address is the kernel's, as in an action.
pub(crate) fn bytes(host: &Host, address: i64, size: usize) -> Result<Option<Vec<u8>>> {
    let mut bytes = vec![0; size];
    let is_read = if address >= 0 {
        let pid = process(host)?;
        let memory = mappings::memory_of(pid).ok_or_else(|| {
            Error::new(
                ErrorKind::Target,
                format!("cannot open the memory of process {pid}"),
            )
        })?;
        memory.read_exact_at(&mut bytes, address as u64).is_ok()
    } else if host.explaining {
        return Err(Error::script(
            "a tracer that only explains reads no kernel memory",
        ));
    } else {
        (host.inspector).read(&*host.runtime()?, address as u64, &mut bytes)?
    };
    Ok(is_read.then_some(bytes))
}

/// At most `most` bytes of a C string, and whether it goes on.
pub(crate) fn string(host: &Host, address: i64, most: usize) -> Result<Option<(Vec<u8>, bool)>> {
    let mut text = Vec::new();
    while text.len() <= most {
        let at = address.wrapping_add(text.len() as i64);
        let size = ((PAGE - at as u64 % PAGE) as usize).min(most + 1 - text.len());
        let Some(part) = bytes(host, at, size)? else {
            // What was asked for may end just where the readable memory does.
            return Ok((most > 0 && text.len() == most).then_some((text, true)));
        };
        let end = part.iter().position(|&byte| byte == 0);
        text.extend(&part[..end.unwrap_or(size)]);
        if end.is_some() {
            return Ok(Some((text, false)));
        }
    }
    text.truncate(most);
    Ok(Some((text, true)))
}
