//! The Lua libraries and tools that ship with tracelua.
