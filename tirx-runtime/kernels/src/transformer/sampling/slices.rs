//! What the sampling kernels share: slices of rows, weights, and the state of a selection.

use tirx_runtime::prelude::*;

#[device]
pub(super) mod rows {
    use crate::transformer::order::keys::logit_of;

    pub const WARPS: usize = 8;
    /// The ranks of a tile that a thread holds.
    pub const HELD: usize = 8;
    pub const TILE: usize = 32 * WARPS * HELD;
    pub const MAX_SLICES: usize = 256;
    /// The values of a digit.
    pub const BINS: usize = 2048;
    /// The words of a stored `Cut`.
    pub const CUT: usize = 3;

    /// How the logits lie, and how blocks share a row. The grid is `[rows, slices]`.
    #[derive(Clone, Copy)]
    pub struct Slicing {
        pub shape: [usize; 2],
        pub stride: usize,
        /// The tiles in a slice.
        pub tiles: usize,
        pub slices: usize,
    }

    impl Slicing {
        /// The first token of a tile of a slice.
        pub fn start(self, slice: usize, tile: usize) -> usize {
            (slice * self.tiles + tile) * TILE
        }

        /// The row of a tile of a slice in the matrix of ranks, which has a row for each tile.
        pub fn tile(self, slice: usize, tile: usize) -> usize {
            (block_idx().x * self.slices + slice) * self.tiles + tile
        }

        pub fn maxima(self, maxima: &[f32]) -> Tile<f32, MAX_SLICES> {
            let maxima = global_view(maxima, [self.shape[0], self.slices]);
            load_global(maxima, [block_idx().x, 0], [MAX_SLICES], fill = f32::NEG_INFINITY)
        }
    }

    /// The rank of what lies past the end of a row. It comes last, and has no weight.
    pub const PADDING: u32 = u32::MAX;

    /// This thread's part of a tile of ranks.
    pub fn own(ranks: Global<u32, 2>, tile: usize) -> [u32; HELD] {
        std::array::from_fn(|i| ranks[[tile, 4 * (32 * WARPS * (i / 4) + thread_idx()) + i % 4]])
    }

    /// A probability before normalisation, which is 2⁴⁰ for the row's maximum `top`, even if that is
    /// infinite. `sharpness` is `log2(e) / temperature`.
    pub fn weight(rank: u32, top: f32, sharpness: f32) -> u64 {
        // The logit of padding is NaN, which the cast makes zero.
        let logit = logit_of(rank);
        let gap = if logit == top { 0.0 } else { logit - top };
        (exp2(gap * sharpness) * (1u64 << 40) as f32) as u64
    }

    /// The first index at which the running total of `weights` reaches `need`, and what is still
    /// needed before that index. If the total falls short, the index is `N`.
    pub fn reach<const N: usize>(weights: Tile<u64, N>, need: u64) -> (usize, u64) {
        let is_short = cumsum(weights) < need;
        let short = (is_short as u32, where_(is_short, weights, 0));
        let (count, total) = reduce(short, |a, b| (a.0 + b.0, a.1 + b.1));
        (count as usize, need - total)
    }

    /// One digit of the search for top-k's cut, or for top-p's if it `is_by_mass`.
    #[derive(Clone, Copy)]
    pub struct Pass {
        pub is_by_mass: bool,
        pub digit: u32,
        pub top_k: u64,
        pub top_p: f32,
    }

    /// Where a digit starts in a rank. The last one shares a bit with the one before.
    pub fn shift(digit: u32) -> u32 {
        21u32.saturating_sub(11 * digit)
    }

    /// Where the kept tokens end, in the order of falling logits.
    #[derive(Clone, Copy)]
    pub struct Cut {
        /// The digits of the last kept rank that are known.
        pub rank: u32,
        /// The count or the weight to keep of the tokens that have those digits.
        pub need: u64,
        /// The last rank that top-k keeps.
        pub limit: u32,
    }

    impl Cut {
        pub fn load(cuts: Global<u64, 3>, step: usize) -> Cut {
            let word = |at: usize| cuts[[step, block_idx().x, at]];
            Cut { rank: word(0) as u32, need: word(1), limit: word(2) as u32 }
        }

        /// The cut at `step`, from the histogram of the `last` pass. Every block of the row works it
        /// out, which saves a launch.
        pub fn advance(
            step: usize,
            last: Option<Pass>,
            histograms: Global<u64, 3>,
            cuts: Global<u64, 3>,
        ) -> Cut {
            let mut cut = Cut { rank: PADDING, need: u64::MAX, limit: u32::MAX };
            if let Some(pass) = last {
                let histogram = load_global(histograms, [step - 1, block_idx().x, 0], [BINS]);
                cut = Cut::load(cuts, step - 1);
                if pass.digit == 0 {
                    cut.rank = 0;
                    cut.need = pass.top_k;
                    if pass.is_by_mass {
                        let mass = sum(histogram) as f64 * pass.top_p as f64;
                        cut.need = (mass.ceil() as u64).max(1);
                    }
                }
                let (bin, need) = reach(histogram, cut.need);
                cut.rank |= (bin as u32) << shift(pass.digit);
                cut.need = need;
                if !pass.is_by_mass {
                    cut.limit = cut.rank;
                }
            }
            cut
        }

        pub fn store(self, cuts: Global<u64, 3>, step: usize) {
            if block_idx().y == 0 && thread_idx() == 0 {
                cuts[[step, block_idx().x, 0]] = self.rank as u64;
                cuts[[step, block_idx().x, 1]] = self.need;
                cuts[[step, block_idx().x, 2]] = self.limit as u64;
            }
        }
    }
}
