//! A kernel whose blocks wait for each other in turn, for the simulator and the timing model.

use tirx_runtime::prelude::*;

/// `y[i] = x[0] + .. + x[i]`, in one pass.
///
/// Each block sums its own part, and then waits for the total of all parts before it. Left to
/// itself, ptxas would spill to fit in 40 registers.
#[kernel(grid = [x.len().div_ceil(BLOCK)], warps = 8, max_registers = 64)]
pub fn prefix_sum(x: &[i32], y: &mut [i32]) {
    const BLOCK: usize = 4096;
    let (block, blocks) = (block_idx().x, x.len().div_ceil(BLOCK));
    let (ready, before) = (global_tensor::<i32>([blocks + 1]), global_tensor::<i32>([blocks + 1]));
    let part = load_global(global_view(x, [x.len()]), [block * BLOCK], [BLOCK]);
    let (sums, total) = (cumsum(part, dim = 0), sum(part));
    let carry = shared_tensor::<i32>([1]);
    // All later blocks wait for this, so one thread does it, with no barrier on the way.
    single_thread(|| {
        if block > 0 {
            lock_semaphore(ready, [block], 1);
        }
        let earlier = before[[block]];
        before[[block + 1]] = earlier + total;
        release_semaphore(ready, [block + 1], 1);
        carry[[0]] = earlier;
    });
    sync();
    store_global(global_view(y, [x.len()]), sums + carry[[0]], [block * BLOCK]);
}
