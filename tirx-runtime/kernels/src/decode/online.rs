//! What the kernels of both kinds of cache do with a part of a row: find its keys, keep an online
//! softmax, and store the result.

use tirx_runtime::prelude::*;

use super::schedule::split;

#[device(uses(split))]
pub mod attend {
    /// The sizes of a paged cache and of its page table.
    #[derive(Clone, Copy)]
    pub struct Paging {
        pub pages: usize,
        pub page_size: usize,
        pub table_width: usize,
        pub table_stride: usize,
    }

    impl Paging {
        /// The page of each of `KEYS` keys from `first` on, and its place in that page. A key past
        /// the part's end gets a place outside the page, so stale memory is never read.
        pub fn locate<const KEYS: usize>(
            self,
            table: Global<u32, 2>,
            part: Part,
            first: u32,
        ) -> (Tile<u32, KEYS, 1>, Tile<u32, KEYS, 1>) {
            let keys = register_tensor::<u32>([KEYS, 1], init = |i, _| first + i as u32);
            let size = self.page_size as u32;
            let pages = gather(table, (part.row, keys / size));
            (pages, where_(keys < part.end, keys % size, size))
        }
    }

    /// The running maximum of base 2 scores, and the sum of the weights relative to it.
    pub struct Softmax<const ROWS: usize> {
        peak: Tile<f32, ROWS, 1>,
        /// Columns that are 8 apart are in one thread, so these sums need no shuffle.
        total: Tile<f32, ROWS, 8>,
    }

    impl<const ROWS: usize> Softmax<ROWS> {
        pub fn new() -> Self {
            let peak = register_tensor::<f32>([ROWS, 1], init = f32::MIN);
            Softmax { peak, total: register_tensor::<f32>([ROWS, 8]) }
        }

        /// The weights of the first `count` scores, and the factor for the earlier weights.
        pub fn weigh<const KEYS: usize>(
            &mut self,
            scores: Tile<f32, ROWS, KEYS>,
            count: u32,
        ) -> (Tile<f32, ROWS, KEYS>, Tile<f32, ROWS, 1>) {
            let scores = where_(arange::<u32>(KEYS) < count, scores, f32::NEG_INFINITY);
            let peak = maximum(self.peak, max(scores, dim = 1, keepdim = true));
            let (weights, decay) = (exp2(scores - peak), exp2(self.peak - peak));
            self.total = self.total * decay + sum(reshape(weights, [ROWS, KEYS / 8, 8]), dim = 1);
            self.peak = peak;
            (weights, decay)
        }

        /// Stores a whole row to `out`, and any other part to `parts`, with its base 2 LSE.
        /// The views are `[row or slot, group, head, column]`.
        pub fn store<T: Float, const D: usize>(
            self,
            acc: Tile<f32, ROWS, D>,
            part: Part,
            [group, head]: [usize; 2],
            out: Global<T, 4>,
            parts: Global<f32, 4>,
            lse: Global<f32, 4>,
        ) {
            let total = sum(self.total, dim = 1, keepdim = true);
            let result = acc * maximum(total, f32::MIN_POSITIVE).recip();
            if part.is_whole {
                store_global(out, result as T, [part.row, group, head, 0]);
            } else {
                store_global(parts, result, [part.slot, group, head, 0]);
                store_global(lse, self.peak + log2(total), [part.slot, group, head, 0]);
            }
        }
    }
}
