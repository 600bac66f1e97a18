//! What both kinds of attention do on the host: check the page table, choose the number of workers,
//! and launch the kernel that combines their parts.

use tirx_runtime::{Error, prelude::*};

use super::combine::decode_combine_kernel::{Config, launch_with};
use super::online::attend::Paging;
use super::schedule::split::{MIN_RUN, Schedule};
use crate::call::Call;
use crate::{Real, Tensor, TensorMut};

/// The kernels count keys, and the tiles of a whole batch, in 32 bits.
const MAX_COUNT: usize = 1 << 30;

/// Which keys each row of queries attends to.
///
/// Several rows may belong to one sequence, as in a prefill or in speculative decoding: give them
/// the same pages, if you like by a stride of 0, and lengths that rise by one.
#[derive(Clone, Copy, Debug)]
pub struct PageTable<'a> {
    /// `[rows, width]`: the pages of each row's sequence, in order. Entries past a row's length may
    /// hold anything. A page that the cache does not have reads as zeros.
    pub pages: Tensor<'a, u32, 2>,
    /// `[rows]`: the keys of each row, with its own. A row with none gives zeros, and one with more
    /// than `width` pages hold fails a run-time check.
    pub lengths: Tensor<'a, u32, 1>,
}

/// How a kernel cuts up its work.
pub(super) struct Tiling {
    /// The keys of an iteration, a power of two.
    pub keys: usize,
    /// The blocks that a worker needs for all heads.
    pub blocks: usize,
    pub blocks_per_sm: usize,
}

/// The split of a call's keys, and the memory for the parts of rows.
pub(super) struct Plan {
    pub schedule: Schedule,
    pub paging: Paging,
    pub parts: Buffer<f32>,
    pub lse: Buffer<f32>,
}

impl PageTable<'_> {
    pub(super) fn check(self, call: Call, rows: usize, page_size: usize) -> Result<(), Error> {
        let width = self.pages.shape()[1];
        call.require_shape("table.pages", self.pages.shape(), [rows, width])?;
        call.require_shape("table.lengths", self.lengths.shape(), [rows])?;
        call.require_contiguous_rows("table.pages", self.pages)?;
        call.require_contiguous("table.lengths", self.lengths)?;
        let capacity = width.saturating_mul(page_size);
        call.require(
            capacity <= MAX_COUNT && rows.saturating_mul(capacity / 8 + 1) <= MAX_COUNT,
            "table.pages",
            format_args!("{rows} rows of up to {capacity} keys"),
            "a row may have 2^30 keys, and all rows 2^33",
        )
    }
}

impl Plan {
    /// Plans for a checked `table`, and an output that is not empty.
    pub fn new(
        dev: &Device,
        table: PageTable,
        [pages, page_size]: [usize; 2],
        [rows, heads, head_size]: [usize; 3],
        window: Option<usize>,
        tiling: Tiling,
    ) -> Result<Plan, Error> {
        let (table_width, table_stride) = (table.pages.shape()[1], table.pages.strides()[0]);
        let capacity = table_width * page_size;
        let window = window.map_or(capacity, |window| window.min(capacity));
        let max_runs = (rows * window.div_ceil(tiling.keys)).div_ceil(MIN_RUN as usize);
        let resident = dev.multiprocessor_count() * tiling.blocks_per_sm / tiling.blocks;
        let workers = resident.min(max_runs).max(1);
        let (capacity, window) = (capacity as u32, window as u32);
        let slots = (rows + workers) * heads;
        Ok(Plan {
            schedule: Schedule { rows, workers, capacity, window, tile_bits: tiling.keys.ilog2() },
            paging: Paging { pages, page_size, table_width, table_stride },
            parts: dev.scratch(slots * head_size)?,
            lse: dev.scratch(slots)?,
        })
    }

    /// Writes the rows of `out` that the workers left in parts.
    pub fn combine<T: Real>(
        &self,
        dev: &Device,
        table: PageTable,
        out: TensorMut<T, 3>,
    ) -> Result<(), Error> {
        let Plan { schedule, parts, lse, .. } = self;
        if schedule.workers == 1 {
            return Ok(());
        }
        // Few rows have many parts each, and then a block reads more of those at once.
        let config = match schedule.workers > 8 * schedule.rows {
            true => Config { parts: 128, vectors: 8 },
            false => Config { parts: 8, vectors: 128 },
        };
        let ([_, heads, size], strides) = (out.shape(), outer(out.strides()));
        launch_with(dev, config, *schedule, heads, size, strides, table.lengths, parts, lse, out)
    }
}

/// All strides but the last, which is 1.
pub(super) fn outer<const RANK: usize, const OUTER: usize>(
    strides: [usize; RANK],
) -> [usize; OUTER] {
    const { assert!(OUTER + 1 == RANK) }
    std::array::from_fn(|dim| strides[dim])
}

pub(super) fn require_positive(call: Call, name: &'static str, value: f32) -> Result<(), Error> {
    call.require(value.is_normal() && value > 0.0, name, value, "it must be positive and finite")
}
