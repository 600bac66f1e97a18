//! How each of GGUF's block formats stores its weights.
//!
//! A format decodes *slabs* of 128 weights, a row of a tile each, from bytes in shared memory. It
//! works on words that hold two neighbouring weights, which is how an MMA's operand pairs them.

use tirx_runtime::prelude::*;

#[device]
pub mod formats {
    /// The weights in a slab.
    pub const SLAB: usize = 128;

    /// The bytes of `R` slabs.
    pub struct Slabs<const R: usize, const BYTES: usize> {
        pub bytes: Shared<u8, BYTES>,
        /// Where each slab's first block starts. It is even if the blocks' size is.
        pub starts: Tile<u32, R, 1, 1, 1>,
        /// Which half of a block of 256 each slab is.
        pub halves: Tile<u32, R, 1, 1, 1>,
        /// The weights from each slab's start to the end of its row.
        pub remaining: Tile<i32, R, 1, 1, 1>,
    }

    impl<const R: usize, const BYTES: usize> Slabs<R, BYTES> {
        /// The two bytes at an even `offset`.
        fn two<I>(&self, offset: I) -> impl Sized {
            gather(view(self.bytes, dtype = u16), (self.starts / 2 + offset / 2,))
        }

        /// The four bytes at `offset`, where that and the blocks' size are multiples of 4.
        fn four<I>(&self, offset: I) -> impl Sized {
            gather(view(self.bytes, dtype = u32), (self.starts / 4 + offset / 4,))
        }

        /// The two bytes at an even `offset`, each in its own half of a word.
        fn pair<I>(&self, offset: I) -> impl Sized {
            spread(self.two(offset))
        }

        /// The scale at `offset` for the weights from `first` on. Past the end of a row it is zero,
        /// since those bytes may be anything.
        fn scale<I, J>(&self, offset: I, first: J) -> impl Sized {
            bitcast::<f16>(where_((first as i32) < self.remaining, self.two(offset), 0))
        }
    }

    /// The numbers `0..count` along dimension `dim` of four.
    fn along(dim: usize, count: usize) -> impl Sized {
        let extent = |it: usize| if it == dim { count } else { 1 };
        reshape(arange::<u32>(count), [1, extent(1), extent(2), extent(3)])
    }

    fn spread(bytes: u16) -> u32 {
        let mut pair = 0u32;
        ptx!(prmt.b32(pair, bytes as u32, 0u32, 0x4140u32));
        pair
    }

    /// `into`, with the bits of `from` that `mask` selects in each half. ptxas makes two
    /// instructions of this if both `mask` and `into` are constants.
    fn insert(into: u32, from: u32, mask: u32) -> u32 {
        let mut merged = 0u32;
        ptx!(lop3.b32(merged, from, mask * 0x0001_0001, into, 0xea));
        merged
    }

    /// The number of type `T` whose last bit is worth 1.
    fn base<T>() -> f32 {
        1.0 / T::EPSILON as f32
    }

    /// The low four bits of each half of `pairs`, under the exponent of [`base`]. That converts a
    /// level of up to 7 bits with no conversion instruction.
    fn low_nibbles<T, I>(pairs: I) -> impl Sized {
        insert((base::<T>() as T).to_bits() as u32 * 0x0001_0001, pairs, 0x0f)
    }

    /// Such pairs as floats, minus `zero`.
    fn levels<T, I>(pairs: I, zero: u32) -> impl Sized {
        bitcast::<T>(pairs) - (base::<T>() + zero as f32) as T
    }

    /// A way to store weights in blocks.
    pub trait Format {
        /// The weights in a block.
        const WEIGHTS: usize;
        /// The bytes of a block.
        const BYTES: usize;

        /// The weights of each slab in order, along all dimensions but the first.
        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized;
    }

    /// The levels of four blocks of 32, whose 16 bytes at `offset` hold the first 16 in their low
    /// halves, and the rest above.
    fn nibbles<T, const R: usize, const B: usize>(
        slabs: &Slabs<R, B>,
        block_bytes: usize,
        offset: u32,
    ) -> impl Sized {
        let pairs = slabs.pair(along(1, 4) * block_bytes as u32 + offset + 2 * along(3, 8));
        low_nibbles::<T, _>(pairs >> (4 * along(2, 2)))
    }

    /// Pairs whose fifth bits are those of the same levels, from a word at `offset`.
    fn fifth_bits<const R: usize, const B: usize>(
        slabs: &Slabs<R, B>,
        block_bytes: usize,
        offset: u32,
    ) -> impl Sized {
        let bits = slabs.two(along(1, 4) * block_bytes as u32 + offset + 2 * along(2, 2)) as u32;
        (bits | bits << 15).rotate_right(2 * along(3, 8) + 28)
    }

    /// The `f16` at `offset` in each of four blocks of 32.
    fn block_scales<T, const R: usize, const B: usize>(
        slabs: &Slabs<R, B>,
        block_bytes: usize,
        offset: u32,
    ) -> impl Sized {
        slabs.scale(along(1, 4) * block_bytes as u32 + offset, 32 * along(1, 4)) as T
    }

    pub struct Q4_0;

    impl Format for Q4_0 {
        const WEIGHTS: usize = 32;
        const BYTES: usize = 18;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            levels::<T, _>(nibbles::<T, R, B>(slabs, Self::BYTES, 2), 8)
                * block_scales::<T, R, B>(slabs, Self::BYTES, 0)
        }
    }

    pub struct Q5_0;

    impl Format for Q5_0 {
        const WEIGHTS: usize = 32;
        const BYTES: usize = 22;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            let pairs = insert(
                nibbles::<T, R, B>(slabs, Self::BYTES, 6),
                fifth_bits(slabs, Self::BYTES, 2),
                0x10,
            );
            levels::<T, _>(pairs, 16) * block_scales::<T, R, B>(slabs, Self::BYTES, 0)
        }
    }

    pub struct Q5_1;

    impl Format for Q5_1 {
        const WEIGHTS: usize = 32;
        const BYTES: usize = 24;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            let pairs = insert(
                nibbles::<T, R, B>(slabs, Self::BYTES, 8),
                fifth_bits(slabs, Self::BYTES, 4),
                0x10,
            );
            let [scales, minima] =
                [0, 2].map(|offset| block_scales::<T, R, B>(slabs, Self::BYTES, offset));
            levels::<T, _>(pairs, 0).mul_add(scales, minima)
        }
    }

    pub struct Q8_0;

    impl Format for Q8_0 {
        const WEIGHTS: usize = 32;
        const BYTES: usize = 34;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            let bytes = slabs.two(along(1, 4) * Self::BYTES as u32 + 2 + 2 * along(3, 16));
            bitcast::<i8>(bytes) as T * block_scales::<T, R, B>(slabs, Self::BYTES, 0)
        }
    }

    /// Applies the scales and minima that Q4_K and Q5_K give each 32 levels. Those have 6 bits: in
    /// a block's first half they are the low bits of two words, and in the second half the rest.
    fn scale_k<T, I, const R: usize, const B: usize>(slabs: &Slabs<R, B>, pairs: I) -> impl Sized {
        let factors = |which: u32| {
            let (own, rest) = (slabs.four(4 + 4 * which), slabs.four(12) >> (4 * which));
            let second = rest & 0x0f0f_0f0f | (own >> 2) & 0x3030_3030;
            let bytes = bitcast::<u8>(where_(slabs.halves == 0, own & 0x3f3f_3f3f, second));
            reshape((bytes as f16 * slabs.scale(2 * which, 0)) as T, [R, 2, 2, 1])
        };
        levels::<T, _>(pairs, 0).mul_add(factors(0), -factors(1))
    }

    /// The low bits of Q4_K and Q5_K, where each 32 bytes hold 32 levels and then the next 32 above.
    fn nibbles_k<T, const R: usize, const B: usize>(
        slabs: &Slabs<R, B>,
        offset: u32,
    ) -> impl Sized {
        let pairs = slabs.pair(64 * slabs.halves + (offset + 32 * along(1, 2) + 2 * along(3, 16)));
        low_nibbles::<T, _>(pairs >> (4 * along(2, 2)))
    }

    #[allow(non_camel_case_types)]
    pub struct Q4_K;

    impl Format for Q4_K {
        const WEIGHTS: usize = 256;
        const BYTES: usize = 144;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            scale_k::<T, _, R, B>(slabs, nibbles_k::<T, R, B>(slabs, 16))
        }
    }

    #[allow(non_camel_case_types)]
    pub struct Q5_K;

    impl Format for Q5_K {
        const WEIGHTS: usize = 256;
        const BYTES: usize = 176;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            let high = slabs.pair(16 + 2 * along(3, 16)) << (4 - 4 * slabs.halves);
            let fifth = high >> (2 * along(1, 2) + along(2, 2));
            scale_k::<T, _, R, B>(slabs, insert(nibbles_k::<T, R, B>(slabs, 48), fifth, 0x10))
        }
    }

    #[allow(non_camel_case_types)]
    pub struct Q6_K;

    impl Format for Q6_K {
        const WEIGHTS: usize = 256;
        const BYTES: usize = 210;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            let low = slabs.pair(64 * slabs.halves + (32 * along(2, 2) + 2 * along(3, 16)));
            let high = slabs.pair(32 * slabs.halves + (128 + 2 * along(3, 16))) << 4;
            let high = high >> (4 * along(1, 2) + 2 * along(2, 2));
            let levels = levels::<T, _>(
                insert(low_nibbles::<T, _>(low >> (4 * along(1, 2))), high, 0x30),
                32,
            );
            let scales = bitcast::<i8>(slabs.two(8 * slabs.halves + (192 + 2 * along(3, 4))));
            let scales = (scales as f16 * slabs.scale(208, 0)) as T;
            reshape(levels, [R, 8, 16]) * reshape(scales, [R, 8, 1])
        }
    }

    pub struct Mxfp4;

    impl Format for Mxfp4 {
        const WEIGHTS: usize = 32;
        const BYTES: usize = 17;

        fn decode<T, const R: usize, const B: usize>(slabs: &Slabs<R, B>) -> impl Sized {
            let block = slabs.starts + along(1, 4) * Self::BYTES as u32;
            let codes = bitcast::<f4e2m1>(gather(slabs.bytes, (block + 1 + along(3, 16),)));
            let is_in_row = ((32 * along(1, 4)) as i32) < slabs.remaining;
            let scales = bitcast::<f8e8m0>(where_(is_in_row, gather(slabs.bytes, (block,)), 0));
            rearrange(codes, "r block 1 (j half) -> r block half j", half = 2) as T * scales as T
        }
    }
}
