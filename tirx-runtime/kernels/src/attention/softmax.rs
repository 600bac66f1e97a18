//! The online softmax of the forward pass.

use tirx_runtime::prelude::*;

use super::{geometry::problem, order::tiles};

#[device(uses(problem, tiles))]
pub mod online {
    /// Each query's maximum base 2 score so far, and the sum of its weights relative to that.
    pub struct Softmax<const M: usize> {
        peak: Tile<f32, M, 1>,
        /// Columns that are 8 apart are in one thread, so these sums need no shuffle in the loop.
        total: Tile<f32, M, 8>,
    }

    impl<const M: usize> Softmax<M> {
        /// The peak starts finite, so that a row of `-inf` has weights of zero and not NaN.
        pub fn new() -> Self {
            let peak = register_tensor::<f32>([M, 1], init = f32::MIN);
            Softmax { peak, total: register_tensor::<f32>([M, 8]) }
        }

        /// The weights of the products with the keys from `key` on, and the factor that rescales
        /// the earlier ones.
        pub fn weigh<const N: usize>(
            &mut self,
            mut scores: Tile<f32, M, N>,
            problem: Problem,
            work: Work,
            key: u32,
        ) -> (Tile<f32, M, N>, Tile<f32, M, 1>) {
            if let Some(squash) = problem.squash {
                scores = tanh(scores * squash);
            }
            let band = problem.keys_seen(work.queries, work.keys);
            if band.cuts::<M, N>(work.first, key) {
                scores = band.mask(scores, work.first, key, f32::NEG_INFINITY);
            }
            let peak = maximum(self.peak, max(scores, dim = 1, keepdim = true) * problem.factor);
            let (weights, decay) = (exp2(scores * problem.factor - peak), exp2(self.peak - peak));
            self.total = self.total * decay + sum(reshape(weights, [M, N / 8, 8]), dim = 1);
            self.peak = peak;
            (weights, decay)
        }

        /// Stores the LSE, and returns the factor that normalises the output.
        pub fn finish(
            self,
            problem: Problem,
            work: Work,
            lse: Option<&mut [f32]>,
        ) -> Tile<f32, M, 1> {
            let total = sum(self.total, dim = 1, keepdim = true);
            if let Some(lse) = lse {
                let lse = global_view(lse, [problem.batch * problem.heads, problem.q_len, 1]);
                let (own, at) = problem.lse_of(lse, work.queries, work.head, work.first);
                store_global(own, (self.peak + log2(total)) * f32::LN_2, at);
            }
            // The maximum weight is about 1, so only a query that sees no key has a sum of 0.
            maximum(total, f32::MIN_POSITIVE).recip()
        }
    }
}
