//! The kernels for weights in GGUF's blocks.
//!
//! Few blocks are multiples of 16 bytes, and neither are their rows. So the kernels copy the aligned
//! pieces that cover a part of each row, and read its fields in shared memory at the row's own shift.

use tirx_runtime::prelude::*;

use super::decoding::formats;

#[device]
pub mod fetch {
    use crate::quantised::decoding::formats::{Format, SLAB, Slabs};

    /// The bytes that one copy moves.
    pub const PIECE: usize = 16;

    /// The weights of `SLABS` slabs from weight `from` on, of `ROWS` rows of `k` weights.
    pub fn weights<F: Format, T, const SLABS: usize, const ROWS: usize>(
        data: &[u8],
        row_of: impl Fn(u32) -> u32,
        k: usize,
        from: usize,
    ) -> Tile<T, SLABS, ROWS, SLAB> {
        let bytes = (SLABS * SLAB).div_ceil(F::WEIGHTS) * F::BYTES;
        let is_aligned = F::BYTES % PIECE == 0;
        // An odd number of pieces puts neighbouring rows in different banks.
        let pieces = (bytes + if is_aligned { 0 } else { PIECE - 1 }).div_ceil(PIECE) as u32 | 1;
        let start = |row: u32| {
            (row_of(row) as u64 * (k / F::WEIGHTS) as u64 + (from / F::WEIGHTS) as u64)
                * F::BYTES as u64
        };

        let copy = unsqueeze(arange::<u32>(ROWS * pieces as usize), dim = 1);
        let sources = (start(copy / pieces) / PIECE as u64) as u32 + copy % pieces;
        let raw =
            gather(global_view(data, [data.len() / PIECE, PIECE]), (sources, arange::<u32>(PIECE)));
        let stage = shared_tensor::<u8>([ROWS * pieces as usize * PIECE], layout = row_major());
        sync();
        store_shared(reshape(stage, raw.shape()), raw);
        sync();

        let index = reshape(arange::<u32>(SLABS * ROWS), [SLABS * ROWS, 1, 1, 1]);
        let (slab, row) = (index / ROWS as u32, index % ROWS as u32);
        let shift = if is_aligned { 0 * row } else { start(row) as u32 % PIECE as u32 };
        let first = from as u32 + slab * SLAB as u32;
        let slabs = Slabs {
            bytes: stage,
            starts: row * pieces * PIECE as u32
                + shift
                + slab * SLAB as u32 / F::WEIGHTS as u32 * F::BYTES as u32,
            halves: first / SLAB as u32 % 2,
            remaining: k as i32 - first as i32,
        };
        reshape(F::decode::<T, _, _>(&slabs), [SLABS, ROWS, SLAB])
    }

    /// Stores the transpose of `tile` by single elements, so that one variant takes any strides.
    pub fn store_transposed<T, const BN: usize, const BM: usize>(
        y: &mut [T],
        [m, n]: [usize; 2],
        strides: [usize; 2],
        tile: Tile<T, BN, BM>,
        [row, column]: [usize; 2],
    ) {
        let y = global_view(y, [m, n, 1], strides = [strides[0], strides[1], 1]);
        scatter(
            y,
            (arange::<usize>(BM) + row, unsqueeze(arange::<usize>(BN) + column, dim = 1), 0),
            tile,
        );
    }
}

/// For few rows, where reading the weights bounds it. There are few blocks, so their warps split K.
#[kernel(
    grid = [m.div_ceil(BM) * n.div_ceil(BN)],
    warps = WARPS, targets = [sm_80, sm_90], dependent_launch, aligned_only, uses(formats, fetch),
    with(F = [Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, Mxfp4], T = [f16, bf16]),
)]
pub fn gguf_few_rows<F: Format, T: Element>(
    m: usize,
    n: usize,
    k: usize,
    strides: [usize; 3],
    x: &[T],
    w: &[u8],
    y: &mut [T],
) {
    const BM: usize = 8;
    const BN: usize = 16;
    const WARPS: usize = 4;
    let x = global_view(x, [m, k], strides = [strides[0], 1]);
    let (row, column) = (block_idx().x % m.div_ceil(BM) * BM, block_idx().x / m.div_ceil(BM) * BN);
    // Any order of K gives the same product. In this one each lane has whole blocks of 32, so no
    // two lanes read the same scale.
    let reorder = |it| match F::WEIGHTS {
        32 => rearrange(it, "warp row (lane j 2) -> warp row (j lane 2)", lane = 4),
        _ => it,
    };
    let mut acc = register_tensor::<f32>([WARPS, BN, BM]);
    #[pipeline(stages = 3)]
    for from in (0..k).step_by(WARPS * SLAB) {
        let w = weights::<F, T, WARPS, BN>(w, |it: u32| it + column as u32, k, from);
        let x = load_global(x, [row, from], [BM, WARPS * SLAB]);
        let x = rearrange(x, "m (warp k) -> warp m k", warp = WARPS);
        acc = dot(reorder(w), permute(reorder(x), [0, 2, 1]), acc);
    }
    store_transposed(y, [m, n], [strides[1], strides[2]], sum(acc, dim = 0) as T, [row, column]);
}

/// For more rows, which share the work of decoding each weight.
#[kernel(
    grid = [m.div_ceil(BM) * n.div_ceil(BN)],
    targets = [sm_80, sm_90a], dependent_launch, aligned_only, uses(formats, fetch),
    with(F = [Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, Mxfp4], T = [f16, bf16]),
    config(BM = [128, 32]),
)]
pub fn gguf_many_rows<F: Format, T: Element, const BM: usize>(
    m: usize,
    n: usize,
    k: usize,
    strides: [usize; 3],
    x: &[T],
    w: &[u8],
    y: &mut [T],
) {
    const BN: usize = 64;
    let x = global_view(x, [m, k], strides = [strides[0], 1]);
    let (row, column) = (block_idx().x % m.div_ceil(BM) * BM, block_idx().x / m.div_ceil(BM) * BN);
    let mut acc = register_tensor::<f32>([BN, BM]);
    #[pipeline(stages = if BM == 32 { 3 } else { 2 })]
    for from in (0..k).step_by(SLAB) {
        let w = weights::<F, T, 1, BN>(w, |it: u32| it + column as u32, k, from);
        acc = dot(squeeze(w, dim = 0), transpose(load_global(x, [row, from], [BM, SLAB])), acc);
    }
    store_transposed(y, [m, n], [strides[1], strides[2]], acc as T, [row, column]);
}

/// Decodes the rows that `ids` names, or else those from `first` on.
#[kernel(
    grid = [count.div_ceil(ROWS) * k.div_ceil(SLABS * SLAB)],
    targets = [sm_80], aligned_only, uses(formats, fetch),
    with(F = [Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, Mxfp4], T = [f16, bf16]),
)]
pub fn gguf_rows<F: Format, T: Element>(
    count: usize,
    n: usize,
    k: usize,
    first: usize,
    stride: usize,
    ids: Option<&[u32]>,
    w: &[u8],
    out: &mut [T],
) {
    const ROWS: usize = 8;
    const SLABS: usize = 4;
    let across = k.div_ceil(SLABS * SLAB);
    let (row, from) = (block_idx().x / across * ROWS, block_idx().x % across * SLABS * SLAB);
    let row_of = |it: u32| match ids {
        Some(ids) => ids.get(row + it as usize).copied().unwrap_or(0),
        None => it + (first + row) as u32,
    };
    let own = row_of((thread_idx() % ROWS) as u32);
    assert!(ids.is_none() || (own as usize) < n, "a row is past the end of the weights");
    let rows =
        rearrange(weights::<F, T, SLABS, ROWS>(w, row_of, k, from), "slab row k -> row (slab k)");
    store_global(global_view(out, [count, k], strides = [stride, 1]), rows, [row, from]);
}
