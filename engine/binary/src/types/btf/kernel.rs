//! Finds the BTF of the running kernel and of its modules.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::{fs, io};

use super::Btf;
use crate::types::model::{Member, Namespace, Node, Type, TypeSource};
use crate::types::scope::TypeScope;
use crate::{Error, Result};

const FOLDER: &str = "/sys/kernel/btf";

/// The kernel's own types never change, so whoever needs them shares one read-only copy.
static IN_USE: Mutex<Weak<Kernel>> = Mutex::new(Weak::new());

/// The kernel's types, then those of the modules that are loaded when one is first missed.
struct Kernel {
    vmlinux: Arc<Btf>,
    modules: OnceLock<Vec<Arc<Btf>>>,
}

pub fn kernel_scope() -> Result<TypeScope> {
    Ok(TypeScope::new(kernel()?))
}

/// A module's types, then the kernel's.
pub fn module_scope(name: &str) -> Result<TypeScope> {
    let kernel = kernel()?;
    let module = load(&name.replace(['-', '/'], "_"), Some(&kernel.vmlinux))?;
    Ok(TypeScope::new(module).or(&TypeScope::new(kernel)))
}

pub struct KernelVariable {
    pub ty: Type,
    pub is_per_cpu: bool,
}

impl Type {
    /// What BTF says of a variable of the kernel, or of a module.
    pub fn of_kernel_variable(module: Option<&str>, name: &str) -> Option<KernelVariable> {
        let vmlinux = &kernel().ok()?.vmlinux;
        let (ty, section) = match module {
            Some(module) => load(module, Some(vmlinux)).ok()?.variable(name)?,
            None => vmlinux.variable(name)?,
        };
        let is_per_cpu = section == ".data..percpu";
        Some(KernelVariable { ty, is_per_cpu })
    }
}

fn kernel() -> Result<Arc<Kernel>> {
    let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(kernel) = in_use.upgrade() {
        return Ok(kernel);
    }
    let kernel = Arc::new(Kernel {
        vmlinux: load("vmlinux", None)?,
        modules: OnceLock::new(),
    });
    *in_use = Arc::downgrade(&kernel);
    Ok(kernel)
}

fn load(name: &str, base: Option<&Arc<Btf>>) -> Result<Arc<Btf>> {
    let path = Path::new(FOLDER).join(name);
    let failure = |cause: &dyn std::fmt::Display| {
        let message = format!("cannot read types from {}: {cause}", path.display());
        Error::Kernel(message)
    };
    let data = fs::read(&path).map_err(|error| match (error.kind(), base) {
        (io::ErrorKind::NotFound, None) => failure(&"the kernel needs CONFIG_DEBUG_INFO_BTF=y"),
        (io::ErrorKind::NotFound, _) => failure(&"the module is not loaded, or has no BTF"),
        _ => failure(&error),
    })?;
    let btf = Btf::parse(data, base.cloned()).map_err(|cause| failure(&cause))?;
    Ok(Arc::new(btf))
}

impl Kernel {
    fn modules(&self) -> &[Arc<Btf>] {
        self.modules.get_or_init(|| {
            let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
            let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            let mut names: Vec<_> = names.filter(|name| name != "vmlinux").collect();
            names.sort();
            let load = |name: &String| load(name, Some(&self.vmlinux)).ok();
            names.iter().filter_map(load).collect()
        })
    }
}

impl TypeSource for Kernel {
    fn origin(&self) -> usize {
        self.vmlinux.origin()
    }

    fn node(self: Arc<Self>, id: u64) -> Node {
        self.vmlinux.clone().node(id)
    }

    fn members(self: Arc<Self>, id: u64) -> Vec<Member> {
        self.vmlinux.clone().members(id)
    }

    fn constants(&self, id: u64) -> Vec<(String, i64)> {
        self.vmlinux.constants(id)
    }

    fn find(self: Arc<Self>, namespace: Namespace, name: &str) -> Option<Type> {
        let find = |btf: &Arc<Btf>| btf.clone().find(namespace, name);
        find(&self.vmlinux).or_else(|| self.modules().iter().find_map(find))
    }

    fn names(&self, namespace: Namespace) -> Vec<String> {
        let all = [&self.vmlinux].into_iter().chain(self.modules());
        all.flat_map(|btf| btf.names(namespace)).collect()
    }
}
