//! The kernels of the tests.

use tirx_runtime::prelude::*;

/// `y += a x`.
#[kernel(grid = [y.len().div_ceil(BLOCK)], config(BLOCK = [16, 1024]))]
fn saxpy<T: Float, const BLOCK: usize>(a: f32, x: &[T], y: &mut [T]) {
    let (gx, gy) = (global_view(x, [y.len()]), global_view(y, [y.len()]));
    let at = [block_idx().x * BLOCK];
    let sum = a * load_global(gx, at, [BLOCK]) as f32 + load_global(gy, at, [BLOCK]) as f32;
    store_global(gy, sum as T, at);
}

#[kernel(grid = [m.div_ceil(64), n.div_ceil(64)], with(T = [f16]))]
fn matmul<T>(m: usize, n: usize, k: usize, a: &[T], b: &[T], c: &mut [f32]) {
    let (a, b) = (global_view(a, [m, k]), global_view(b, [k, n]));
    let (row, column) = (block_idx().x * 64, block_idx().y * 64);
    let mut acc = register_tensor::<f32>([64, 64]);
    #[pipeline(stages = 3)]
    for from in (0..k).step_by(32) {
        acc = dot(
            load_global(a, [row, from], [64, 32]),
            load_global(b, [from, column], [32, 64]),
            acc,
        );
    }
    store_global(global_view(c, [m, n]), acc, [row, column]);
}

#[kernel(grid = [1], with(W = [u4], COUNT = [8, 16]))]
fn unpack<W, const COUNT: usize>(bytes: &[u8], y: &mut [f32]) {
    const { assert!(COUNT < 1000, "that is too many") }
    let levels = load_global(global_view(bytes, [COUNT], dtype = W), [0], [COUNT]);
    store_global(global_view(y, [COUNT]), levels as f32, [0]);
}

#[kernel(grid = [1], warps = 1)]
fn lookup_rows(
    rows: &[u32],
    table: &[f32],
    offset: Option<f32>,
    scales: Option<&[f32]>,
    y: &mut [f32],
) {
    let i = thread_idx();
    if i < y.len() {
        y[i] = table[rows[i] as usize] * scales.map_or(1.0, |it| it[i]) + offset.unwrap_or(0.0);
    }
}

#[kernel(grid = [ys.len()], warps = 1)]
fn add_lists(xs: &[&[i32]], ys: &mut [&mut [i32]]) {
    let at = block_idx().x;
    for i in (thread_idx()..ys[at].len()).step_by(32) {
        ys[at][i] += xs[at][i];
    }
}

#[kernel(grid = [1])]
fn race(y: &mut [u32]) {
    y[0] = thread_idx() as u32;
}

#[device]
mod shapes {
    pub enum Fill {
        Zero,
        Constant(f64),
        Ramp { start: f64, step: f64 },
    }

    pub struct Job {
        pub range: (usize, usize),
        pub weights: [i8; 2],
        pub fill: Fill,
        pub last: Option<Fill>,
        pub big: i128,
    }

    impl Fill {
        pub fn at(&self, i: usize) -> f64 {
            match *self {
                Fill::Zero => 0.0,
                Fill::Constant(value) => value,
                Fill::Ramp { start, step } => start + step * i as f64,
            }
        }
    }

    #[repr(C)]
    pub struct Particle {
        pub at: f32,
        pub hits: u32,
    }

    pub trait Bounce {
        const FACTOR: f32;
    }

    pub struct Soft;
    pub struct Hard;

    impl Bounce for Soft {
        const FACTOR: f32 = -0.5;
    }

    impl Bounce for Hard {
        const FACTOR: f32 = -1.0;
    }
}

#[kernel(grid = [1], warps = 1, uses(shapes))]
fn fill(job: Job, y: &mut [f64]) {
    let i = thread_idx();
    if i >= job.range.0 && i < job.range.1 {
        y[i] = job.fill.at(i) * job.weights[i % 2] as f64 + (job.big >> 70) as f64;
    } else if let Some(last) = job.last
        && i + 1 == y.len()
    {
        y[i] = last.at(i);
    }
}

#[kernel(grid = [particles.len()], warps = 1, uses(shapes), with(B = [Soft, Hard]))]
fn bounce<B: Bounce>(particles: &mut [Particle]) {
    single_thread(|| {
        particles[block_idx().x].at *= B::FACTOR;
        particles[block_idx().x].hits += 1;
    });
}

#[kernel(grid = [1], warps = 1, targets = [sm_100a])]
fn on_blackwell(y: &mut [u32]) {
    y[thread_idx()] = 100;
}

/// `y = a x³`, and its gradient.
#[kernel(grid = [y.len().div_ceil(128)])]
fn cube<T: Float>(a: f64, x: &[T], y: &mut [T]) {
    let i = block_idx().x * 128 + thread_idx();
    if i < y.len() {
        y[i] = a as T * x[i] * x[i] * x[i];
    }
}

#[kernel(grid = [x.len().div_ceil(128)])]
fn cube_backward<T: Float>(a: f64, x: &[T], grad_y: &[T], grad_x: &mut [T]) {
    let i = block_idx().x * 128 + thread_idx();
    if i < x.len() {
        grad_x[i] = (3.0 * a) as T * x[i] * x[i] * grad_y[i];
    }
}

#[kernel(grid = [1])]
fn sum_of_squares(xs: &[&[f32]], y: &mut [f32]) {
    let mut sum = 0.0;
    for x in 0..xs.len() {
        sum += xs[x][0] * xs[x][0];
    }
    y[0] = sum;
}

#[kernel(grid = [xs.len()])]
fn sum_of_squares_backward(xs: &[&[f32]], grad_y: &[f32], grad_xs: &mut [&mut [f32]]) {
    let at = block_idx().x;
    grad_xs[at][0] = 2.0 * xs[at][0] * grad_y[0];
}
