//! Tests of the family `gemm`.
