//! `path`: the name of a descriptor, or of one of the kernel's files. `bpf/text_path.h` finds it.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{
    CAPTURED_PATH, CaptureKind, PATH_ABSENT, PathOffsets, PathSource, RuntimeCall,
};
use tracelua_probes::code::{Condition, Operand};

use super::access::{Side, View};
use super::generate::as_view;
use super::{Views, argument, bad_argument, lua_view, names, replay};
use crate::captured::{self, present};
use crate::compile::{Builtin, Codegen, Compiled, Kinds, Stop, Value};
use crate::doc::Topic;
use crate::{Error, Result};

/// A lower integer is an address in the kernel, which must not pass for a bad descriptor.
const LOWEST_DESCRIPTOR: i64 = i32::MIN as i64;

pub(super) const BUILTIN: Builtin<Views> = Builtin {
    doc: Topic::Memory.doc(
        "path",
        "fun(file: integer|userdata|nil): string?",
        "The path of a descriptor of the event's process, or of a view of the kernel's `struct file`, \
         `path` or `dentry`, as `/proc/PID/fd` shows it: `/etc/passwd`, `socket:[1234]`, \
         `/tmp/x (deleted)`. It is `nil` for a descriptor that is not open. A path of over 4,095 bytes \
         has `...` for its first directories, which is counted.",
    ),
    call: Some(|views, lua, arguments| call(views, lua, arguments)?.into_lua_multi(lua)),
    compile: Some(compile),
};

fn source_of<W: Copy>(view: &View<W>) -> std::result::Result<(PathSource, W), String> {
    let name = view.type_name();
    let source = match name.as_str() {
        "struct file" => Some(PathSource::File),
        "struct path" => Some(PathSource::Path),
        "struct dentry" => Some(PathSource::Dentry),
        _ => None,
    };
    source.zip(view.address()).ok_or_else(|| {
        format!("bad argument #1 to 'path' (struct file, path or dentry expected, got {name})")
    })
}

fn call(views: &Views, lua: &Lua, arguments: MultiValue) -> mlua::Result<Option<mlua::LuaString>> {
    let value = arguments.front().cloned().unwrap_or_default();
    let (source, subject) = match (lua_view(&value), replay::as_integer(&value)) {
        (Some(view), _) => source_of(&view).map_err(mlua::Error::runtime)?,
        (_, Some(descriptor @ LOWEST_DESCRIPTOR..)) => (PathSource::Descriptor, descriptor),
        (_, Some(_)) => {
            return Err(mlua::Error::runtime(
                "bad argument #1 to 'path' (an address has no type; pass a view, such as \
                 args().file or cast(\"struct file\", address))",
            ));
        }
        _ if value.is_nil() => return Ok(None),
        _ => return Err(bad_argument("path", 1, "descriptor or view", &value)),
    };
    let host = &views.memory.host;
    let Some(event) = host.event() else {
        return match source {
            PathSource::Descriptor => path_now(lua, present::process(host)?, subject),
            _ => Err(mlua::Error::runtime(
                "path() of a view works only in the action of a probe",
            )),
        };
    };
    let key = CAPTURED_PATH + source as u64;
    let Some(capture) = event.find(CaptureKind::Value, key, subject as u64) else {
        offsets(views)?;
        let why = "the path was not captured at the event; --explain says why";
        return Err(captured::missing(host, lua, why));
    };
    let found = (views.memory.take_up(capture)).filter(|it| it.flags & PATH_ABSENT == 0);
    found.map(|it| lua.create_string(it.bytes)).transpose()
}

fn path_now(lua: &Lua, pid: u32, descriptor: i64) -> mlua::Result<Option<mlua::LuaString>> {
    match std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")) {
        Ok(path) => lua.create_string(path.as_os_str().as_bytes()).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(mlua::Error::runtime(format!(
            "cannot name descriptor {descriptor} of process {pid}: {error}"
        ))),
    }
}

fn compile(views: &Rc<Views>, cg: &mut Codegen, arguments: &[Value]) -> Compiled<Vec<Value>> {
    let path = cg.each(&argument(arguments, 0), &mut |cg, value| {
        let (source, subject) = match as_view(value) {
            Some(view) => source_of(&view).map_err(|message| cg.fail(message))?,
            None if value.is_nil() => return Ok(Value::NIL),
            None if cg.kinds(value) == Kinds::STRING => return Err(Stop::Raises),
            None => {
                let descriptor = Codegen::integer(cg, value);
                let descriptor = cg.check_capture(descriptor)?;
                let lowest = Operand::Const(LOWEST_DESCRIPTOR);
                cg.guard(Condition::GreaterOrEqual, descriptor, lowest)?;
                (PathSource::Descriptor, descriptor)
            }
        };
        let offsets = offsets(views).map_err(|error| cg.fail(error.to_string()))?;
        let words: [i64; size_of::<PathOffsets>() / 8] = bytemuck::cast(offsets);
        let first = cg.slots(&words.map(Operand::Const));
        cg.call(RuntimeCall::PathOffsets(first));
        let source = Operand::Const(source as i64);
        Ok(cg.read_kernel_text("a path", |flags| RuntimeCall::Path(source, subject, flags)))
    });
    Ok(vec![path?])
}

fn offsets(views: &Views) -> Result<PathOffsets> {
    let at = |record: &str, member: &str| {
        let layout = names::of_kernel(views, &format!("struct {record}"));
        let offset = layout.and_then(|layout| names::offset(layout, member));
        let offset = offset.and_then(|it| u16::try_from(it).map_err(Error::script));
        offset.map_err(|error| Error::script(format!("path() cannot work on this kernel: {error}")))
    };
    Ok(PathOffsets {
        task_files: at("task_struct", "files")?,
        files_table: at("files_struct", "fdt")?,
        table_size: at("fdtable", "max_fds")?,
        table_files: at("fdtable", "fd")?,
        file_path: at("file", "f_path")?,
        path_mount: at("path", "mnt")?,
        path_dentry: at("path", "dentry")?,
        dentry_sequence: at("dentry", "d_seq")?,
        dentry_hashed: at("dentry", "d_hash.pprev")?,
        dentry_parent: at("dentry", "d_parent")?,
        dentry_name: at("dentry", "d_name.name")?,
        dentry_name_length: at("dentry", "d_name.len")?,
        dentry_inode: at("dentry", "d_inode")?,
        dentry_operations: at("dentry", "d_op")?,
        dentry_super: at("dentry", "d_sb")?,
        dentry_private: at("dentry", "d_fsdata")?,
        operations_name: at("dentry_operations", "d_dname")?,
        mount_public: at("mount", "mnt")?,
        mount_root: at("vfsmount", "mnt_root")?,
        mount_parent: at("mount", "mnt_parent")?,
        mount_point: at("mount", "mnt_mountpoint")?,
        super_magic: at("super_block", "s_magic")?,
        super_root: at("super_block", "s_root")?,
        inode_number: at("inode", "i_ino")?,
        inode_private: at("inode", "i_private")?,
        namespace_operations: at("ns_common", "ops")?,
        namespace_name: at("proc_ns_operations", "name")?,
        // A kernel without the type has no such files.
        buffer_name: at("dma_buf", "name").unwrap_or_default(),
    })
}
