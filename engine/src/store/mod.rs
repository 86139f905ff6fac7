//! Aggregations and maps.
