//! What a script prints or saves, and its formats.
