//! Address spaces, as of any event's time.
