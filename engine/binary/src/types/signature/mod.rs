//! Where a function's parameters and result are at a probe.

mod aarch64;
mod convention;
mod dialects;
mod go;
mod rust;
#[cfg(test)]
pub(super) mod tests;
mod user;
mod x86_64;

use tracelua_abi::{Location, MAX_ARGUMENTS};

use super::model::Node;
use super::{Prototype, Shape, Type, TypeScope, kernel_scope, module_scope};
use crate::types::{Function, Local, Parameter};
use crate::{Error, Result};
pub(super) use convention::CallingConvention;
pub use convention::ValueLocation;
use convention::{Language, Layout};
pub use user::{CodePosition, Place, user};

/// One argument of an event is kept for a return probe's result.
pub const MAX_FETCHED: usize = MAX_ARGUMENTS - 1;

/// A further piece of a struct that is passed in registers. The parameter's own location has the
/// piece at offset zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub parameter: usize,
    pub offset: u64,
    pub location: Location,
}

impl Part {
    /// As `parameter`: the address at which the caller wants the result.
    pub const RESULT: usize = usize::MAX;
}

/// The value of `types=`.
#[derive(Clone, Debug)]
pub struct GivenPrototype {
    pub text: String,
    /// The script's own types, which come before the probed file's.
    pub declared: TypeScope,
}

impl GivenPrototype {
    fn parse(&self, scope: &TypeScope) -> Result<Prototype> {
        prototype(&self.text, &self.declared.clone().or(scope))
    }
}

/// A kernel function, with locations that hold at its entry.
pub fn kernel(
    module: Option<&str>,
    name: &str,
    declared: Option<&GivenPrototype>,
) -> Result<Function> {
    let scope = module.and_then(|module| module_scope(module).ok());
    let scope = scope.or_else(|| kernel_scope().ok()).unwrap_or_default();
    let declared = declared.map(|given| given.parse(&scope)).transpose()?;
    let source_name = name.split('.').next().unwrap_or(name);
    let from_btf = || Some((as_prototype(&scope.function(source_name)?)?, "BTF"));
    let mut function = match declared.map(|it| (it, "types=")).or_else(from_btf) {
        Some((prototype, typed_by)) => {
            let mut layout = CallingConvention::HOST.lay_out(&prototype, Language::C);
            if is_clone(name) {
                layout.lose_parameters();
            }
            assemble(&prototype, layout, typed_by)
        }
        None => untyped(Language::C, !is_clone(name)),
    };
    function.name = name.to_owned();
    function.scope = Some(scope);
    Ok(function)
}

/// The function for a probe that is `by` bytes after the address that it was described at, or
/// `None` if that changes nothing. The address of a global is relative to the instruction.
pub fn moved(function: &Function, by: i64) -> Option<Function> {
    let pointer = CallingConvention::HOST.instruction_pointer;
    let (mut parameters, mut parts) = (function.parameters.clone(), function.parts.clone());
    let locations = parameters.iter_mut().map(|it| &mut it.location);
    let locations = locations.chain(parts.iter_mut().map(|it| &mut it.location));
    let relative = locations.filter(|it| it.register == pointer && by != 0);
    let count = relative
        .map(|it| it.offset = it.offset.wrapping_sub(by))
        .count();
    (count > 0).then(|| Function {
        parameters,
        parts,
        ..function.clone()
    })
}

/// Such as `(int fd, void *buf, size_t count) -> ssize_t`.
pub fn describe(function: &Function) -> String {
    let declare = |parameter: &Parameter| {
        let name = parameter.name.as_deref().unwrap_or_default();
        match &parameter.ty {
            Some(ty) => Some(ty.declare(name)),
            None => parameter.name.clone(),
        }
    };
    let mut list: Vec<_> = function.parameters.iter().map_while(declare).collect();
    if list.len() < function.parameters.len() {
        list.push("...".to_owned());
    }
    let result = function.result.as_ref().and_then(|it| it.ty.as_ref());
    let result = result.map(|ty| format!(" -> {}", ty.name()));
    format!("({}){}", list.join(", "), result.unwrap_or_default())
}

/// Gives `location` the width and sign of a scalar type. A float cannot be had.
pub fn narrow(location: Location, ty: &Type) -> Location {
    match ty.shape() {
        _ if location.is_missing() => location,
        Shape::Integer { bytes, signed } => location.narrowed(bytes.min(8) as u8, signed),
        Shape::Pointer(_) | Shape::Function(_) => location,
        _ => Location::MISSING,
    }
}

/// Whether the compiler made this symbol with a parameter list of its own choosing.
fn is_clone(symbol: &str) -> bool {
    let mut suffixes = symbol.split('.').skip(1);
    suffixes.any(|suffix| {
        matches!(
            suffix,
            "constprop" | "isra" | "part" | "specialized" | "argprom" | "argelim"
        )
    })
}

fn as_prototype(ty: &Type) -> Option<Prototype> {
    match ty.shape() {
        Shape::Function(prototype) => Some(prototype),
        _ => None,
    }
}

/// Parses the value of `types=`.
fn prototype(text: &str, scope: &TypeScope) -> Result<Prototype> {
    let bad = |cause: &dyn std::fmt::Display| Error::Probe(format!("types=: {cause}"));
    let ty = scope.find(text).map_err(|error| bad(&error))?;
    let example = "is not a prototype such as 'int(char *path, long)'";
    let prototype = as_prototype(&ty).ok_or_else(|| bad(&format!("'{text}' {example}")))?;
    let parameters = prototype.parameters.iter().map(|(_, ty)| ty);
    for ty in parameters.chain([&prototype.result]) {
        if let Node::Declared(namespace, name, _) = ty.definition()
            && ty.size().is_none()
        {
            return Err(bad(&scope.unknown(namespace, &name)));
        }
    }
    Ok(prototype)
}

fn unnamed(location: Location) -> Parameter {
    Parameter {
        name: None,
        ty: None,
        location,
        text: None,
    }
}

/// The argument registers, if the function is known to be called by the convention.
fn untyped(language: Language, conventional: bool) -> Function {
    let machine = CallingConvention::HOST;
    let in_register = |&register: &u8| unnamed(Location::register(register, 0));
    let registers = machine.argument_registers(language).iter();
    let count = if conventional { MAX_FETCHED } else { 0 };
    Function {
        parameters: registers.take(count).map(in_register).collect(),
        result: Some(in_register(&machine.result_registers[0])),
        ..Function::default()
    }
}

/// The parameter that an action gets, and the rest of its pieces.
fn parameter(ty: &Type, placement: ValueLocation) -> (Parameter, Vec<(u64, Location)>) {
    let is_record = matches!(ty.shape(), Shape::Record);
    let (mut ty, mut rest) = (ty.clone(), Vec::new());
    let location = match placement {
        ValueLocation::Pieces(pieces) => {
            let first = pieces.iter().find(|(offset, _)| *offset == 0);
            let first = first.map_or(Location::MISSING, |&(_, location)| location);
            if is_record {
                rest.extend(pieces.into_iter().filter(|(offset, _)| *offset > 0));
                first
            } else {
                narrow(first, &ty)
            }
        }
        ValueLocation::At(address) if matches!(ty.shape(), Shape::Array { .. }) => address,
        ValueLocation::At(address) if is_record => {
            ty = Type::built(Node::InMemory(ty));
            address
        }
        ValueLocation::At(address) => narrow(convention::load(address), &ty),
    };
    let ty = Some(ty);
    (
        Parameter {
            ty,
            ..unnamed(location)
        },
        rest,
    )
}

fn result(name: Option<&str>, ty: &Type, place: ValueLocation) -> Local {
    Local {
        name: name.unwrap_or_default().to_owned(),
        ty: ty.clone(),
        place,
        is_as_passed: false,
    }
}

fn assemble(prototype: &Prototype, layout: Layout, typed_by: &'static str) -> Function {
    let mut function = Function {
        typed_by: Some(typed_by),
        ..Function::default()
    };
    let placed = prototype.parameters.iter().zip(layout.parameters);
    for (index, ((name, ty), placement)) in placed.take(MAX_FETCHED).enumerate() {
        let (parameter, rest) = parameter(ty, placement);
        let name = name.clone();
        function.parameters.push(Parameter { name, ..parameter });
        function
            .parts
            .extend(rest.into_iter().map(|(offset, location)| Part {
                parameter: index,
                offset,
                location,
            }));
    }
    if prototype.variadic {
        let spare = layout.spare.into_iter();
        function.parameters.extend(spare.map(unnamed));
        function.parameters.truncate(MAX_FETCHED);
    }
    function
        .parts
        .extend(layout.result_address.map(|location| Part {
            parameter: Part::RESULT,
            offset: 0,
            location,
        }));
    let room = MAX_FETCHED - function.parameters.len();
    function.parts.truncate(room);
    if !matches!(prototype.result.shape(), Shape::Void) {
        let whole = result(None, &prototype.result, layout.result.clone());
        function.results.push(whole);
    }
    let place = layout.result_address.map(|_| Location::MISSING);
    let place = place.map_or(layout.result, ValueLocation::At);
    function.result = Some(parameter(&prototype.result, place).0);
    function
}
