//! Rows in the registers of a team of threads whose size is chosen at run time, so that one variant
//! of a kernel serves every row length.

use tirx_runtime::prelude::*;

/// The smallest team that holds a row of this length, or else the whole block.
pub(super) fn size_for(columns: usize) -> usize {
    columns.div_ceil(teams::HELD).min(teams::THREADS).next_power_of_two()
}

#[device]
pub(super) mod teams {
    pub const WARPS: usize = 8;
    pub const THREADS: usize = 32 * WARPS;
    /// The elements that a thread holds. What a whole team holds is a piece of its row.
    pub const HELD: usize = 32;

    /// A thread's place among the power of two of threads that share a row.
    #[derive(Clone, Copy)]
    pub struct Team {
        size: usize,
        rank: usize,
        /// Which of the grid's teams along x this is.
        pub index: usize,
        pub columns: usize,
        pub pieces: usize,
    }

    impl Team {
        pub fn new(size: usize, columns: usize) -> Team {
            let shift = (size as u32).trailing_zeros() as usize;
            Team {
                size,
                rank: thread_idx() & (size - 1),
                index: (block_idx().x * THREADS + thread_idx()) >> shift,
                columns,
                pieces: (columns.div_ceil(HELD) + size - 1) >> shift,
            }
        }

        /// The column of the thread's element `i`. Neighbouring threads hold neighbouring vectors.
        pub fn column<T: Float>(self, piece: usize, i: usize) -> usize {
            let vector = 16 / size_of::<T>();
            vector * ((piece * (HELD / vector) + i / vector) * self.size + self.rank) + i % vector
        }

        pub fn load<T: Float>(self, view: Global<T, 2>, row: usize, piece: usize) -> [T; HELD] {
            self.load_as::<T, T>(view, row, piece)
        }

        /// Loads the columns that the thread holds in a row of `T`.
        pub fn load_as<T: Float, U: Float>(
            self,
            view: Global<U, 2>,
            row: usize,
            piece: usize,
        ) -> [U; HELD] {
            std::array::from_fn(|i| view[[row, self.column::<T>(piece, i)]])
        }

        pub fn store<T: Float>(
            self,
            view: Global<T, 2>,
            row: usize,
            piece: usize,
            values: [f32; HELD],
        ) {
            self.store_as::<T, T>(view, row, piece, values);
        }

        /// Stores the columns that the thread holds in a row of `T`.
        pub fn store_as<T: Float, U: Float>(
            self,
            view: Global<U, 2>,
            row: usize,
            piece: usize,
            values: [f32; HELD],
        ) {
            #[unroll]
            for i in 0..HELD {
                view[[row, self.column::<T>(piece, i)]] = values[i] as U;
            }
        }

        /// `values - mean`, with zeros past the end of the row.
        pub fn centre<T: Float>(self, values: [T; HELD], piece: usize, mean: f32) -> [f32; HELD] {
            let vector = 16 / size_of::<T>();
            std::array::from_fn(|i| {
                let first = self.column::<T>(piece, i - i % vector);
                let left = self.columns.saturating_sub(first).min(vector) as u32;
                if ((i % vector) as u32) < left { values[i] as f32 - mean } else { 0.0 }
            })
        }

        /// The team's totals of `terms`, over the length of the row. The whole block calls it.
        pub fn means<const N: usize>(self, mut terms: [f32; N]) -> [f32; N] {
            #[unroll]
            for step in 0..5 {
                if (1 << step) < self.size {
                    let others = warp::shuffle_xor(terms, 1 << step);
                    terms = std::array::from_fn(|i| terms[i] + others[i]);
                }
            }
            if self.size > 32 {
                let totals = shared_tensor::<f32>([WARPS, N]);
                sync();
                if lane_idx() == 0 {
                    #[unroll]
                    for i in 0..N {
                        totals[[warp_idx(), i]] = terms[i];
                    }
                }
                sync();
                let first = (thread_idx() - self.rank) / 32;
                terms = [0.0; N];
                for warp in first..first + self.size / 32 {
                    terms = std::array::from_fn(|i| terms[i] + totals[[warp % WARPS, i]]);
                }
            }
            let share = 1.0 / self.columns as f32;
            terms.map(|total| total * share)
        }
    }

    /// The sum of `term(i)` over a thread's elements, in four independent chains.
    pub fn total(term: impl Fn(usize) -> f32) -> f32 {
        let mut sums = [0.0f32; 4];
        #[unroll]
        for i in 0..HELD {
            sums[i % 4] += term(i);
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }
}
