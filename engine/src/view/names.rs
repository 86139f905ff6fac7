//! Finds the type that a script names.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use mlua::{FromLuaMulti, IntoLuaMulti, Lua, MultiValue, Table};
use rustc_hash::FxHashMap;

use super::Views;
use super::layout::{Class, Layout};
use crate::compile::Codegen;
use crate::host::Host;
use crate::types::Function;
use crate::types::dwarf::DebugInfo;
use crate::types::{Type, TypeScope, kernel_scope};
use crate::{Error, Result};

/// Scripts can make any number of names, so the cache starts again at these sizes.
const MOST_NAMES: usize = 1 << 16;
const MOST_NAME_BYTES: usize = 4 << 20;

type Lookup = fn(&TypeScope, &str) -> tracelua_binary::Result<Type>;
/// By the address of the function, which is held, and the text.
type Found = FxHashMap<(usize, String), (Option<Arc<Function>>, Rc<Layout>)>;

#[derive(Default)]
pub(super) struct Names {
    target: OnceCell<Option<TypeScope>>,
    kernel: OnceCell<Result<TypeScope>>,
    found: RefCell<Found>,
    name_bytes: Cell<usize>,
    enums: RefCell<FxHashMap<Vec<(String, i64)>, Table>>,
}

impl Names {
    fn target(&self, host: &Host) -> Option<TypeScope> {
        let open = || {
            let target = host.target.as_ref()?;
            let path = match &target.command {
                Some(command) => command.path.clone(),
                None => PathBuf::from(format!("/proc/{}/exe", target.pid)),
            };
            Some(DebugInfo::of(&host.binaries.open(&path).ok()?)?.scope(None))
        };
        self.target.get_or_init(open).clone()
    }

    fn kernel(&self) -> Result<TypeScope> {
        self.kernel.get_or_init(|| Ok(kernel_scope()?)).clone()
    }

    /// Tries the probed file or the kernel, then the target's program, then the kernel. The script's
    /// own declarations come before each.
    fn search(
        &self,
        host: &Host,
        function: Option<&Arc<Function>>,
        text: &str,
        lookup: Lookup,
    ) -> Result<Type> {
        if let Some((path, name)) = text.split_once(':')
            && path.contains('/')
            && !path.contains(['{', '\n'])
            && !path.contains("/*")
        {
            let binary = host.binaries.open(Path::new(path))?;
            let lacking = || Error::file(format!("{path} has no debug info; build it with -g"));
            return Ok(lookup(
                &DebugInfo::of(&binary).ok_or_else(lacking)?.scope(None),
                name,
            )?);
        }
        let scopes: [&dyn Fn() -> Option<TypeScope>; 3] =
            [&|| function?.scope.clone(), &|| self.target(host), &|| {
                Some(self.kernel().unwrap_or_default())
            }];
        let (declared, mut errors) = (host.declarations.borrow().scope(), Vec::new());
        for scope in scopes.iter().filter_map(|scope| scope()) {
            match lookup(&declared.clone().or(&scope), text) {
                Ok(ty) => return Ok(ty),
                Err(error) => errors.push(error.to_string()),
            }
        }
        let helpful = errors.iter().find(|error| error.ends_with('?'));
        let mut message = helpful.or(errors.first()).cloned().unwrap_or_default();
        if let (None, Err(cause)) = (helpful, self.kernel()) {
            message = format!("{message}; {cause}");
        }
        Err(Error::script(message))
    }
}

fn cached(
    views: &Views,
    function: Option<&Arc<Function>>,
    key: String,
    find: impl FnOnce(&Names) -> Result<Type>,
) -> Result<Rc<Layout>> {
    let names = &views.names;
    let key = (function.map_or(0, |it| Arc::as_ptr(it).addr()), key);
    if let Some((_, layout)) = names.found.borrow().get(&key) {
        return Ok(layout.clone());
    }
    let layout = views.layouts.of(&find(names)?);
    let mut found = names.found.borrow_mut();
    if found.len() >= MOST_NAMES || names.name_bytes.get() >= MOST_NAME_BYTES {
        found.clear();
        names.name_bytes.set(0);
    }
    names.name_bytes.update(|bytes| bytes + key.1.len());
    found.insert(key, (function.cloned(), layout.clone()));
    Ok(layout)
}

/// `declare(text)`.
pub(super) fn declare(
    views: &Rc<Views>,
    lua: &Lua,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let (text, host) = (
        mlua::LuaString::from_lua_multi(arguments, lua)?,
        &views.memory.host,
    );
    if host.event().is_some() {
        let why =
            "the kernel must know a type before the hit; declare it outside the probe's action";
        return Err(Error::script(format!("declare: {why}")).into());
    }
    let program = views.names.target(host).unwrap_or_default();
    let declared = (host.declarations.borrow_mut()).add(&text.to_string_lossy(), program);
    let declared = declared.map_err(|error| Error::script(format!("declare: {error}")))?;
    views.names.found.borrow_mut().clear();
    views.layouts.clear();
    for warning in declared.warnings {
        host.notices.warn(format!("declare: {warning}"));
    }
    lua.create_table_from(declared.constants)?
        .into_lua_multi(lua)
}

/// Has the action compiled again if the script declares more.
pub(super) fn assume_declarations(cg: &mut Codegen) {
    let version = |lua: &Lua| {
        let views = lua.app_data_ref::<Weak<Views>>()?.upgrade()?;
        Some(views.memory.host.declarations.borrow().version())
    };
    let assumed = version(cg.lua());
    cg.assume(move |lua| version(lua) == assumed);
}

/// What `text` means in an action on `function`.
pub(super) fn layout(
    views: &Views,
    function: Option<&Arc<Function>>,
    text: &str,
) -> Result<Rc<Layout>> {
    let find =
        |names: &Names| names.search(&views.memory.host, function, text, TypeScope::find_defined);
    cached(views, function, format!("type {text}"), find)
}

/// What `text` means as the type of the variable of this name, whose own file is tried first.
pub(super) fn layout_near(
    views: &Views,
    function: Option<&Arc<Function>>,
    (variable, own): (&str, Option<&TypeScope>),
    text: &str,
) -> Result<Rc<Layout>> {
    let host = &views.memory.host;
    let find = |names: &Names| {
        let declared = host.declarations.borrow().scope();
        let near = own.and_then(|own| declared.or(own).find_defined(text).ok());
        near.map_or_else(
            || names.search(host, function, text, TypeScope::find_defined),
            Ok,
        )
    };
    cached(
        views,
        function,
        format!("variable {variable:?} {text}"),
        find,
    )
}

pub(super) fn task(views: &Views) -> Result<Rc<Layout>> {
    of_kernel(views, "struct task_struct")
}

/// The kernel's type, whatever the script and the target call by that name.
pub(super) fn of_kernel(views: &Views, text: &str) -> Result<Rc<Layout>> {
    let find = |names: &Names| Ok(names.kernel()?.find_defined(text)?);
    cached(views, None, format!("kernel {text}"), find)
}

/// The offset of a member, or of one within it: `f_path.dentry`.
pub(super) fn offset(mut layout: Rc<Layout>, path: &str) -> Result<u64> {
    let mut bits = 0u64;
    for name in path.split('.') {
        if !matches!(layout.class, Class::Record) {
            return Err(Error::script(format!(
                "'{}' is not a struct or union",
                layout.ty.name()
            )));
        }
        let member = layout
            .field(name.as_bytes())
            .map_err(Error::script)?
            .clone();
        bits = bits.wrapping_add(member.bit_offset);
        layout = layout.inner(&member.ty);
    }
    Ok(bits / 8)
}

/// From each name to its value, and from each value to its first name. Equal enums give one table.
pub(super) fn constants(
    views: &Views,
    lua: &Lua,
    function: Option<&Arc<Function>>,
    text: &str,
) -> Result<Table> {
    let find =
        |names: &Names| names.search(&views.memory.host, function, text, TypeScope::find_enum);
    let constants = cached(views, function, format!("enum {text}"), find)?
        .constants()
        .to_vec();
    let names = &views.names;
    if let Some(table) = names.enums.borrow().get(&constants) {
        return Ok(table.clone());
    }
    let fill = || {
        let table = lua.create_table()?;
        for (name, value) in constants.iter().rev() {
            table.raw_set(name.as_str(), *value)?;
            table.raw_set(*value, name.as_str())?;
        }
        mlua::Result::Ok(table)
    };
    let table = fill().map_err(Error::script)?;
    names.enums.borrow_mut().insert(constants, table.clone());
    Ok(table)
}
