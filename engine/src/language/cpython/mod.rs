//! CPython. At a hit, the kernel walks its frames and sends their code objects.

mod code;
mod eval_loop;
mod layout;
mod lines;
mod outside;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tracelua_probes::abi;

pub(crate) use code::{Code, CodeReader};
pub(crate) use outside::{Step, ThreadStates};

use self::layout::Version;
use super::{Evidence, FrameKind, Instance, Loaded, RuntimeFile};
use crate::binary::Binary;

/// Every mapped file is searched, and before 3.10 no section gives Python away.
const MOST_NAME_BYTES: u64 = 4 << 20;
/// A symbol of the loop that is smaller is only its entry, and the loop has no name.
const SMALLEST_LOOP: u64 = 8 << 10;

struct Interpreter {
    /// For a bias of zero. Or the warning.
    runtime: Result<abi::PythonRuntime, String>,
    loop_symbol: Range<u64>,
    loop_parts: OnceLock<Vec<Range<u64>>>,
}

pub(super) fn detect(binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeFile>> {
    let section = binary.section_range(".PyRuntime");
    let wanted = [
        "_PyEval_EvalFrameDefault",
        "_PyRuntime",
        "PyCode_Type",
        "Py_Version",
        "Py_NewRef",
        "PyFrame_GetCode",
    ];
    let most_bytes = section.as_ref().map_or(MOST_NAME_BYTES, |_| u64::MAX);
    let [eval, state, code_type, version, since_3_10, since_3_9] =
        binary.look_up(wanted, most_bytes);
    let state = state.or(section).map(|it| it.start);
    eval.as_ref().map(|it| it.start).or(state)?;
    let version = match (version, since_3_10, since_3_9) {
        (Some(number), ..) => Version::Stated(number.start),
        (_, Some(_), _) => Version::Minor(10),
        (.., Some(_)) => Version::Minor(9),
        _ => Version::Unknown,
    };
    let described = layout::of(binary, state, version).map(|(interpreters, layout)| {
        let segments = binary.segments().iter();
        let start = segments.clone().map(|it| it.address).min().unwrap_or(0);
        let ends = segments.map(|it| it.address.saturating_add(it.file_size));
        abi::PythonRuntime {
            interpreters,
            code_type: code_type.map_or(0, |it| it.start),
            bias: 0,
            image_start: start,
            image_size: ends.max().unwrap_or(start) - start,
            file: binary.id().into(),
            layout,
        }
    });
    let refuse = |which: String| {
        let path = binary.path().display();
        format!("{path} is {which}, and tracelua reads 3.9 to 3.15; its stacks lack Python frames")
    };
    Some(Arc::new(Interpreter {
        runtime: described.map_err(refuse),
        loop_symbol: eval.unwrap_or_default(),
        loop_parts: OnceLock::new(),
    }))
}

impl RuntimeFile for Interpreter {
    fn kind(&self) -> FrameKind {
        FrameKind::Python
    }

    fn refusal(&self) -> Option<&str> {
        self.runtime.as_ref().err().map(String::as_str)
    }

    fn evidence_at(&self, binary: &Arc<Binary>, address: u64) -> Evidence {
        let find = || eval_loop::parts(binary, &self.loop_symbol);
        let is_in_part =
            || (self.loop_parts.get_or_init(find).iter()).any(|it| it.contains(&address));
        if self.loop_symbol.contains(&address) || is_in_part() {
            Evidence::Interprets
        } else if self.loop_symbol.end - self.loop_symbol.start < SMALLEST_LOOP {
            Evidence::MayInterpret
        } else {
            Evidence::None
        }
    }

    fn attach(self: Arc<Self>, loaded: &Loaded) -> Option<Arc<dyn Instance>> {
        let unmoved = *self.runtime.as_ref().ok()?;
        let moved = |address: u64| address.wrapping_add(loaded.bias);
        Some(Arc::new(abi::PythonRuntime {
            interpreters: moved(unmoved.interpreters),
            code_type: moved(unmoved.code_type),
            bias: loaded.bias,
            image_start: moved(unmoved.image_start),
            ..unmoved
        }))
    }
}

impl Instance for abi::PythonRuntime {
    fn describe(&self, description: &mut abi::Languages) {
        description.python = *self;
    }
}
