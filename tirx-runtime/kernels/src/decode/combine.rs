//! Combines the parts of the rows that several workers shared.

use tirx_runtime::prelude::*;

use super::schedule::split;

/// A block takes `VECTORS` times 8 elements of a row of `out`, and reads `PARTS` parts at a time.
#[kernel(
    grid = [schedule.rows, (heads * head_size).div_ceil(8 * VECTORS)],
    uses(split),
    with(T = [f16, bf16, f32]),
    config(PARTS = 8, VECTORS = 128),
    config(PARTS = 128, VECTORS = 8),
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn decode_combine<T: Float, const PARTS: usize, const VECTORS: usize>(
    schedule: Schedule,
    heads: usize,
    head_size: usize,
    out_strides: [usize; 2],
    lengths: &[u32],
    parts: &[f32],
    lse: &[f32],
    out: &mut [T],
) {
    assume(head_size % 8 == 0);
    let (row, slots) = (block_idx().x, schedule.rows + schedule.workers);
    let (first, count) = schedule.slots_of::<128>(lengths, row);
    if count == 1 {
        return;
    }
    let own = first..first + count;
    let parts = global_view(parts, [slots, heads * head_size / 8, 8]).slice((own, .., ..));
    let lse = global_view(lse, [slots, heads]).slice((own, ..));
    let (vector, width) = (block_idx().y * VECTORS, (head_size / 8) as u32);
    let vectors = register_tensor::<u32>([VECTORS, 1], init = |i, _| (vector + i) as u32);
    let mut peak = register_tensor::<f32>([VECTORS, 1], init = f32::MIN);
    let mut total = register_tensor::<f32>([VECTORS, 1]);
    let mut acc = register_tensor::<f32>([VECTORS, 8]);
    for from in (0..count).step_by(PARTS) {
        let values = load_global(parts, [from, vector, 0], [PARTS, VECTORS, 8]);
        let places = register_tensor::<usize>([PARTS, 1, 1], init = |i, _, _| from + i);
        let sizes = gather(lse, (places, vectors / width), fill = f32::NEG_INFINITY);
        let raised = maximum(peak, max(sizes, dim = 0));
        let (weights, decay) = (exp2(sizes - raised), exp2(peak - raised));
        total = total * decay + sum(weights, dim = 0);
        acc = acc * decay + sum(values * weights, dim = 0);
        peak = raised;
    }
    let result = acc * maximum(total, f32::MIN_POSITIVE).recip();
    let strides = [out_strides[0], out_strides[1], 1];
    let out = global_view(out, [schedule.rows, heads, head_size], strides = strides);
    let columns = vectors % width * 8 + arange::<u32>(8);
    scatter(out, (row, vectors / width, columns), result as T);
}
