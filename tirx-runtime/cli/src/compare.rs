//! Compares a buffer after the launch with the tensor that it is expected to equal.

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tirx_runtime::half::{bf16, f16};

use crate::launch::Expectation;

/// Reads an element, whose bytes are the low ones of a little-endian `u64`.
type Reader = fn(u64) -> f64;

fn reader(dtype: Dtype) -> Option<Reader> {
    Some(match dtype {
        Dtype::BOOL | Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => |bits| bits as f64,
        Dtype::I8 => |bits| (bits as i8).into(),
        Dtype::I16 => |bits| (bits as i16).into(),
        Dtype::I32 => |bits| (bits as i32).into(),
        Dtype::I64 => |bits| bits as i64 as f64,
        Dtype::F16 => |bits| f16::from_bits(bits as u16).into(),
        Dtype::BF16 => |bits| bf16::from_bits(bits as u16).into(),
        Dtype::F32 => |bits| f32::from_bits(bits as u32).into(),
        Dtype::F64 => f64::from_bits,
        _ => return None,
    })
}

/// An expectation that makes sense for its two tensors.
pub struct Comparison<'a> {
    pub expectation: &'a Expectation,
    expected: TensorView<'a>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        expectation: &'a Expectation,
        buffer: &TensorView,
        expected: TensorView<'a>,
    ) -> Result<Self, String> {
        let Expectation { buffer: name, equals, rtol, atol } = expectation;
        let describe = |tensor: &TensorView| format!("{:?} {:?}", tensor.dtype(), tensor.shape());
        let comparison = Self { expectation, expected };
        let expected = &comparison.expected;
        let same_type = comparison.is_exact() || buffer.dtype() == expected.dtype();
        if *rtol < 0.0 || *atol < 0.0 {
            Err(format!("the tolerances for `{name}` cannot be negative"))
        } else if !same_type || buffer.data().len() != expected.data().len() {
            Err(format!(
                "`{name}` is {}, so it cannot equal `{equals}`, which is {}",
                describe(buffer),
                describe(expected)
            ))
        } else if !comparison.is_exact() && reader(expected.dtype()).is_none() {
            Err(format!(
                "{:?} tensors can only be compared with both tolerances 0",
                expected.dtype()
            ))
        } else {
            Ok(comparison)
        }
    }

    fn is_exact(&self) -> bool {
        self.expectation.rtol == 0.0 && self.expectation.atol == 0.0
    }

    /// Says how `found` misses the expectation, if it does.
    pub fn mismatch(&self, found: &[u8]) -> Option<String> {
        let Expectation { buffer, equals, rtol, atol } = self.expectation;
        let (size, read) =
            (self.expected.dtype().bitsize().div_ceil(8), reader(self.expected.dtype()));
        let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let pairs = found.chunks(size).map(bits).zip(self.expected.data().chunks(size).map(bits));
        let mut wrong = pairs.enumerate().filter(|&(_, (found, expected))| match read {
            Some(read) if !self.is_exact() => !is_close(read(found), read(expected), *rtol, *atol),
            _ => found != expected,
        });
        let (index, (first_found, first_expected)) = wrong.next()?;
        let show = |bits: u64| match read {
            Some(read) => format!("{} ({bits:#x})", read(bits)),
            None => format!("{bits:#x}"),
        };
        Some(format!(
            "`{buffer}` differs from `{equals}` in {} of {} elements (rtol {rtol}, atol {atol}); element {index} is {}, not {}",
            wrong.count() + 1,
            found.len() / size,
            show(first_found),
            show(first_expected),
        ))
    }
}

/// An expected NaN or infinity is met only by its like.
fn is_close(found: f64, expected: f64, rtol: f64, atol: f64) -> bool {
    if expected.is_finite() {
        (found - expected).abs() <= atol + rtol * expected.abs()
    } else {
        found == expected || (found.is_nan() && expected.is_nan())
    }
}
