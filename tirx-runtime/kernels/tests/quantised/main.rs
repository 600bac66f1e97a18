//! Tests of the family `quantised`.
