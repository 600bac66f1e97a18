//! Unsigned keys that are ordered as numbers are.

use tirx_runtime::prelude::*;

#[device]
pub(super) mod keys {
    const SIGN: u32 = 1 << 31;

    pub trait Ordered {
        fn key(self) -> u32;
    }

    impl Ordered for u32 {
        fn key(self) -> u32 {
            self
        }
    }

    impl Ordered for i32 {
        fn key(self) -> u32 {
            self as u32 ^ SIGN
        }
    }

    impl Ordered for f32 {
        fn key(self) -> u32 {
            if self.is_nan() { u32::MAX } else { ascending(self) }
        }
    }

    /// Both zeros get one key, and low bits that are zero in `x` are zero in the key.
    fn ascending(x: f32) -> u32 {
        let bits = x.to_bits();
        if bits < SIGN { bits + SIGN } else { bits.wrapping_neg() }
    }

    /// The key that puts the largest logit first, and NaN with negative infinity.
    pub fn rank_of(logit: f32) -> u32 {
        ascending(-maximum(logit, f32::NEG_INFINITY))
    }

    /// The inverse of `rank_of`.
    pub fn logit_of(rank: u32) -> f32 {
        -f32::from_bits(if rank >= SIGN { rank - SIGN } else { rank.wrapping_neg() })
    }
}
