//! What one block of a dense GEMM kernel does.

use tirx_runtime::prelude::*;

#[device]
pub mod block {
    /// A batch of row-major matrices, as they lie in memory. A batch of one is broadcast.
    #[derive(Clone, Copy)]
    pub struct Matrices {
        pub shape: [usize; 3],
        pub batch_stride: usize,
        pub row_stride: usize,
    }

    impl Matrices {
        pub fn strides(self) -> [usize; 3] {
            [self.batch_stride, self.row_stride, 1]
        }
    }

    /// `c = alpha a b`, with K in `splits` parts of `split_depth`, each of which has its own matrix in `c`.
    #[derive(Clone, Copy)]
    pub struct Job {
        pub a: Matrices,
        pub b: Matrices,
        pub c: Matrices,
        pub k: usize,
        pub splits: usize,
        pub split_depth: usize,
        pub alpha: f64,
    }

    pub fn view_of<T, const TRANSPOSED: bool>(data: &[T], it: Matrices) -> Global<T, 3> {
        let stored = global_view(data, it.shape, strides = it.strides());
        if TRANSPOSED { permute(stored, [0, 2, 1]) } else { stored }
    }

    /// The part of the work that falls to a block.
    pub struct Share {
        /// Where its tile starts in `c`.
        pub c: [usize; 3],
        a_batch: usize,
        b_batch: usize,
        k_start: usize,
        k_end: usize,
    }

    impl Share {
        /// The `CLUSTER` blocks along y take tiles above each other, and so share their B operand.
        pub fn of_this_block<const BM: usize, const BN: usize, const CLUSTER: usize>(
            job: Job,
        ) -> Share {
            let [_, m, n] = job.c.shape;
            let tiles = m.div_ceil(CLUSTER * BM) * n.div_ceil(BN);
            let (matrix, tile) = (block_idx().x / tiles, block_idx().x % tiles);
            let [row, column] = crate::gemm::body::tile_start(tile, [m, n], [CLUSTER * BM, BN]);
            let (batch, split) = (matrix / job.splits, matrix % job.splits);
            Share {
                c: [matrix, row + block_idx().y * BM, column],
                a_batch: batch.min(job.a.shape[0] - 1),
                b_batch: batch.min(job.b.shape[0] - 1),
                k_start: split * job.split_depth,
                k_end: job.k.min((split + 1) * job.split_depth),
            }
        }

        /// Adds the block's product to `acc`, by `multiply` of each iteration's two operands.
        fn main_loop<
            T,
            A,
            const BM: usize,
            const BN: usize,
            const BK: usize,
            const STAGES: usize,
        >(
            &self,
            [a, b]: [Global<T, 3>; 2],
            mut acc: A,
            multiply: impl Fn(Tile<T, BM, BK>, Tile<T, BK, BN>, A) -> A,
        ) -> A {
            let [_, row, column] = self.c;
            #[pipeline(stages = STAGES)]
            for step in self.k_start / BK..self.k_end.div_ceil(BK) {
                let left = load_global(a, [self.a_batch, row, step * BK], [BM, BK]);
                acc = multiply(
                    left,
                    load_global(b, [self.b_batch, step * BK, column], [BK, BN]),
                    acc,
                );
            }
            acc
        }

        /// The block's tile of `a b`, accumulated in `A`.
        ///
        /// Few rows give few tiles, so there the warps split K to keep more loads in flight.
        pub fn product<
            T,
            A,
            const TF32: bool,
            const BM: usize,
            const BN: usize,
            const BK: usize,
            const WARPS: usize,
            const STAGES: usize,
        >(
            &self,
            operands: [Global<T, 3>; 2],
        ) -> Tile<A, BM, BN> {
            if BM == 1 {
                let zeros = register_tensor::<A>([BN, BK]);
                let step = |x, w, acc| (transpose(w) as A).mul_add(x as A, acc);
                let products = self.main_loop::<T, _, BM, BN, BK, STAGES>(operands, zeros, step);
                unsqueeze(sum(products, dim = 1), dim = 0)
            } else if BM <= 16 {
                let zeros = register_tensor::<A>([WARPS, BN, BM]);
                let step = |x, w, acc| {
                    let w = rearrange(transpose(w), "n (warp k) -> warp n k", warp = WARPS);
                    dot(w, rearrange(x, "m (warp k) -> warp k m", warp = WARPS), acc)
                };
                transpose(sum(
                    self.main_loop::<T, _, BM, BN, BK, STAGES>(operands, zeros, step),
                    dim = 0,
                ))
            } else {
                let zeros = if size_of::<T>() == 4 && !TF32 {
                    // With multiply-adds, squares for each thread and warp read shared memory least.
                    let (warps, repeats) = ([WARPS / 2, 2], [BM / (8 * WARPS), BN / 64]);
                    let layout = spatial(warps) * local(repeats) * spatial([4, 8]) * local([4, 4]);
                    register_tensor::<A>([BM, BN], layout = layout)
                } else {
                    register_tensor::<A>([BM, BN])
                };
                let step = |a, b, acc| {
                    if TF32 { dot(a, b, acc, precision = tf32) } else { dot(a, b, acc) }
                };
                self.main_loop::<T, _, BM, BN, BK, STAGES>(operands, zeros, step)
            }
        }
    }
}
