//! The gradients of RMS norm and layer norm.
//!
//! Each team adds up the weight's and the bias's gradients over its own rows, and a second launch
//! adds the teams' sums in a fixed order. The statistics are computed again, which costs no traffic.

use tirx_runtime::{Error, prelude::*};

use super::norm::require_epsilon;
use super::team::{size_for, teams};
use crate::{Real, Tensor, TensorMut, call::Call};

/// Where a norm's backward pass writes.
#[derive(Debug)]
pub struct NormGradients<'a, T: Real> {
    /// The gradient of the input.
    pub dx: TensorMut<'a, T, 2>,
    /// The gradient of the weight.
    pub dweight: TensorMut<'a, T, 1>,
    /// The gradient of the bias, which is the sum of `dy`'s rows.
    pub dbias: Option<TensorMut<'a, T, 1>>,
}

/// The gradients of [`rms_norm`](super::rms_norm), from the gradient `dy` of its result.
pub fn rms_norm_backward<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    dy: Tensor<T, 2>,
    gradients: NormGradients<T>,
    epsilon: f32,
) -> Result<(), Error> {
    let kind = Kind { is_centred: false, accumulates: false, epsilon };
    launch(Call("rms_norm_backward"), dev, x, weight, dy, gradients, kind)
}

/// The gradients of [`add_rms_norm`](super::add_rms_norm), whose updated `residual` it takes.
///
/// `gradients.dx` starts as the gradient of the updated residual from its later uses, and this call
/// adds to it. It is then the gradient of both `x` and the earlier residual.
pub fn add_rms_norm_backward<T: Real>(
    dev: &Device,
    residual: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    dy: Tensor<T, 2>,
    gradients: NormGradients<T>,
    epsilon: f32,
) -> Result<(), Error> {
    let (call, kind) =
        (Call("add_rms_norm_backward"), Kind { is_centred: false, accumulates: true, epsilon });
    call.require_contiguous_rows("residual", residual)?;
    launch(call, dev, residual, weight, dy, gradients, kind)
}

/// The gradients of [`layer_norm`](super::layer_norm), from the gradient `dy` of its result.
pub fn layer_norm_backward<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    dy: Tensor<T, 2>,
    gradients: NormGradients<T>,
    epsilon: f32,
) -> Result<(), Error> {
    let kind = Kind { is_centred: true, accumulates: false, epsilon };
    launch(Call("layer_norm_backward"), dev, x, weight, dy, gradients, kind)
}

fn launch<T: Real>(
    call: Call,
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    dy: Tensor<T, 2>,
    gradients: NormGradients<T>,
    kind: Kind,
) -> Result<(), Error> {
    let NormGradients { dx, dweight, mut dbias } = gradients;
    let shape @ [rows, columns] = x.shape();
    let strides = [
        call.row_stride("x", x, shape)?,
        call.row_stride("dy", dy, shape)?,
        call.row_stride("dx", dx.as_tensor(), shape)?,
    ];
    call.require_dense("weight", weight, [columns])?;
    call.require_dense("dweight", dweight.as_tensor(), [columns])?;
    dbias.as_ref().map(|it| call.require_dense("dbias", it.as_tensor(), [columns])).transpose()?;
    require_epsilon(call, kind.epsilon)?;
    if columns == 0 {
        return Ok(());
    }

    let team = size_for(columns);
    let teams_per_block = teams::THREADS / team;
    let blocks = rows.div_ceil(teams_per_block).min(dev.multiprocessor_count() as usize);
    let (teams, results) = (blocks * teams_per_block, 1 + usize::from(dbias.is_some()));
    let mut sums = dev.scratch((results * teams).saturating_mul(columns))?;
    let job = Job { shape, strides, team, teams, results, kind };
    differentiate_rows(dev, job, x, weight, dy, dx, &mut sums)?;
    add_up_teams(dev, teams, results, &sums, dweight, dbias.as_mut().map(|it| it as _))
}

#[device]
#[derive(Clone, Copy)]
struct Kind {
    is_centred: bool,
    /// Whether `dx` is added to.
    accumulates: bool,
    epsilon: f32,
}

#[device(uses(Kind))]
struct Job {
    shape: [usize; 2],
    /// Between the rows of `x`, `dy` and `dx`.
    strides: [usize; 3],
    team: usize,
    teams: usize,
    /// 2 if the bias has a gradient, and else 1.
    results: usize,
    kind: Kind,
}

/// With rows of one piece, a team's sums stay in registers. Otherwise they pass through `sums`.
#[kernel(
    grid = [job.teams * job.team / THREADS],
    warps = WARPS,
    with(T = [f16, bf16, f32]),
    uses(Job, Kind, teams),
    fast_math,
    dependent_launch,
)]
pub(super) fn differentiate_rows<T: Float>(
    job: Job,
    x: &[T],
    weight: &[T],
    dy: &[T],
    dx: &mut [T],
    sums: &mut [f32],
) {
    let [rows, columns] = job.shape;
    let team = Team::new(job.team, columns);
    let x = global_view(x, job.shape, strides = [job.strides[0], 1]);
    let dy = global_view(dy, job.shape, strides = [job.strides[1], 1]);
    let dx = global_view(dx, job.shape, strides = [job.strides[2], 1]);
    let weight = global_view(weight, [1, columns]);
    // Without a bias, its row is outside the view.
    let sums = global_view(sums, [job.results * job.teams, columns]);
    let sum_rows = [team.index, job.teams + team.index];
    let is_long = team.pieces > 1;

    let mut weights = team.load(weight, 0, 0);
    let (mut dweight, mut dbias) = ([0.0f32; HELD], [0.0f32; HELD]);
    let (mut next_x, mut next_dy) = (team.load(x, team.index, 0), team.load(dy, team.index, 0));
    for first in (0..rows).step_by(job.teams) {
        let row = first + team.index;
        let (mut held, mut slopes) = (next_x, next_dy);
        (next_x, next_dy) = (team.load(x, row + job.teams, 0), team.load(dy, row + job.teams, 0));

        let mut mean = 0.0;
        if job.kind.is_centred {
            let mut sum = total(|i| held[i] as f32);
            for piece in 1..team.pieces {
                let held = team.load(x, row, piece);
                sum += total(|i| held[i] as f32);
            }
            [mean] = team.means([sum]);
        }

        let mut moments = [0.0f32; 3];
        for piece in 0..team.pieces {
            if piece > 0 {
                (held, slopes) = (team.load(x, row, piece), team.load(dy, row, piece));
                weights = team.load(weight, 0, piece);
            }
            let centred = team.centre(held, piece, mean);
            let scaled = |i: usize| slopes[i] as f32 * weights[i] as f32;
            moments[0] += total(|i| centred[i] * centred[i]);
            moments[1] += total(|i| scaled(i) * centred[i]);
            moments[2] += total(scaled);
        }
        let [variance, along, drift] = team.means(moments);
        // A team with no row must add zeros, even if `epsilon` is 0.
        let scale = if row < rows { rsqrt(variance + job.kind.epsilon) } else { 0.0 };
        let (along, drift) = (along * scale, if job.kind.is_centred { drift } else { 0.0 });

        for piece in (0..team.pieces).rev() {
            if piece + 1 < team.pieces {
                (held, slopes) = (team.load(x, row, piece), team.load(dy, row, piece));
                weights = team.load(weight, 0, piece);
            }
            if is_long {
                let earlier = |at: usize| if first == 0 { usize::MAX } else { sum_rows[at] };
                dweight = team.load_as::<T, f32>(sums, earlier(0), piece);
                dbias = team.load_as::<T, f32>(sums, earlier(1), piece);
            }
            let earlier = team.load(dx, if job.kind.accumulates { row } else { rows }, piece);
            let mut results = [0.0f32; HELD];
            #[unroll]
            for i in 0..HELD {
                let (normal, slope) = ((held[i] as f32 - mean) * scale, slopes[i] as f32);
                results[i] = (slope * weights[i] as f32 - drift - normal * along) * scale
                    + earlier[i] as f32;
                dweight[i] += slope * normal;
                dbias[i] += slope;
            }
            team.store(dx, row, piece, results);
            if is_long || first + job.teams >= rows {
                team.store_as::<T, f32>(sums, sum_rows[0], piece, dweight);
                team.store_as::<T, f32>(sums, sum_rows[1], piece, dbias);
            }
        }
    }
}

#[kernel(
    grid = [dweight.len().div_ceil(COLUMNS), results],
    warps = 8,
    with(T = [f16, bf16, f32]),
    dependent_launch,
)]
pub(super) fn add_up_teams<T: Float>(
    teams: usize,
    results: usize,
    sums: &[f32],
    dweight: &mut [T],
    dbias: Option<&mut [T]>,
) {
    const COLUMNS: usize = 32;
    const TEAMS: usize = 256;
    let (columns, column, result) = (dweight.len(), block_idx().x * COLUMNS, block_idx().y);
    let sums = global_view(sums, [results, teams, columns]);
    let mut totals = register_tensor::<f32>([TEAMS, COLUMNS]);
    for first in (0..teams).step_by(TEAMS) {
        totals += load_global(sums, [result, first, column], [TEAMS, COLUMNS]);
    }
    let totals = sum(totals, dim = 0) as T;
    if result == 0 {
        store_global(global_view(dweight, [columns]), totals, [column]);
    } else if let Some(dbias) = dbias {
        store_global(global_view(dbias, [columns]), totals, [column]);
    }
}
