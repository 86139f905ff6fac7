//! Lists the Lua files under `lib/` and `tools/`, so that adding one edits no list.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let mut code = String::new();
    for (constant, folder) in [("LIBRARIES", "lib"), ("TOOLS", "tools")] {
        println!("cargo::rerun-if-changed={folder}");
        code += &format!("const {constant}: &[Script] = &[\n");
        for name in lua_files(folder)? {
            let path = format!("/{folder}/{name}.lua");
            let source = format!("include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))");
            let _ = writeln!(code, "    Script {{ name: {name:?}, source: {source} }},");
        }
        code += "];\n";
    }
    let folder = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&folder).join("scripts.rs"), code)
}

fn lua_files(folder: &str) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let file = entry?.file_name();
        let name = file.to_str().and_then(|file| file.strip_suffix(".lua"));
        names.extend(name.filter(|name| !name.starts_with('.')).map(String::from));
    }
    names.sort();
    Ok(names)
}
