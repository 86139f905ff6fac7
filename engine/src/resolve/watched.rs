//! Turns the place of a watchpoint into its hook.

use std::sync::{Arc, OnceLock};

use tracelua_probes::abi::{Location, WATCHED_ADDRESS};
use tracelua_probes::{Locate, Point, Watch, Watched, mappings};

use super::variable::{Home, Variable};
use crate::binary::Binaries;
use crate::error::{Error, Result};
use crate::hook::{Hook, Resolved};
use crate::suggest::quoted_suggestion;
use crate::types::{Function, Parameter, Shape, Type};

/// What a watchpoint's options and target say.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub size: Option<u64>,
    pub includes_reads: bool,
    /// `None` for the processes of a cgroup.
    pub pid: Option<u32>,
    /// Whether the process's descendants are watched too.
    pub has_family: bool,
    pub is_held: bool,
}

/// A variable, or a part of one.
struct Part {
    offset: u64,
    size: Option<u64>,
    ty: Option<Type>,
}

/// An address in one process, with the size and type of what is there, if a view says.
pub(crate) fn address(
    address: u64,
    viewed: Option<(Option<u64>, Option<Type>)>,
    request: Request,
) -> Result<Resolved> {
    let name = format!("{address:#x}");
    // Five levels of page tables end here.
    if address >> 56 != 0 || address == 0 {
        return Err(Error::probe(format!(
            "{name} is not an address in a process; the kernel's memory cannot be watched"
        )));
    }
    let (size, ty) = viewed.unwrap_or((Some(8), None));
    let (size, ty) = Part {
        offset: 0,
        size,
        ty,
    }
    .covered(&name, address, request)?;
    let first_stack = OnceLock::new();
    let locate = move |pid| {
        let stack = mappings::start_of_stack(pid)?;
        (*first_stack.get_or_init(|| stack) == stack).then_some(address)
    };
    Ok(hook(
        &name,
        name.clone(),
        (size, ty),
        request,
        Box::new(locate),
    ))
}

/// A variable with its fields and indexes, such as `settings.limits[2]`.
pub(crate) fn variable(
    text: &str,
    request: Request,
    binaries: Arc<Binaries>,
    find: impl Fn(&str) -> Result<Variable>,
) -> Result<Resolved> {
    if text.starts_with("vmlinux:") {
        return Err(Error::probe("the kernel's memory cannot be watched"));
    }
    let (variable, length) = split(text, find)?;
    let (image, route) = match variable.home.clone() {
        Home::File(image, route) if !route.is_per_thread => (image, route),
        _ => {
            return Err(Error::probe(format!(
                "each thread has its own {text}; watch one, by the address that uaddr gives in an action"
            )));
        }
    };
    let mut part = Part {
        offset: 0,
        size: variable.size.or_else(|| variable.ty.as_ref()?.size()),
        ty: variable.ty,
    };
    let mut done = length;
    while let Some(rest) = text.get(done + 1..) {
        let end = rest.find(['.', '[']).map_or(text.len(), |at| done + 1 + at);
        part = part.step(&text[..done], &text[done..end])?;
        done = end;
    }
    let (size, ty) = part.covered(text, variable.value, request)?;
    let (file, offset) = (image.binary.clone(), part.offset);
    let identity = format!("{:?} {route:?} {offset}", file.identity());
    let locate = move |pid| Some(image.follow(route, &binaries, pid)?.wrapping_add(offset));
    Ok(Resolved {
        binaries: vec![file],
        ..hook(text, identity, (size, ty), request, Box::new(locate))
    })
}

/// The variable that a place starts with, and the length of its name, which in Go has dots itself.
fn split(text: &str, find: impl Fn(&str) -> Result<Variable>) -> Result<(Variable, usize)> {
    let start = text.rfind(':').map_or(0, |at| at + 1);
    let marks = text.rmatch_indices(['.', '[']).map(|(at, _)| at);
    let mut failure = None;
    for length in [text.len()]
        .into_iter()
        .chain(marks.filter(|&at| at > start))
    {
        let name = &text[..length];
        let error = match find(name) {
            Ok(it) if it.is_function => Error::probe(format!("{name} is a function; use uprobe")),
            Ok(variable) => return Ok((variable, length)),
            Err(error) if error.is_absence() => error,
            Err(error) => return Err(error),
        };
        failure = failure
            .filter(|it: &Error| it.to_string().ends_with('?'))
            .or(Some(error));
    }
    Err(failure.expect("the whole text was tried"))
}

impl Part {
    /// How many bytes to watch, and the type of their value, if it is a number or a pointer.
    fn covered(&self, name: &str, base: u64, request: Request) -> Result<(u8, Option<Type>)> {
        let unknown = || Error::probe(format!("the size of {name} is not known; give size="));
        let size = request.size.or(self.size).ok_or_else(unknown)?;
        let size = coverable(name, base.wrapping_add(self.offset), size)?;
        let ty = self.ty.clone().filter(|_| self.size == Some(size.into()));
        let ty = ty.filter(|it| match it.shape() {
            Shape::Float { .. } => request.size.is_none(),
            shape => matches!(shape, Shape::Integer { .. } | Shape::Pointer(_)),
        });
        Ok((size, ty))
    }

    /// `step` is `.field` or `[index]`, and `name` is what leads here.
    fn step(&self, name: &str, step: &str) -> Result<Self> {
        let fail = |why: String| Error::probe(format!("{name} {why}"));
        let ty = self.ty.as_ref().ok_or_else(|| {
            fail(
                "has no debug info, so its parts are not known; watch an address from uaddr".into(),
            )
        })?;
        let (offset, inner) = match (ty.shape(), step.strip_prefix('.')) {
            (Shape::Record, Some(field)) => {
                let fields = ty.fields();
                let Some(member) = fields.iter().find(|it| it.name.as_deref() == Some(field))
                else {
                    let names = fields.iter().filter_map(|it| it.name.as_deref());
                    let cure = quoted_suggestion(field, names).unwrap_or_default();
                    return Err(fail(format!("has no field '{field}'{cure}")));
                };
                if member.bit_size.is_some() {
                    return Err(fail(format!(
                        "has '{field}' as a bitfield, and a debug register covers whole bytes; watch their address"
                    )));
                }
                (member.bit_offset / 8, member.ty.clone())
            }
            (Shape::Array { element, count }, None) => {
                let index = step
                    .strip_suffix(']')
                    .and_then(|it| it[1..].parse::<u64>().ok());
                let index = index.filter(|&index| count.is_none_or(|count| index < count));
                let offset = index.and_then(|index| index.checked_mul(element.size()?));
                (
                    offset.ok_or_else(|| fail(format!("has no element {step}")))?,
                    element,
                )
            }
            (Shape::Pointer(_), _) => {
                return Err(fail(
                    "is a pointer, which may change; in an action, watch the address that it holds"
                        .into(),
                ));
            }
            _ => return Err(fail(format!("is a '{}', which has no {step}", ty.name()))),
        };
        Ok(Self {
            offset: self.offset.wrapping_add(offset),
            size: inner.size(),
            ty: Some(inner),
        })
    }
}

/// The size, if one debug register can cover these bytes.
fn coverable(name: &str, address: u64, size: u64) -> Result<u8> {
    if !matches!(size, 1 | 2 | 4 | 8) {
        return Err(Error::probe(format!(
            "a debug register covers 1, 2, 4 or 8 bytes, not the {size} of {name}; \
             name a field or an element, or give such a size="
        )));
    }
    if !address.is_multiple_of(size) {
        return Err(Error::probe(format!(
            "a debug register cannot cover {size} bytes at {name}, whose address is not a multiple \
             of {size}; size={} covers the first of them",
            1 << address.trailing_zeros()
        )));
    }
    Ok(size as u8)
}

fn hook(
    name: &str,
    identity: String,
    (size, ty): (u8, Option<Type>),
    request: Request,
    locate: Locate,
) -> Resolved {
    let in_memory = Location::memory(WATCHED_ADDRESS, 0);
    let location = match ty.as_ref().map(Type::shape) {
        Some(Shape::Float { .. }) => Location::MISSING,
        Some(Shape::Integer { signed, .. }) => in_memory.narrowed(size, signed),
        _ => in_memory.narrowed(size, false),
    };
    let parameter = |name: &str, ty, location| Parameter {
        name: Some(name.into()),
        ty,
        location,
        text: None,
    };
    let function = Function {
        name: name.into(),
        spec: format!("watchpoint:{name}"),
        typed_by: Some("the place"),
        parameters: vec![
            parameter("value", ty, location),
            parameter("address", None, Location::register(WATCHED_ADDRESS, 0)),
        ],
        ..Function::default()
    };
    let watched = Watched {
        identity: format!("{identity} {:?} {}", request.pid, request.has_family),
        size,
        includes_reads: request.includes_reads,
    };
    Resolved {
        hooks: vec![Hook {
            point: Point::Watchpoint(Watch::new(watched, request.is_held, locate)),
            roles: 0,
            call: [0; 2],
            is_entry: true,
            function: Arc::new(function),
        }],
        ..Resolved::default()
    }
}
