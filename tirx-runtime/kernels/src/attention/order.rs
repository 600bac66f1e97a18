//! The order in which blocks take their tiles.
//!
//! Under a causal mask tiles differ in length, and the longest should start first, whatever their
//! head. That would stream all heads through L2 at once, so heads go in sections that fit there.

use tirx_runtime::prelude::*;

use super::geometry::problem;

#[device(uses(problem))]
pub mod tiles {
    /// How a kernel's tiles are numbered.
    #[derive(Clone, Copy)]
    pub struct Order {
        /// All tiles.
        pub count: u32,
        /// The tiles of one head of one entry of the batch.
        pub tiles: u32,
        pub heads: u32,
        /// The heads of all entries.
        pub all_heads: u32,
        /// The heads of a section.
        pub section: u32,
    }

    /// A tile of one head of a sequence.
    #[derive(Clone, Copy)]
    #[repr(C)]
    pub struct Work {
        pub head: u32,
        /// The tile's first token, within its sequence.
        pub first: u32,
        pub queries: Span,
        pub keys: Span,
        /// The sequence's index in a packed batch, or 0.
        pub sequence: u32,
    }

    /// Offsets that fall or pass the end are clamped, so that no access leaves its tensor.
    fn span(offsets: Option<&[u32]>, entry: u32, sequence: u32, len: usize) -> Span {
        let (mut start, mut end) = (0, len as u32);
        if let Some(offsets) = offsets {
            let offsets = global_view(offsets, [offsets.len()]);
            end = end.min(offsets[[sequence as usize + 1]]);
            start = end.min(offsets[[sequence as usize]]);
        }
        Span { entry, start, len: end - start }
    }

    /// The first tile of a packed sequence. This leaves each at most one tile more than it needs,
    /// and takes no prefix sum.
    pub fn first_tile<const M: usize>(start: u32, sequence: u32) -> u32 {
        start / M as u32 + sequence
    }

    /// The packed sequence that has `tile`.
    fn search<const M: usize>(offsets: Option<&[u32]>, tile: u32) -> u32 {
        let mut sequence = 0;
        if let Some(offsets) = offsets {
            let mut end = offsets.len() as u32 - 1;
            let offsets = global_view(offsets, [offsets.len()]);
            while sequence + 1 < end {
                let middle = (sequence + end) / 2;
                if first_tile::<M>(offsets[[middle as usize]], middle) <= tile {
                    sequence = middle;
                } else {
                    end = middle;
                }
            }
        }
        sequence
    }

    impl Order {
        /// The head among all entries' that has tile number `index`, and that tile's rank in it, from
        /// the longest. Sections fall and rise by turns, so neighbours are always about as long.
        fn place(self, index: u32) -> (u32, u32) {
            let first = index / (self.section * self.tiles) * self.section;
            let (heads, within) =
                (self.section.min(self.all_heads - first), index - first * self.tiles);
            let rises = (self.all_heads - 1 - first) / self.section % 2 == 1;
            let rank = if rises { self.tiles - 1 - within / heads } else { within / heads };
            (first + within % heads, rank)
        }

        /// Tile number `index`, of `M` queries or with `OF_KEYS` of keys, unless it is empty.
        pub fn work<const M: usize, const OF_KEYS: bool>(
            self,
            index: u32,
            problem: Problem,
            q_offsets: Option<&[u32]>,
            kv_offsets: Option<&[u32]>,
        ) -> Option<Work> {
            let (head, rank) = self.place(index);
            // The last queries see the most keys, and the first keys are seen the most.
            let tile = if OF_KEYS { rank } else { self.tiles - 1 - rank };
            let sequence =
                if OF_KEYS { search::<M>(kv_offsets, tile) } else { search::<M>(q_offsets, tile) };
            let queries = span(q_offsets, head / self.heads, sequence, problem.q_len);
            let keys = span(kv_offsets, head / self.heads, sequence, problem.kv_len);
            let own = if OF_KEYS { keys } else { queries };
            let first = (tile - first_tile::<M>(own.start, sequence)) * M as u32;
            let work = Work { head: head % self.heads, first, queries, keys, sequence };
            (first < own.len).then_some(work)
        }

        /// The tile numbers of this block, in a persistent kernel. Each round deals one to every
        /// block, in the opposite direction to the round before, which evens out their lengths.
        pub fn deal(self) -> impl Iterator<Item = u32> {
            let (block, blocks) = (block_idx().x as u32, grid_dim().x as u32);
            let own = move |round: u32| {
                round * blocks + if round % 2 == 0 { block } else { blocks - 1 - block }
            };
            (0..self.count.div_ceil(blocks)).map(own).filter(move |&index| index < self.count)
        }
    }
}
