//! The kernel's variables: addresses from kallsyms, and types from BTF.

use crate::error::{Error, Result};
use crate::kallsyms;
use crate::resolve::variable::{Home, Variable};
use crate::suggest::{printable, suggestion};
use crate::symbols::kernel::Line;
use crate::types::{Type, kernel_scope, module_scope};

/// Most kernels' BTF has only the per-CPU variables. These others have kept their types for years.
const WELL_KNOWN: [(&str, &str); 10] = [
    ("avenrun", "unsigned long[3]"),
    ("init_mm", "struct mm_struct"),
    ("init_net", "struct net"),
    ("init_task", "struct task_struct"),
    ("init_uts_ns", "struct uts_namespace"),
    ("jiffies", "unsigned long"),
    ("jiffies_64", "unsigned long long"),
    ("linux_banner", "char[]"),
    ("nr_cpu_ids", "unsigned int"),
    ("nr_threads", "int"),
];

/// What `NAME` or `MODULE:NAME` means. A bare name is the kernel's own, or else any module's.
pub(crate) fn variable(text: &str) -> Result<Variable> {
    let symbols = kallsyms::read()
        .map_err(|error| Error::probe(format!("cannot read /proc/kallsyms: {error}")))?;
    let lines = Vec::from_iter(symbols.lines().filter_map(Line::parse_with_absolute));
    let symbol = choose(&lines, text)?;
    if lines.iter().all(|it| it.address == 0) {
        return Err(Error::probe(
            "/proc/kallsyms hides the kernel's addresses; \
             run as root, with the sysctl kernel.kptr_restrict below 2",
        ));
    }
    let address_of = |name| Some(lines.iter().find(|it| it.name == name)?.address);
    let described = Type::of_kernel_variable(symbol.module, symbol.name);
    let is_between = |start, end| {
        let bounds = address_of(start).zip(address_of(end));
        bounds.is_some_and(|(start, end)| (start..end).contains(&symbol.address))
    };
    // A name that the linker's script makes, such as `jiffies`, may be listed as code.
    let is_function = symbol.is_code() && !is_between("_sdata", "_edata");
    let is_per_cpu = described.as_ref().is_some_and(|it| it.is_per_cpu)
        || is_between("__per_cpu_start", "__per_cpu_end")
        || symbol.module.is_some() && symbol.address.cast_signed() >= 0;
    let address = symbol.address;
    let home = match address_of("__per_cpu_offset") {
        Some(offsets) if is_per_cpu && !is_function => Home::PerCpu { address, offsets },
        _ if address.cast_signed() < 0 => Home::Kernel(address),
        _ => {
            return Err(Error::probe(format!(
                "{text} is not in the kernel's memory"
            )));
        }
    };
    let scope = symbol.module.and_then(|it| module_scope(it).ok());
    let scope = scope.or_else(|| kernel_scope().ok());
    let well_known = || {
        let mut known = WELL_KNOWN.iter().filter(|_| symbol.module.is_none());
        let (_, ty) = known.find(|(name, _)| *name == symbol.name)?;
        scope.as_ref()?.find_defined(ty).ok()
    };
    Ok(Variable {
        home,
        value: address,
        ty: described.map(|it| it.ty).or_else(well_known),
        scope,
        size: None,
        is_function,
    })
}

fn choose<'a>(lines: &'a [Line<'a>], text: &str) -> Result<&'a Line<'a>> {
    let (module, name) = match text.split_once(':') {
        Some((module, name)) => (Some(module.replace('-', "_")), name),
        None => (None, text),
    };
    let is_inside = |it: &&Line| {
        (module.as_deref()).is_none_or(|module| it.module.unwrap_or("vmlinux") == module)
    };
    let inside = || lines.iter().filter(is_inside);
    let mut found = Vec::from_iter(inside().filter(|it| it.name == name));
    if found.iter().any(|it| it.module.is_none()) {
        found.retain(|it| it.module.is_none());
    }
    found.dedup_by_key(|it| it.address);
    let name = printable(name);
    match found[..] {
        [only] => Ok(only),
        [] => {
            let cure = match lines.iter().any(|it| it.name == "init_task") {
                true => suggestion(&name, inside().map(|it| it.name)).unwrap_or_default(),
                false => "; it lists only functions, as it lacks CONFIG_KALLSYMS_ALL".into(),
            };
            let text = printable(text);
            Err(Error::probe(format!("the kernel has no symbol {text}{cure}")).absence())
        }
        [first, ..] => {
            let cure = match first.module {
                Some(module) if found.iter().any(|it| it.module != first.module) => {
                    format!("name the module, as in \"vmlinux:{module}:{name}\"")
                }
                _ => "take the address from /proc/kallsyms, and cast it".into(),
            };
            let count = found.len();
            Err(Error::probe(format!(
                "the kernel has {count} symbols called {name}; {cure}"
            )))
        }
    }
}
