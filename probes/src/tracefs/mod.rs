//! Reaches tracefs, mounted or not.
