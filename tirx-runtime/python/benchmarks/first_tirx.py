"""Prints the seconds from `import` to a matmul's PTX."""

import time

SOURCE = """
#[kernel(grid = [m.div_ceil(128), n.div_ceil(128)], warps = 8)]
fn matmul(m: usize, n: usize, k: usize, a: &[f16], b: &[f16], c: &mut [f16]) {
    let (a, b) = (global_view(a, [m, k]), global_view(b, [k, n]));
    let (row, column) = (block_idx().x * 128, block_idx().y * 128);
    let mut acc = register_tensor::<f32>([128, 128]);
    #[pipeline(stages = 3)]
    for at in (0..k).step_by(64) {
        let left = load_global(a, [row, at], [128, 64]);
        acc = dot(left, load_global(b, [at, column], [64, 128]), acc);
    }
    store_global(global_view(c, [m, n]), acc as f16, [row, column]);
}
"""

start = time.perf_counter()
import tirx

ptx = tirx.compile(SOURCE).matmul.ptx("sm_90a")
print(time.perf_counter() - start, "wgmma" in ptx)
