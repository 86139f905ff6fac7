//! The kernel side of tracelua: its BPF runtime, loading and attaching.
