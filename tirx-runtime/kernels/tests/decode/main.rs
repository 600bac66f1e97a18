//! Tests of the family `decode`.
