//! Greedy decoding, and sampling with a temperature, top-k and top-p.
//!
//! Every launch but the last cuts a row into slices for many blocks. The first finds each slice's
//! maximum, and turns the logits into ranks: integers that rise as the logits fall. Radix selection
//! then finds the last rank that top-k keeps, and the same for top-p, with a launch for each digit.
//! The last two launches weigh what each slice keeps, and draw from it.
//! Probabilities are 64-bit fixed-point numbers, whose sums do not depend on the order of atomics
//! or on the slices.

pub(super) mod draw;
pub(super) mod greedy;
pub(super) mod select;
mod slices;

use tirx_runtime::{Error, prelude::*};

use self::slices::rows::{BINS, CUT, MAX_SLICES, Pass, Slicing, TILE};
use crate::{Real, Tensor, TensorMut, call::Call};

/// How [`sample`] shapes the distribution, in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// Divides the logits. With 0, the call is [`greedy`].
    pub temperature: f32,
    /// Keeps this many of the largest logits, and any that equal the least of them. 0 keeps all.
    pub top_k: usize,
    /// Of those, keeps the fewest and likeliest whose probabilities add up to this, and at least
    /// one. Of logits that tie at the cut, those with the higher indices are kept.
    pub top_p: f32,
    /// The key of the random numbers.
    pub seed: u64,
}

impl Default for Sampling {
    /// The softmax of the logits as they are.
    fn default() -> Self {
        Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, seed: 0 }
    }
}

/// For each row of `logits`, the first index of its maximum. NaN counts as negative infinity.
pub fn greedy<T: Real>(
    dev: &Device,
    logits: Tensor<T, 2>,
    tokens: TensorMut<u32, 1>,
) -> Result<(), Error> {
    match slicing(Call("greedy"), dev, logits, &tokens)? {
        Some(slicing) => take_largest(dev, slicing, logits, tokens),
        None => Ok(()),
    }
}

/// Draws a token from each row of `logits`, with the filters of transformers.
///
/// A row's random number depends only on the seed, the row's index and its element of `counters`,
/// which the caller changes between steps: the token's position will do. NaN counts as negative
/// infinity, and a row with nothing else is uniform.
pub fn sample<T: Real>(
    dev: &Device,
    logits: Tensor<T, 2>,
    counters: Tensor<u32, 1>,
    tokens: TensorMut<u32, 1>,
    sampling: Sampling,
) -> Result<(), Error> {
    let call = Call("sample");
    let Sampling { temperature, top_k, top_p, seed } = sampling;
    let [rows, vocabulary] = logits.shape();
    let is_valid = temperature >= 0.0 && temperature.is_finite();
    call.require(is_valid, "temperature", temperature, "it must be finite and not negative")?;
    call.require((0.0..=1.0).contains(&top_p), "top_p", top_p, "it must be from 0 to 1")?;
    call.require_dense("counters", counters, [rows])?;
    let Some(slicing) = slicing(call, dev, logits, &tokens)? else { return Ok(()) };
    if temperature == 0.0 {
        return take_largest(dev, slicing, logits, tokens);
    }

    let by_count = (1..vocabulary).contains(&top_k).then_some(false);
    let by_mass = (top_p < 1.0).then_some(true);
    // As an `f32`, a 16-bit float has at most 19 leading bits that are not zero.
    let digits = if size_of::<T>() == 2 { 2 } else { 3 };
    let pass = |is_by_mass, digit| Pass { is_by_mass, digit, top_k: top_k as u64, top_p };
    let searches = by_count.into_iter().chain(by_mass);
    let passes: Vec<_> = searches.flat_map(|it| (0..digits).map(move |at| pass(it, at))).collect();

    let sharpness = (std::f32::consts::LOG2_E / temperature).clamp(f32::MIN_POSITIVE, f32::MAX);
    let mut maxima = dev.scratch(rows * slicing.slices)?;
    let mut ranks = dev.scratch((rows * slicing.slices).saturating_mul(slicing.tiles * TILE))?;
    let mut histograms = dev.scratch(passes.len() * rows * BINS)?;
    let mut cuts = dev.scratch((passes.len() + 1) * rows * CUT)?;
    let mut weights = dev.scratch(rows * 2 * slicing.slices)?;
    greedy::slice_maxima(
        dev,
        slicing,
        logits,
        &mut maxima,
        None,
        Some(&mut ranks),
        Some(&mut histograms),
    )?;
    for (step, &pass) in passes.iter().enumerate() {
        let last = passes[..step].last().copied();
        let (histograms, cuts) = (&mut histograms, &mut cuts);
        select::count_digits(
            dev, slicing, sharpness, step, last, pass, &ranks, &maxima, histograms, cuts,
        )?;
    }
    let (step, last) = (passes.len(), passes.last().copied());
    draw::weigh_slices(
        dev,
        slicing,
        sharpness,
        step,
        last,
        &ranks,
        &maxima,
        &histograms,
        &mut cuts,
        &mut weights,
    )?;
    draw::draw_tokens(
        dev, slicing, sharpness, step, seed, &ranks, counters, &maxima, &cuts, &weights, tokens,
    )
}

/// Checks the shapes, and cuts the rows into about a wave of slices, if there are any rows.
fn slicing<T: Real>(
    call: Call,
    dev: &Device,
    logits: Tensor<T, 2>,
    tokens: &TensorMut<u32, 1>,
) -> Result<Option<Slicing>, Error> {
    let shape @ [rows, vocabulary] = logits.shape();
    let stride = call.row_stride("logits", logits, shape)?;
    call.require_dense("tokens", tokens.as_tensor(), [rows])?;
    if rows == 0 {
        return Ok(None);
    }
    // A row's total of weights of up to 2⁴⁰ must fit 64 bits.
    let (is_valid, requirement) =
        ((1..=1 << 23).contains(&vocabulary), "a row must have 1 to 2^23");
    call.require(is_valid, "logits", format_args!("{vocabulary} columns"), requirement)?;
    let wanted = (4 * dev.multiprocessor_count() as usize / rows).clamp(1, MAX_SLICES);
    let tiles = vocabulary.div_ceil(TILE).div_ceil(wanted);
    Ok(Some(Slicing { shape, stride, tiles, slices: vocabulary.div_ceil(tiles * TILE) }))
}

fn take_largest<T: Real>(
    dev: &Device,
    slicing: Slicing,
    logits: Tensor<T, 2>,
    tokens: TensorMut<u32, 1>,
) -> Result<(), Error> {
    let len = slicing.shape[0] * slicing.slices;
    let (mut maxima, mut places) = (dev.scratch(len)?, dev.scratch(len)?);
    greedy::slice_maxima(dev, slicing, logits, &mut maxima, Some(&mut places), None, None)?;
    greedy::best_of_slices(dev, slicing, &maxima, &places, tokens)
}
