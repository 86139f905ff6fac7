//! Tracks a target's threads and descendants.
