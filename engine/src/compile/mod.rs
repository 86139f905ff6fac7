//! Compiles actions from Lua bytecode.
