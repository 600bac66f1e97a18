//! The kernel for weights of a narrow type, which a caller's crate compiles for its own type.

use tirx_runtime::prelude::*;

/// The body of the kernel that [`narrow_format!`](crate::narrow_format) declares.
#[device]
pub mod narrow_body {
    /// The weights along K that a warp takes in an iteration.
    const DEPTH: usize = 128;

    /// The factor by which a block for this many `rows` has more warps and more rows of weights.
    ///
    /// With 3, 5 or 7 bits, the depth of four warps ends within a line of 128 bytes, which TMA then
    /// reads twice.
    pub const fn widening(has_tma: bool, bits: u32, rows: usize) -> usize {
        if has_tma && rows <= 16 && bits > 1 && bits % 2 == 1 { 2 } else { 1 }
    }

    /// `[n, k]` levels of `W`, with a scale and perhaps a zero point for each `GROUP` along K.
    pub struct Views<T, W, const GROUP: usize, const ZEROS: bool> {
        levels: Global<W, 2>,
        zeros: Global<u8, 2>,
        scales: Global<T, 2>,
    }

    impl<T, W, const GROUP: usize, const ZEROS: bool> Views<T, W, GROUP, ZEROS> {
        pub fn new(n: usize, groups: usize, levels: &[u8], zeros: &[u8], scales: &[T]) -> Self {
            const { assert!(DEPTH % GROUP == 0 && GROUP >= 16, "a group has 16, 32, 64 or 128 weights") }
            Views {
                levels: global_view(levels, [n, groups * GROUP], dtype = W),
                zeros: global_view(zeros, [if ZEROS { groups } else { 0 }, n]),
                scales: global_view(scales, [groups, n]),
            }
        }

        /// Computes this block's tile of `y = x wᵀ`, whose rows have these `strides`.
        pub fn multiply<const BM: usize, const BN: usize, const WARPS: usize>(
            &self,
            m: usize,
            strides: [usize; 2],
            x: &[T],
            y: &mut [T],
        ) {
            let [n, k] = self.levels.shape();
            let at = [block_idx().x % m.div_ceil(BM) * BM, block_idx().x / m.div_ceil(BM) * BN];
            let x = global_view(x, [m, k], strides = [strides[0], 1]);
            let product = if BM <= 16 {
                self.few_rows::<BM, BN, WARPS>(x, at)
            } else {
                self.many_rows::<BM, BN>(x, at)
            };
            store_global(
                global_view(y, [m, n], strides = [strides[1], 1]),
                transpose(product) as T,
                at,
            );
        }

        /// The levels of `groups` groups minus their zero points, as `[groups, rows, GROUP]`, and
        /// their scales.
        fn load(
            &self,
            [group, row]: [usize; 2],
            groups: usize,
            rows: usize,
        ) -> (impl Sized, impl Sized) {
            let of_groups =
                |view| unsqueeze(load_global(view, [group, row], [groups, rows]), dim = 2);
            let levels = load_global(self.levels, [row, group * GROUP], [rows, groups * GROUP]);
            let levels = rearrange(levels, "n (group k) -> group n k", k = GROUP) as T;
            (
                if ZEROS { levels - of_groups(self.zeros) as T } else { levels },
                of_groups(self.scales),
            )
        }

        /// A block's transposed tile of `x wᵀ`, for few rows. There are few blocks, so their warps
        /// split K: that is the batch of the `dot`.
        fn few_rows<const BM: usize, const BN: usize, const WARPS: usize>(
            &self,
            x: Global<T, 2>,
            [row, column]: [usize; 2],
        ) -> Tile<f32, BN, BM> {
            let groups = WARPS * DEPTH / GROUP;
            let mut acc = register_tensor::<f32>([WARPS, BN, BM]);
            #[pipeline]
            for group in (0..self.scales.shape()[0]).step_by(groups) {
                let (levels, scales) = self.load([group, column], groups, BN);
                let x = load_global(x, [row, group * GROUP], [BM, WARPS * DEPTH]);
                let x = rearrange(x, "m (warp k) -> warp k m", warp = WARPS);
                acc = if GROUP == DEPTH {
                    // It is cheaper to scale the few sums than the weights.
                    dot(levels, x).mul_add(scales as f32, acc)
                } else {
                    dot(
                        rearrange(
                            levels * scales,
                            "(warp group) n k -> warp n (group k)",
                            warp = WARPS,
                        ),
                        x,
                        acc,
                    )
                };
            }
            sum(acc, dim = 0)
        }

        /// The same for many rows, where the tensor cores bound it.
        fn many_rows<const BM: usize, const BN: usize>(
            &self,
            x: Global<T, 2>,
            [row, column]: [usize; 2],
        ) -> Tile<f32, BN, BM> {
            let mut acc = register_tensor::<f32>([BN, BM]);
            #[pipeline]
            for group in (0..self.scales.shape()[0]).step_by(DEPTH / GROUP) {
                let (levels, scales) = self.load([group, column], DEPTH / GROUP, BN);
                let x = load_global(x, [row, group * GROUP], [BM, DEPTH]);
                acc =
                    dot(rearrange(levels * scales, "group n k -> n (group k)"), transpose(x), acc);
            }
            acc
        }
    }
}
