//! Tests of the family `transformer`.
