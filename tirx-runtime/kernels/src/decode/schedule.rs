//! Splits the keys of a ragged batch evenly among workers, on the device.
//!
//! The keys of all rows, cut into tiles, form one list, and each worker takes an equal run of it
//! (stream-K). Where a run ends inside a row, the row's parts go to scratch memory, and a second
//! kernel combines them. Both kernels derive the split from the lengths alone, so a replayed graph
//! balances itself and the order of additions is fixed.

use tirx_runtime::prelude::*;

#[device]
pub mod split {
    /// What the host knows of the split.
    #[derive(Clone, Copy)]
    pub struct Schedule {
        pub rows: usize,
        pub workers: usize,
        /// The keys that a row of the page table can name.
        pub capacity: u32,
        /// A row attends to at most this many of its last keys.
        pub window: u32,
        /// The base 2 logarithm of the keys in a tile.
        pub tile_bits: u32,
    }

    /// The keys `start..end` of a row, which one worker takes.
    #[derive(Clone, Copy)]
    pub struct Part {
        pub row: usize,
        pub start: u32,
        pub end: u32,
        /// Whether no other worker has keys of this row.
        pub is_whole: bool,
        /// Its place in scratch memory. The parts of a row have consecutive places.
        pub slot: usize,
    }

    /// A shorter run would cost more to combine than it saves.
    pub const MIN_RUN: u32 = 2;

    impl Schedule {
        /// An empty row has a tile too, so that some worker writes its zeros.
        fn tiles(self, length: u32) -> u32 {
            (length.min(self.capacity).min(self.window).saturating_sub(1) >> self.tile_bits) + 1
        }

        /// The tiles of each of the `N` rows from `first` on. With a row for each thread, the
        /// lengths need no alignment.
        fn tiles_from<const N: usize>(self, lengths: &[u32], first: usize) -> Tile<u32, N> {
            let lengths = load_global(global_view(lengths, [self.rows]), [first], [N]);
            let count = |length: u32| self.tiles(length);
            where_(arange::<usize>(N) + first < self.rows, count(lengths), 0)
        }

        /// The tiles before `row`, the tiles of a run, and all tiles.
        fn measure<const N: usize>(self, lengths: &[u32], row: usize) -> (u32, u32, u32) {
            let mut before = register_tensor::<u32>([N]);
            let mut all = register_tensor::<u32>([N]);
            for first in (0..self.rows).step_by(N) {
                let tiles = self.tiles_from::<N>(lengths, first);
                before += where_(arange::<usize>(N) + first < row, tiles, 0);
                all += tiles;
            }
            let (before, all) = reduce((before, all), |(a, b), (c, d)| (a + c, b + d));
            (before, all.div_ceil(self.workers as u32).max(MIN_RUN), all)
        }

        /// The row that has tile number `tile`, and the tiles before that row.
        fn find<const N: usize>(self, lengths: &[u32], tile: u32) -> (usize, u32) {
            let (mut row, mut before) = (0, 0);
            for first in (0..self.rows).step_by(N) {
                let tiles = self.tiles_from::<N>(lengths, first);
                let is_earlier = cumsum(tiles) + before <= tile;
                let earlier = (is_earlier as u32, where_(is_earlier, tiles, 0));
                let (rows, skipped) = reduce(earlier, |(a, b), (c, d)| (a + c, b + d));
                row += rows as usize;
                before += skipped;
                if row < first + N {
                    break;
                }
            }
            (row, before)
        }

        /// Calls `attend` with each part of a worker's run, in a block of `N` threads.
        pub fn for_each_part<const N: usize>(
            self,
            lengths: &[u32],
            worker: usize,
            attend: impl Fn(Part),
        ) {
            let (_, run, all) = self.measure::<N>(lengths, 0);
            let from = (worker as u32 * run).min(all);
            let to = (from + run).min(all);
            let (mut row, mut before) = self.find::<N>(lengths, from);
            while before.max(from) < to {
                let length = lengths[row];
                assert!(length <= self.capacity, "a length exceeds its row of the page table");
                let (length, tiles) = (length.min(self.capacity), self.tiles(length));
                let key = |tile: u32| {
                    let skipped = (tile.clamp(before, before + tiles) - before) << self.tile_bits;
                    (length.saturating_sub(self.window) + skipped).min(length)
                };
                let is_whole = from <= before && before + tiles <= to;
                attend(Part { row, start: key(from), end: key(to), is_whole, slot: row + worker });
                before += tiles;
                row += 1;
            }
        }

        /// The first slot of a row's parts, and their number, in a block of `N` threads.
        pub fn slots_of<const N: usize>(self, lengths: &[u32], row: usize) -> (usize, usize) {
            let tiles = self.tiles(lengths[row]);
            let (before, run, _) = self.measure::<N>(lengths, row);
            let (first, last) = (before / run, (before + tiles - 1) / run);
            (row + first as usize, (last - first + 1) as usize)
        }
    }
}
