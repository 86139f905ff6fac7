//! The processes and threads that `/proc` lists, and the fields of their `stat` files.

use std::collections::HashMap;
use std::fs;
use std::str::FromStr;

const PARENT: usize = 4;

pub fn processes() -> Vec<u32> {
    numbered_entries("/proc")
}

/// A process, and then all of its descendants.
pub fn family(root: u32) -> Vec<u32> {
    let mut children: HashMap<Option<u32>, Vec<u32>> = HashMap::new();
    for pid in processes().into_iter().filter(|&pid| pid != root) {
        children.entry(parent_of(pid)).or_default().push(pid);
    }
    let mut family = vec![root];
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        family.extend(children.remove(&Some(parent)).unwrap_or_default());
        next += 1;
    }
    family
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// Whether a process still runs the program of the one that forked it.
pub fn is_before_exec(pid: u32) -> bool {
    const FLAGS: usize = 9;
    const PF_FORKNOEXEC: u32 = 0x40;
    stat_field(&format!("/proc/{pid}"), FLAGS).is_some_and(|it: u32| it & PF_FORKNOEXEC != 0)
}

pub fn process_of(tid: u32) -> Option<u32> {
    status_field(&tid.to_string(), "Tgid")?.parse().ok()
}

pub(crate) fn parent_of(pid: u32) -> Option<u32> {
    stat_field(&format!("/proc/{pid}"), PARENT)
}

/// A field of the `stat` in a task's folder, numbered as in proc(5), from the third on.
pub fn stat_field<T: FromStr>(folder: &str, number: usize) -> Option<T> {
    field_in(&fs::read(format!("{folder}/stat")).ok()?, number)
}

/// A little more than the time since the process started: these clocks are coarse.
pub fn age(pid: u32) -> Option<std::time::Duration> {
    const TICKS_PER_SECOND: f64 = 100.0;
    const START_TIME: usize = 22;
    let started: f64 = stat_field(&format!("/proc/{pid}"), START_TIME)?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?;
    let uptime: f64 = uptime.split_whitespace().next()?.parse().ok()?;
    std::time::Duration::try_from_secs_f64(uptime - started / TICKS_PER_SECOND + 1.0).ok()
}

/// Several numbers, all of one instant.
pub(crate) fn stat_fields<const N: usize>(folder: &str, numbers: [usize; N]) -> Option<[u64; N]> {
    let stat = fs::read(format!("{folder}/stat")).ok()?;
    let fields: Option<Vec<u64>> = numbers.iter().map(|&it| field_in(&stat, it)).collect();
    fields?.try_into().ok()
}

/// A line of `/proc/TASK/status`.
pub(crate) fn status_field(task: &str, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into());
    status.lines().find_map(value)
}

/// The id and the name of the thread that traces a process with ptrace.
pub fn tracer_of(pid: u32) -> Option<(u32, String)> {
    let tracer = status_field(&pid.to_string(), "TracerPid").filter(|tracer| tracer != "0")?;
    Some((tracer.parse().ok()?, status_field(&tracer, "Name")?))
}

/// The second field is a name, which may hold anything.
fn field_in<T: FromStr>(stat: &[u8], number: usize) -> Option<T> {
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(number - 3)?.parse().ok()
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_parent() {
        let parent_in_stat = |stat: &[u8]| field_in::<u32>(stat, PARENT);
        assert_eq!(parent_in_stat(b"9 (a) S 1 (\xff) R 42 9 9"), Some(42));
        assert_eq!(parent_in_stat(b""), None);
    }
}
