//! Attaches programs to points, by the cheapest mechanism that the kernel allows.
