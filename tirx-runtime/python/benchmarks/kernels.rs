#[kernel(grid = [y.len().div_ceil(1024)])]
fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    let (gx, gy) = (global_view(x, [y.len()]), global_view(y, [y.len()]));
    let at = [block_idx().x * 1024];
    store_global(gy, a * load_global(gx, at, [1024]) + load_global(gy, at, [1024]), at);
}
