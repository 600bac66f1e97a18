//! Rotary position embedding (RoPE) and its gradient.

use tirx_runtime::{Error, SliceArgMut, prelude::*};

use crate::{Real, Tensor, TensorMut, call::Call};

/// The angle by which each pair turns. The number of pairs sets the rotary size: elements of a head
/// past twice that number stay as they are.
#[derive(Clone, Copy, Debug)]
pub enum Angles<'a> {
    /// `[pairs]`. The angle is the `f32` product with the position, as in transformers. A position
    /// counts as an `i32`, so it may be negative.
    InverseFrequencies(Tensor<'a, f32, 1>),
    /// A position that the table lacks fails a run-time check.
    Table {
        /// `[positions, pairs]`.
        cos: Tensor<'a, f32, 2>,
        /// `[positions, pairs]`.
        sin: Tensor<'a, f32, 2>,
    },
}

/// Which elements of a head turn together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pairing {
    /// `i` and `i + pairs`, as in transformers.
    #[default]
    HalfSplit,
    /// `2 i` and `2 i + 1`, as in GGUF's Llama.
    Interleaved,
}

/// Where [`rope_and_append`] puts each token's key and value.
#[derive(Debug)]
pub struct CacheSlots<'a, T: Real> {
    /// `[tokens]`, each `page * page_size + place`. A token whose slot is outside the cache is
    /// skipped, and no two may have the same slot inside it.
    pub slots: Tensor<'a, u32, 1>,
    /// `[pages, page_size, kv_heads, head size]`.
    pub keys: TensorMut<'a, T, 4>,
    /// Of the keys' shape.
    pub values: TensorMut<'a, T, 4>,
}

/// Rotates `x`, which is `[tokens, heads, head size]`, in place by each token's position.
///
/// Where a fused matrix has the keys' heads after the queries', one call rotates both.
pub fn rope<T: Real>(
    dev: &Device,
    x: TensorMut<T, 3>,
    positions: Tensor<u32, 1>,
    angles: Angles,
    pairing: Pairing,
) -> Result<(), Error> {
    launch(Call("rope"), dev, x, positions, (angles, pairing, 1.0), None)
}

/// Does the work of [`rope`] and of `decode::append` in one launch, for whole heads.
///
/// `qkv` has the heads of the queries, then of the keys, and then of the values. The queries are
/// rotated in place. The rotated keys, and the values as they are, go to the cache alone.
pub fn rope_and_append<T: Real>(
    dev: &Device,
    qkv: TensorMut<T, 3>,
    positions: Tensor<u32, 1>,
    angles: Angles,
    pairing: Pairing,
    cache: CacheSlots<T>,
) -> Result<(), Error> {
    let call = Call("rope_and_append");
    let ([tokens, heads, size], [pages, page_size, kv_heads, _]) =
        (qkv.shape(), cache.keys.shape());
    call.require_dense("slots", cache.slots, [tokens])?;
    for (name, half) in [("keys", &cache.keys), ("values", &cache.values)] {
        call.require_shape(name, half.shape(), [pages, page_size, kv_heads, size])?;
        call.require_contiguous_rows(name, half.as_tensor())?;
    }
    call.require(
        kv_heads <= heads / 2,
        "qkv",
        format_args!("{heads} heads"),
        format_args!("the keys and the values have {kv_heads} each"),
    )?;
    call.require(page_size > 0, "keys", "in pages of no tokens", "a page must have room for one")?;
    launch(call, dev, qkv, positions, (angles, pairing, 1.0), Some(cache))
}

/// Turns the gradient `x` of [`rope`]'s result into that of its input, by the opposite rotation.
pub fn rope_backward<T: Real>(
    dev: &Device,
    x: TensorMut<T, 3>,
    positions: Tensor<u32, 1>,
    angles: Angles,
    pairing: Pairing,
) -> Result<(), Error> {
    launch(Call("rope_backward"), dev, x, positions, (angles, pairing, -1.0), None)
}

fn launch<T: Real>(
    call: Call,
    dev: &Device,
    x: TensorMut<T, 3>,
    positions: Tensor<u32, 1>,
    (angles, pairing, direction): (Angles, Pairing, f32),
    mut cache: Option<CacheSlots<T>>,
) -> Result<(), Error> {
    let [tokens, heads, head_size] = x.shape();
    let name = if cache.is_some() { "qkv" } else { "x" };
    call.require_contiguous_rows(name, x.as_tensor())?;
    call.require_dense("positions", positions, [tokens])?;
    let (first, sin) = match angles {
        Angles::InverseFrequencies(it) => (it.reshape([1, it.shape()[0]])?, None),
        Angles::Table { cos, sin } => (cos, Some(sin)),
    };
    let table @ [_, pairs] = first.shape();
    let stride = |it| call.row_stride("angles", it, table);
    let table_strides = [stride(first)?, stride(sin.unwrap_or(first))?];
    call.require(
        pairs <= head_size / 2,
        "angles",
        format_args!("{pairs} pairs"),
        format_args!("a head has {head_size} elements"),
    )?;
    let requirement = "for a part of each head, call `rope` and then `decode::append`";
    call.require(
        cache.is_none() || 2 * pairs == head_size,
        "angles",
        format_args!("{pairs} pairs"),
        requirement,
    )?;
    if x.is_empty() || pairs == 0 {
        return Ok(());
    }
    let threads = [tokens, heads, pairs.div_ceil(PAIRS)].into_iter().fold(1, usize::saturating_mul);
    call.require(threads < 1 << 31, name, format_args!("{x:?}"), "it has too many elements")?;
    let outer = |[a, b, c, _]: [usize; 4]| [a, b, c];
    let job = Job {
        threads,
        heads,
        strides: [x.strides()[0], x.strides()[1]],
        table,
        table_strides,
        is_interleaved: pairing == Pairing::Interleaved,
        direction,
        cache: cache.as_ref().map_or([0; 3], |it| outer(it.keys.shape())),
        key_strides: cache.as_ref().map_or([0; 3], |it| outer(it.keys.strides())),
        value_strides: cache.as_ref().map_or([0; 3], |it| outer(it.values.strides())),
    };
    let slots = cache.as_ref().map(|it| it.slots);
    let (keys, values) = cache
        .as_mut()
        .map(|it| {
            (&mut it.keys as &mut dyn SliceArgMut<T>, &mut it.values as &mut dyn SliceArgMut<T>)
        })
        .unzip();
    let (sin, slots) = (sin.as_ref().map(|it| it as _), slots.as_ref().map(|it| it as _));
    rotate(dev, job, x, positions, first, sin, slots, keys, values)
}

/// The pairs that a thread rotates.
#[device]
const PAIRS: usize = 8;

#[device]
struct Job {
    threads: usize,
    heads: usize,
    strides: [usize; 2],
    table: [usize; 2],
    table_strides: [usize; 2],
    is_interleaved: bool,
    direction: f32,
    /// The pages, their size and the heads of the cache.
    cache: [usize; 3],
    key_strides: [usize; 3],
    value_strides: [usize; 3],
}

/// Takes whole turns off an angle, since the hardware's sine is accurate only within one.
#[device]
fn reduced(angle: f32) -> f32 {
    const TURN: f64 = 6.283185307179586;
    const HIGH: f32 = TURN as f32;
    const LOW: f32 = (TURN - HIGH as f64) as f32;
    let turns = (angle * (1.0 / HIGH)).round_ties_even();
    turns.mul_add(-LOW, turns.mul_add(-HIGH, angle))
}

/// `first` holds cosines if there are `sines`, and else one row of inverse frequencies.
#[kernel(
    grid = [job.threads.div_ceil(128)],
    with(T = [f16, bf16, f32]),
    uses(Job, PAIRS, reduced),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn rotate<T: Float>(
    job: Job,
    x: &mut [T],
    positions: &[u32],
    first: &[f32],
    sines: Option<&[f32]>,
    slots: Option<&[u32]>,
    keys: Option<&mut [T]>,
    values: Option<&mut [T]>,
) {
    let thread = block_idx().x * 128 + thread_idx();
    if thread >= job.threads {
        return;
    }
    let (tokens, pairs) = (positions.len(), job.table[1]);
    let per_head = pairs.div_ceil(PAIRS) as u32;
    let (row, pair) = (thread as u32 / per_head, (thread as u32 % per_head) as usize * PAIRS);
    let (token, head) = ((row / job.heads as u32) as usize, (row % job.heads as u32) as usize);
    let position = positions[token] as usize;

    let [token_stride, head_stride] = job.strides;
    let whole =
        global_view(x, [tokens, job.heads, 2 * pairs], strides = [token_stride, head_stride, 1]);
    let halves = global_view(
        x,
        [tokens, job.heads, 2, pairs],
        strides = [token_stride, head_stride, pairs, 1],
    );
    let held: [[T; 2]; PAIRS] = match job.is_interleaved {
        true => {
            std::array::from_fn(|i| [0, 1].map(|side| whole[[token, head, 2 * (pair + i) + side]]))
        }
        false => std::array::from_fn(|i| [0, 1].map(|side| halves[[token, head, side, pair + i]])),
    };

    let first = global_view(first, job.table, strides = [job.table_strides[0], 1]);
    let turns: [(f32, f32); PAIRS] = match sines {
        Some(sines) => {
            assert!(position < job.table[0], "the table has no such position");
            let sines = global_view(sines, job.table, strides = [job.table_strides[1], 1]);
            std::array::from_fn(|i| (sines[[position, pair + i]], first[[position, pair + i]]))
        }
        None => std::array::from_fn(|i| {
            reduced(position as i32 as f32 * first[[0, pair + i]]).sin_cos()
        }),
    };
    let rotated: [[T; 2]; PAIRS] = std::array::from_fn(|i| {
        let (sin, cos) = (turns[i].0 * job.direction, turns[i].1);
        let [a, b] = held[i].map(|it| it as f32);
        [(a * cos - b * sin) as T, (a * sin + b * cos) as T]
    });

    let store = |to: &mut [T],
                 shape: [usize; 3],
                 strides: [usize; 3],
                 at: [usize; 3],
                 part: [[T; 2]; PAIRS]| {
        let ([a, b, c], [i, j, k]) = (shape, at);
        if job.is_interleaved {
            let to = global_view(
                to,
                [a, b, c, 2 * pairs],
                strides = [strides[0], strides[1], strides[2], 1],
            );
            #[unroll]
            for n in 0..2 * PAIRS {
                to[[i, j, k, 2 * pair + n]] = part[n / 2][n % 2];
            }
        } else {
            let to = global_view(
                to,
                [a, b, c, 2, pairs],
                strides = [strides[0], strides[1], strides[2], pairs, 1],
            );
            #[unroll]
            for n in 0..2 * PAIRS {
                to[[i, j, k, n / PAIRS, pair + n % PAIRS]] = part[n % PAIRS][n / PAIRS];
            }
        }
    };
    let [_, page_size, kv_heads] = job.cache;
    let (first_key, first_value) = (job.heads - 2 * kv_heads, job.heads - kv_heads);
    if head < first_key {
        store(x, [1, tokens, job.heads], [0, token_stride, head_stride], [0, token, head], rotated);
    } else if let (Some(slots), Some(keys), Some(values)) = (slots, keys, values) {
        let (page, place) = (slots[token] as usize / page_size, slots[token] as usize % page_size);
        match head < first_value {
            true => {
                store(keys, job.cache, job.key_strides, [page, place, head - first_key], rotated)
            }
            false => {
                store(values, job.cache, job.value_strides, [page, place, head - first_value], held)
            }
        }
    }
}
