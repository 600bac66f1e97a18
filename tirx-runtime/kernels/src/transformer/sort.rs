//! A stable device-wide radix sort, from the lowest digit up.
//!
//! For each digit, blocks count their tiles' keys, a scan turns the counts into places, and blocks
//! move their keys there. A single tile needs only the last step.

use tirx_runtime::{Error, Plain, prelude::*};

use super::scan::{exclusive_sum, warps};
use crate::{Tensor, TensorMut, call::Call};

mod sealed {
    pub trait Sealed {}
}

/// `u32`, `i32` or `f32`. As in PyTorch, NaN is greater than any number, and -0 equals 0.
pub trait SortKey: Element + Plain + sealed::Sealed {}

impl sealed::Sealed for u32 {}
impl sealed::Sealed for i32 {}
impl sealed::Sealed for f32 {}

impl SortKey for u32 {}
impl SortKey for i32 {}
impl SortKey for f32 {}

/// The direction of a sort. In both, equal keys keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// The least key comes first.
    #[default]
    Ascending,
    /// The greatest key comes first.
    Descending,
}

/// Sorts `keys` in place, and moves the `values` with them.
pub fn sort<K: SortKey>(
    dev: &Device,
    mut keys: TensorMut<K, 1>,
    mut values: Option<TensorMut<u32, 1>>,
    order: Order,
) -> Result<(), Error> {
    let (call, [len]) = (Call("sort"), keys.shape());
    call.require_contiguous("keys", keys.as_tensor())?;
    values.as_ref().map(|it| call.require_dense("values", it.as_tensor(), [len])).transpose()?;
    call.require(len <= MAX_LEN, "keys", format_args!("{len} long"), "the limit is 2^32 - 1")?;
    if len == 0 {
        return Ok(());
    }
    let mut other_keys = dev.scratch(len)?;
    let mut other_values = values.as_ref().map(|_| dev.scratch(len)).transpose()?;
    let mut other_keys = TensorMut::new(&mut other_keys, [len])?;
    let mut other_values = other_values.as_mut().map(|it| TensorMut::new(it, [len])).transpose()?;
    let pass = |shift, from: Entries<K>, to: Entries<K>| {
        let (keys, values) = (from.0.as_tensor(), from.1.as_ref().map(TensorMut::as_tensor));
        sort_by_digit(
            dev,
            shift,
            order,
            keys,
            values,
            to.0.reborrow(),
            to.1.as_mut().map(TensorMut::reborrow),
        )
    };
    for shift in [0, 2 * DIGIT_BITS] {
        pass(shift, (&mut keys, &mut values), (&mut other_keys, &mut other_values))?;
        pass(shift + DIGIT_BITS, (&mut other_keys, &mut other_values), (&mut keys, &mut values))?;
    }
    Ok(())
}

type Entries<'r, 'k, 'v, K> = (&'r mut TensorMut<'k, K, 1>, &'r mut Option<TensorMut<'v, u32, 1>>);

pub(super) const MAX_LEN: usize = u32::MAX as usize;
pub(super) const DIGIT_BITS: u32 = digits::BINS.ilog2();

/// Sorts stably by the digit at `shift`. Without `values`, each key's value is its index.
pub(super) fn sort_by_digit<K: SortKey>(
    dev: &Device,
    shift: u32,
    order: Order,
    keys: Tensor<K, 1>,
    values: Option<Tensor<u32, 1>>,
    sorted_keys: TensorMut<K, 1>,
    mut sorted_values: Option<TensorMut<u32, 1>>,
) -> Result<(), Error> {
    let digit =
        digits::Digit { shift, flip: if order == Order::Descending { u32::MAX } else { 0 } };
    let tiles = keys.shape()[0].div_ceil(digits::TILE);
    let mut places = None;
    if tiles > 1 {
        let len = tiles * digits::BINS;
        let (mut counts, places) = (dev.scratch(len)?, places.insert(dev.scratch(len)?));
        count_keys(dev, digit, keys, &mut counts)?;
        exclusive_sum(dev, Tensor::new(&counts, [len])?, TensorMut::new(places, [len])?)?;
    }
    let (places, values) = (places.as_ref().map(|it| it as _), values.as_ref().map(|it| it as _));
    move_keys(
        dev,
        digit,
        places,
        keys,
        values,
        sorted_keys,
        sorted_values.as_mut().map(|it| it as _),
    )
}

#[device]
mod digits {
    use crate::transformer::order::keys::Ordered;

    pub const WARPS: usize = 8;
    /// The values of a digit. A block has a thread for each.
    pub const BINS: usize = 32 * WARPS;
    /// The keys that a thread holds.
    pub const HELD: usize = 16;
    pub const TILE: usize = BINS * HELD;

    #[derive(Clone, Copy)]
    pub struct Digit {
        pub shift: u32,
        /// All ones reverse the order.
        pub flip: u32,
    }

    impl Digit {
        pub fn of<K: Ordered>(self, key: K) -> usize {
            (((key.key() ^ self.flip) >> self.shift) % BINS as u32) as usize
        }
    }

    /// The mask of the lanes that have this lane's `bin`.
    pub fn peers(bin: u32) -> u32 {
        let mut peers = u32::MAX;
        #[unroll]
        for bit in 0..8 {
            let zeros = ((!bin << (31 - bit)) as i32 >> 31) as u32;
            peers &= warp::ballot(zeros == 0) ^ zeros;
        }
        peers
    }
}

/// `counts` is `[BINS, tiles]`, so that its prefix sums are the places of a stable sort.
#[kernel(
    grid = [keys.len().div_ceil(TILE)],
    warps = WARPS,
    with(K = [u32, i32, f32]),
    uses(digits),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn count_keys<K: Element>(digit: Digit, keys: &[K], counts: &mut [u32]) {
    let first = block_idx().x * TILE + thread_idx();
    let view = global_view(keys, [keys.len()]);
    let held: [K; HELD] = std::array::from_fn(|i| view[[first + BINS * i]]);
    let histogram = shared_tensor::<u32>([BINS]);
    histogram[[thread_idx()]] = 0;
    sync();
    #[unroll]
    for i in 0..HELD {
        atomic::add(histogram, (digit.of(held[i]),), 1, mask = first + BINS * i < keys.len());
    }
    sync();
    counts[thread_idx() * grid_dim().x + block_idx().x] = histogram[[thread_idx()]];
}

/// Sorts a tile in shared memory, so that the keys of each bin go out together.
#[kernel(
    grid = [keys.len().div_ceil(TILE)],
    warps = WARPS,
    with(K = [u32, i32, f32]),
    uses(digits, warps),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn move_keys<K: Element>(
    digit: Digit,
    places: Option<&[u32]>,
    keys: &[K],
    values: Option<&[u32]>,
    sorted_keys: &mut [K],
    sorted_values: Option<&mut [u32]>,
) {
    assume(keys.len() <= u32::MAX as usize);
    let (len, thread, warp) = (keys.len(), thread_idx(), warp_idx());
    let first = block_idx().x * TILE + warp * 32 * HELD + lane_idx();
    let (keys, sorted_keys) = (global_view(keys, [len]), global_view(sorted_keys, [len]));
    let held: [K; HELD] = std::array::from_fn(|i| keys[[first + 32 * i]]);
    let place = places.map(|it| it[thread * grid_dim().x + block_idx().x]);
    // Padding goes to the end of the last bin, which is past the end of the result.
    let bin_of = |i: usize| if first + 32 * i < len { digit.of(held[i]) } else { BINS - 1 };

    // Each key's rank among those of its warp and bin.
    let counts = shared_tensor::<u32>([WARPS, BINS]);
    store_shared(counts, register_tensor::<u32>([WARPS, BINS]));
    sync();
    let mut ranks = [0u32; HELD];
    #[unroll]
    for i in 0..HELD {
        let peers = peers(bin_of(i) as u32);
        let earlier = (peers & ((1 << lane_idx()) - 1)).count_ones();
        let base = atomic::add(counts, (warp, bin_of(i)), peers.count_ones(), mask = earlier == 0);
        ranks[i] = warp::shuffle(base, peers.trailing_zeros() as usize) + earlier;
    }
    sync();

    // Each thread turns a bin's counts into places in the tile.
    let by_warp: [u32; WARPS] = std::array::from_fn(|it| counts[[it, thread]]);
    let count: u32 = by_warp.iter().sum();
    let (sums, totals) = (inclusive_sum(count), shared_tensor::<u32>([WARPS]));
    if lane_idx() == 31 {
        totals[[warp]] = sums;
    }
    sync();
    let mut start =
        sums - count + (0..WARPS).map(|it| if it < warp { totals[[it]] } else { 0 }).sum::<u32>();
    let distances = shared_tensor::<u32>([BINS]);
    distances[[thread]] = place.unwrap_or(start) - start;
    #[unroll]
    for it in 0..WARPS {
        counts[[it, thread]] = start;
        start += by_warp[it];
    }
    sync();

    let (key_stage, value_stage) = (shared_tensor::<K>([TILE]), shared_tensor::<u32>([TILE]));
    #[unroll]
    for i in 0..HELD {
        ranks[i] = (ranks[i] + counts[[warp, bin_of(i)]]) % TILE as u32;
        key_stage[[ranks[i] as usize]] = held[i];
    }
    if sorted_values.is_some() {
        let held: [u32; HELD] = match values {
            Some(values) => std::array::from_fn(|i| global_view(values, [len])[[first + 32 * i]]),
            None => std::array::from_fn(|i| (first + 32 * i) as u32),
        };
        #[unroll]
        for i in 0..HELD {
            value_stage[[ranks[i] as usize]] = held[i];
        }
    }
    sync();

    let present = (len - block_idx().x * TILE).min(TILE);
    #[unroll]
    for i in 0..HELD {
        let at = thread + BINS * i;
        let key = key_stage[[at]];
        let place = if at < present { distances[[digit.of(key)]] + at as u32 } else { u32::MAX };
        sorted_keys[[place as usize]] = key;
        if let Some(sorted_values) = sorted_values {
            global_view(sorted_values, [len])[[place as usize]] = value_stage[[at]];
        }
    }
}
