//! Device-wide prefix sums, in one pass.
//!
//! Blocks publish their totals in a tree with 32 children to a node. A block's prefix is the sum
//! of the earlier siblings of each of its ancestors, and the last child publishes its parent's
//! total. So no wait is deeper than the tree, and unlike a decoupled look-back, the order of the
//! additions does not depend on timing.

use tirx_runtime::{Error, prelude::*};

use crate::{Tensor, TensorMut, call::Call};

mod sealed {
    pub trait Sealed {}
}

/// `u32`, `i32` and `i64`, whose sums wrap; and `f16`, `bf16` and `f32`, which are added in `f32`.
pub trait Summand: Element + sealed::Sealed {}

macro_rules! summands {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {}
        impl Summand for $type {}
    )*};
}

summands!(u32, i32, i64, f16, bf16, f32);

/// `y[i] = x[0] + .. + x[i]`.
pub fn inclusive_sum<T: Summand>(
    dev: &Device,
    x: Tensor<T, 1>,
    y: TensorMut<T, 1>,
) -> Result<(), Error> {
    launch(Call("inclusive_sum"), dev, true, x, y)
}

/// `y[i] = x[0] + .. + x[i - 1]`, so `y[0]` is zero.
pub fn exclusive_sum<T: Summand>(
    dev: &Device,
    x: Tensor<T, 1>,
    y: TensorMut<T, 1>,
) -> Result<(), Error> {
    launch(Call("exclusive_sum"), dev, false, x, y)
}

fn launch<T: Summand>(
    call: Call,
    dev: &Device,
    is_inclusive: bool,
    x: Tensor<T, 1>,
    y: TensorMut<T, 1>,
) -> Result<(), Error> {
    call.require_contiguous("x", x)?;
    call.require_dense("y", y.as_tensor(), x.shape())?;
    let blocks = x.shape()[0].div_ceil(tiles::BYTES / size_of::<T>());
    prefix_sums(dev, blocks, is_inclusive, x, y)
}

#[device]
pub(super) mod warps {
    /// The sum of `value` over this lane and the ones before it.
    pub fn inclusive_sum<S: Element>(mut value: S) -> S {
        #[unroll]
        for step in 0..5 {
            let earlier = warp::shuffle_up(value, 1 << step);
            if lane_idx() >= 1 << step {
                value += earlier;
            }
        }
        value
    }
}

#[device]
mod tiles {
    pub const WARPS: usize = 8;
    /// The vectors of 16 bytes that a thread holds.
    pub const VECTORS: usize = 8;
    /// What a block scans.
    pub const BYTES: usize = 32 * WARPS * VECTORS * 16;

    /// A type in which sums are kept.
    pub trait Sum {
        fn to_word(self) -> u64;
        fn from_word(word: u64) -> Self;
    }

    impl Sum for f32 {
        fn to_word(self) -> u64 {
            self.to_bits() as u64
        }

        fn from_word(word: u64) -> f32 {
            f32::from_bits(word as u32)
        }
    }

    impl Sum for u32 {
        fn to_word(self) -> u64 {
            self as u64
        }

        fn from_word(word: u64) -> u32 {
            word as u32
        }
    }

    impl Sum for u64 {
        fn to_word(self) -> u64 {
            self
        }

        fn from_word(word: u64) -> u64 {
            word
        }
    }

    pub trait Scanned {
        type Sum;
    }

    impl Scanned for u32 {
        type Sum = u32;
    }

    impl Scanned for i32 {
        type Sum = u32;
    }

    impl Scanned for i64 {
        type Sum = u64;
    }

    impl Scanned for f16 {
        type Sum = f32;
    }

    impl Scanned for bf16 {
        type Sum = f32;
    }

    impl Scanned for f32 {
        type Sum = f32;
    }

    /// Each 32 bits of a node share a word with this flag, so they need no fence.
    const READY: u64 = 1 << 32;

    fn publish<S: Sum>(tree: Global<u64, 2>, node: usize, total: S) {
        #[unroll]
        for half in 0..size_of::<S>() / 4 {
            let word = READY | (total.to_word() >> (32 * half)) as u32 as u64;
            // SAFETY: The tree has a place for each node.
            unsafe { ptx!(st.relaxed.gpu.global.b64(tree.ptr_to([half, node]), word)) }
        }
    }

    fn wait_for<S: Sum>(tree: Global<u64, 2>, node: usize) -> S {
        let mut bits = 0;
        #[unroll]
        for half in 0..size_of::<S>() / 4 {
            let mut word = 0u64;
            while word < READY {
                // SAFETY: The tree has a place for each node.
                unsafe { ptx!(ld.relaxed.gpu.global.b64(word, tree.ptr_to([half, node]))) }
            }
            bits |= (word as u32 as u64) << (32 * half);
        }
        S::from_word(bits)
    }

    /// Publishes this block's `total`, and returns that of the earlier blocks. One warp calls it.
    pub fn sum_of_earlier_blocks<S: Sum>(tree: Global<u64, 2>, mut total: S) -> S {
        let (mut node, mut nodes, mut level) = (block_idx().x, grid_dim().x, 0);
        let (mut prefix, mut publishes) = (S::ZERO, true);
        while nodes > 1 {
            if publishes && lane_idx() == 0 {
                publish(tree, level + node, total);
            }
            let place = node % 32;
            let sibling = match lane_idx() < place {
                true => wait_for::<S>(tree, level + node - place + lane_idx()),
                false => S::ZERO,
            };
            let earlier = warp::sum(sibling);
            prefix += earlier;
            total += earlier;
            publishes &= place == 31;
            level += nodes;
            (node, nodes) = (node / 32, nodes.div_ceil(32));
        }
        prefix
    }
}

#[kernel(
    grid = [blocks],
    warps = WARPS,
    with(T = [u32, i32, i64, f16, bf16, f32]),
    uses(tiles, warps),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn prefix_sums<T: Element>(blocks: usize, is_inclusive: bool, x: &[T], y: &mut [T]) {
    type S = <T as Scanned>::Sum;
    const WIDTH: usize = 16 / size_of::<T>();
    // Views of the whole vectors are aligned at any length. One thread scans the rest at the end.
    let shape = [x.len() / WIDTH, WIDTH];
    let (from, to) = (global_view(x, shape), global_view(y, shape));
    let tree = global_tensor::<u64>([2, 2 * blocks + 8]);
    let first = (block_idx().x * WARPS + warp_idx()) * 32 * VECTORS + lane_idx();
    let held: [[T; WIDTH]; VECTORS] =
        std::array::from_fn(|at| std::array::from_fn(|i| from[[first + 32 * at, i]]));

    // What comes before each vector in its warp.
    let (mut before, mut warp_total) = ([S::ZERO; VECTORS], S::ZERO);
    #[unroll]
    for at in 0..VECTORS {
        let sums = inclusive_sum(held[at].iter().fold(S::ZERO, |sum, &it| sum + it as S));
        let earlier = warp::shuffle_up(sums, 1);
        before[at] = if lane_idx() == 0 { warp_total } else { warp_total + earlier };
        warp_total += warp::shuffle(sums, 31);
    }

    let (totals, prefixes) = (shared_tensor::<S>([WARPS]), shared_tensor::<S>([WARPS]));
    if lane_idx() == 0 {
        totals[[warp_idx()]] = warp_total;
    }
    sync();
    if warp_idx() == 0 {
        let sums = inclusive_sum(if lane_idx() < WARPS { totals[[lane_idx()]] } else { S::ZERO });
        let prefix = sum_of_earlier_blocks(tree, warp::shuffle(sums, WARPS - 1));
        let earlier = warp::shuffle_up(sums, 1);
        if lane_idx() < WARPS {
            prefixes[[lane_idx()]] = if lane_idx() == 0 { prefix } else { prefix + earlier };
        }
    }
    sync();

    let prefix = prefixes[[warp_idx()]];
    let step = |sum: &mut S, element: T| {
        let earlier = *sum;
        *sum += element as S;
        (prefix + if is_inclusive { *sum } else { earlier }) as T
    };
    #[unroll]
    for at in 0..VECTORS {
        #[unroll]
        for i in 0..WIDTH {
            to[[first + 32 * at, i]] = step(&mut before[at], held[at][i]);
        }
    }
    if block_idx().x + 1 == blocks && thread_idx() + 1 == 32 * WARPS {
        let (from, to) = (global_view(x, [x.len()]), global_view(y, [x.len()]));
        for at in shape[0] * WIDTH..x.len() {
            to[[at]] = step(&mut warp_total, from[[at]]);
        }
    }
}
