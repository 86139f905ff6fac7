//! An embeddable Linux tracing engine, scripted in Lua.
