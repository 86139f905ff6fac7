//! Where each version keeps what. The offsets are the same on x86-64 and aarch64.

use bytemuck::Zeroable;
use tracelua_probes::abi::PythonLayout;

use crate::binary::Binary;

/// From 3.13 on, the runtime's state begins with this and a table of offsets.
const COOKIE: &[u8] = b"xdebugpy";
/// Words of that table, as far as all versions agree.
const VERSION: usize = 1;
const IS_FREE_THREADED: usize = 2;
const INTERPRETERS: usize = 5;
const INTERPRETER_NEXT: usize = 8;
const INTERPRETER_THREADS: usize = 9;
/// How much longer an object's header is without the GIL.
const FREE_THREADED_HEADER: u16 = 16;

pub(super) enum Version {
    /// The address of `Py_Version`.
    Stated(u64),
    Minor(u16),
    Unknown,
}

/// The address of the list of interpreters, and the layout. Or what to call an unknown version.
pub(super) fn of(
    binary: &Binary,
    state: Option<u64>,
    version: Version,
) -> Result<(u64, PythonLayout), String> {
    let words = |address: u64, count: usize| -> Option<Vec<u64>> {
        let bytes = binary.bytes_at(address, count * 8)?;
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        (bytes.len() == count * 8).then(|| words.collect())
    };
    let table = state.and_then(|it| words(it, INTERPRETER_THREADS + 1));
    let table = table.filter(|it| it[0].to_ne_bytes() == COOKIE);
    let number = match (version, &table) {
        (Version::Stated(address), _) => words(address, 1).map(|it| it[0]),
        (_, Some(table)) => Some(table[VERSION]),
        (Version::Minor(minor), _) => Some(3 << 24 | u64::from(minor) << 16),
        (Version::Unknown, _) => None,
    };
    let unknown = "a Python that is older than 3.9, or that has no symbols";
    let (number, state) = number.zip(state).ok_or(unknown)?;
    let (major, minor) = (number >> 24, (number >> 16) as u8);
    let is_free_threaded = table.as_ref().is_some_and(|it| it[IS_FREE_THREADED] != 0);
    let known = fixed(minor.into(), is_free_threaded).filter(|_| major == 3);
    let mut layout = known.ok_or_else(|| format!("Python {major}.{minor}"))?;
    let interpreters = match (minor, table) {
        (..=10, _) => 32,
        (11 | 12, _) => 40,
        // These change between patch releases.
        (_, Some(table)) => {
            layout.interpreter_next = table[INTERPRETER_NEXT] as u16;
            layout.interpreter_threads = table[INTERPRETER_THREADS] as u16;
            table[INTERPRETERS]
        }
        (_, None) => return Err(format!("a Python 3.{minor} with no table of offsets")),
    };
    Ok((state.wrapping_add(interpreters), layout))
}

/// Each version as it differs from the one before.
pub(super) fn fixed(minor: u16, is_free_threaded: bool) -> Option<PythonLayout> {
    let before = || fixed(minor - 1, false);
    let mut layout = match minor {
        9 => PythonLayout {
            interpreter_threads: 8,
            thread_id: 176,
            thread_frame: 24,
            frame_previous: 24,
            frame_code: 32,
            frame_position: 104,
            frame_owner: 72,
            frame_size: 112,
            object_type: 8,
            code_texts: [112, 104, 120],
            code_first_line: 40,
            code_size: 128,
            text_kind_bit: 2,
            text_ascii_size: 48,
            text_compact_size: 72,
            ..PythonLayout::zeroed()
        },
        10 => PythonLayout {
            frame_position: 96,
            frame_owner: 80,
            ..before()?
        },
        11 => PythonLayout {
            interpreter_threads: 16,
            thread_id: 152,
            thread_frame: 56,
            frame_previous: 48,
            frame_position: 56,
            frame_owner: 69,
            frame_size: 72,
            code_texts: [128, 112, 136],
            code_first_line: 72,
            code_first_traceable: 168,
            code_size: 184,
            ..before()?
        },
        12 => PythonLayout {
            interpreter_threads: 72,
            thread_id: 136,
            frame_previous: 8,
            frame_code: 0,
            frame_owner: 70,
            code_first_line: 68,
            code_version: 92,
            code_first_traceable: 176,
            code_size: 192,
            text_ascii_size: 40,
            text_compact_size: 56,
            ..before()?
        },
        13 => PythonLayout {
            thread_id: 152,
            thread_frame: 72,
            code_first_traceable: 184,
            code_size: 200,
            ..before()?
        },
        14 => PythonLayout {
            frame_owner: 74,
            frame_size: 80,
            code_first_traceable: 192,
            code_size: 208,
            ..before()?
        },
        15 => PythonLayout {
            thread_id: 176,
            ..before()?
        },
        _ => return None,
    };
    layout.minor = minor;
    if is_free_threaded {
        remove_gil(&mut layout);
    }
    Some(layout)
}

fn remove_gil(layout: &mut PythonLayout) {
    let in_objects = [
        &mut layout.object_type,
        &mut layout.code_first_line,
        &mut layout.code_version,
        &mut layout.code_first_traceable,
        &mut layout.code_size,
        &mut layout.text_ascii_size,
        &mut layout.text_compact_size,
    ];
    for offset in in_objects.into_iter().chain(&mut layout.code_texts) {
        *offset += FREE_THREADED_HEADER;
    }
    if layout.minor >= 14 {
        (layout.frame_copy, layout.frame_owner) = (72, 78);
        layout.code_copies = layout.code_size;
        layout.code_size += 8;
        layout.text_kind_bit = 8;
    }
}
