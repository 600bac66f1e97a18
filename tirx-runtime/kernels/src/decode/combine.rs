//! Combines the parts of the rows that several workers shared.

use tirx_runtime::prelude::*;

use super::schedule::split;

/// There are blocks for each cut between two workers' runs, and each run of 128 vectors of 8
/// elements in a row of `out`. So a row with many parts has many blocks, which share its vectors.
#[kernel(
    grid = [schedule.workers - 1, (heads * head_size).div_ceil(8 * 128)],
    uses(split),
    with(T = [f16, bf16, f32]),
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn decode_combine<T: Float>(
    schedule: Schedule,
    heads: usize,
    head_size: usize,
    out_strides: [usize; 2],
    lengths: &[u32],
    parts: &[f32],
    lse: &[f32],
    out: &mut [T],
) {
    /// Combines `VECTORS` vectors from `first` on, `PARTS` parts at a time.
    fn combine<T: Float, const PARTS: usize, const VECTORS: usize>(
        (parts, lse, out): (Global<f32, 3>, Global<f32, 2>, Global<T, 3>),
        cut: Cut,
        first: usize,
    ) {
        let vectors = register_tensor::<u32>([VECTORS, 1], init = |i, _| (first + i) as u32);
        let width = (out.shape()[2] / 8) as u32;
        let mut peak = register_tensor::<f32>([VECTORS, 1], init = f32::MIN);
        let mut total = register_tensor::<f32>([VECTORS, 1]);
        let mut acc = register_tensor::<f32>([VECTORS, 8]);
        for from in (0..cut.parts).step_by(PARTS) {
            let values = load_global(parts, [from, first, 0], [PARTS, VECTORS, 8]);
            let places = register_tensor::<usize>([PARTS, 1, 1], init = |i, _, _| from + i);
            let sizes = gather(lse, (places, vectors / width), fill = f32::NEG_INFINITY);
            let raised = maximum(peak, max(sizes, dim = 0));
            let (weights, decay) = (exp2(sizes - raised), exp2(peak - raised));
            total = total * decay + sum(weights, dim = 0);
            acc = acc * decay + sum(values * weights, dim = 0);
            peak = raised;
        }
        let result = acc * maximum(total, f32::MIN_POSITIVE).recip();
        let columns = vectors % width * 8 + arange::<u32>(8);
        scatter(out, (cut.row, vectors / width, columns), result as T);
    }

    assume(head_size % 8 == 0);
    let Some(cut) = schedule.cut_after::<128>(lengths, block_idx().x) else { return };
    let (slots, own) =
        (schedule.rows + schedule.workers, cut.first_slot..cut.first_slot + cut.parts);
    let strides = [out_strides[0], out_strides[1], 1];
    let views = (
        global_view(parts, [slots, heads * head_size / 8, 8]).slice((own, .., ..)),
        global_view(lse, [slots, heads]).slice((own, ..)),
        global_view(out, [schedule.rows, heads, head_size], strides = strides),
    );
    let first = block_idx().y * 128;
    match cut.parts {
        ..=4 if cut.rank == 0 => combine::<T, 4, 128>(views, cut, first),
        5..=16 if cut.rank < 4 => combine::<T, 16, 32>(views, cut, first + 32 * cut.rank),
        17.. if cut.rank < 16 => combine::<T, 64, 8>(views, cut, first + 8 * cut.rank),
        _ => {}
    }
}
