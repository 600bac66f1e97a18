//! What both passes do on the host: check the arguments, and describe them to the kernels.

use tirx_runtime::{Error, SliceArg, prelude::*};

use super::Options;
use super::geometry::problem::{Operand, Problem};
use super::order::tiles::Order;
use crate::call::Call;
use crate::{Half, Tensor};

/// Positions and windows are added in `i32`.
const MAX_LEN: usize = 1 << 28;

/// The limit of TMA's extents and of the kernels' other counts.
const MAX_COUNT: usize = 1 << 30;

/// What a section of heads may keep in L2: a third of an H100's.
const SECTION_BYTES: usize = 16 << 20;

/// A call whose inputs and options are checked.
pub(super) struct Plan<'a> {
    call: Call,
    dev: &'a Device,
    options: Options<'a>,
    pub problem: Problem,
    /// The factor of the scores, without a soft cap.
    pub scale: f32,
}

impl<'a> Plan<'a> {
    pub fn new<T: Half>(
        call: Call,
        dev: &'a Device,
        [q, k, v]: [Tensor<T, 4>; 3],
        options: Options<'a>,
    ) -> Result<Self, Error> {
        let ([batch, q_len, heads, head_size], [_, kv_len, kv_heads, _]) = (q.shape(), k.shape());
        call.require_shape("k", k.shape(), [batch, kv_len, kv_heads, head_size])?;
        call.require_shape("v", v.shape(), k.shape())?;
        call.require(
            (8..=256).contains(&head_size) && head_size.is_multiple_of(8),
            "q",
            format_args!("in heads of {head_size}"),
            "the head size must be a multiple of 8, from 8 to 256",
        )?;
        call.require(
            heads.is_multiple_of(kv_heads),
            "q",
            format_args!("{heads} heads"),
            format_args!("that must be a multiple of the {kv_heads} of `k`"),
        )?;
        let mut sequences = 0;
        if let Some(offsets) = options.offsets {
            call.require_shape("q", q.shape(), [1, q_len, heads, head_size])?;
            call.require(!offsets.q.is_empty(), "offsets.q", "empty", "it needs a start")?;
            call.require_shape("offsets.kv", offsets.kv.shape(), offsets.q.shape())?;
            call.require_contiguous("offsets.q", offsets.q)?;
            call.require_contiguous("offsets.kv", offsets.kv)?;
            sequences = offsets.q.shape()[0] - 1;
        }
        for (name, len) in [("q", q_len), ("k", kv_len)] {
            let all_heads = batch.max(1).saturating_mul(heads.max(kv_heads).max(1));
            call.require(
                len <= MAX_LEN && all_heads.saturating_mul(len / 32 + 1 + sequences) <= MAX_COUNT,
                name,
                format_args!("{all_heads} heads of {len} tokens"),
                "a head may have 2^28 tokens, and all heads 2^35",
            )?;
        }
        let scale = options.scale.unwrap_or_else(|| (head_size as f32).sqrt().recip());
        for (name, value) in
            [("options.scale", Some(scale)), ("options.soft_cap", options.soft_cap)]
        {
            let value = value.unwrap_or(1.0);
            let is_valid = value > 0.0 && value.is_normal() && (2.0 * value).is_finite();
            call.require(is_valid, name, value, "it must be positive and finite")?;
        }
        let right = if options.causal { Some(0) } else { options.window_right };
        let problem = Problem {
            batch,
            heads,
            group: heads.checked_div(kv_heads).unwrap_or(1) as u32,
            q_len,
            kv_len,
            head_size,
            window: [options.window_left, right]
                .map(|it| it.unwrap_or(MAX_LEN).min(MAX_LEN) as i32),
            squash: options.soft_cap.map(|cap| scale / cap),
            factor: options.soft_cap.unwrap_or(scale) * std::f32::consts::LOG2_E,
        };
        Ok(Plan { call, dev, options, problem, scale })
    }

    /// The offsets of the queries and of the keys, as kernels take them.
    pub fn offsets(&self) -> [Option<&dyn SliceArg<u32>>; 2] {
        match &self.options.offsets {
            Some(offsets) => [Some(&offsets.q), Some(&offsets.kv)],
            None => [None, None],
        }
    }

    pub fn check_lse(&self, lse: Tensor<f32, 3>) -> Result<(), Error> {
        let Problem { batch, heads, q_len, .. } = self.problem;
        self.call.require_shape("lse", lse.shape(), [batch, heads, q_len])?;
        self.call.require_contiguous("lse", lse)
    }

    /// Checks the strides of each named tensor, and describes them.
    pub fn operands<T: Half, const N: usize>(
        &self,
        tensors: [(&'static str, Tensor<T, 4>); N],
    ) -> Result<[Operand; N], Error> {
        let mut operands = [Operand::default(); N];
        for (operand, (name, tensor)) in operands.iter_mut().zip(tensors) {
            *operand = self.operand(name, tensor)?;
        }
        Ok(operands)
    }

    /// Folds the batch of a `[batch, tokens, heads, head_size]` tensor into its tokens or its heads.
    fn operand<T: Half>(&self, name: &'static str, x: Tensor<T, 4>) -> Result<Operand, Error> {
        self.call.require_aligned(self.dev, name, x)?;
        let ([batch, tokens, heads, _], [step, row_stride, head_stride, _]) =
            (x.shape(), x.strides());
        let rejects = |requirement| self.call.rejects_layout(name, &x.layout, requirement);
        if x.is_empty() {
            return Ok(Operand { matrix_stride: 8, row_stride: 8, ..Operand::default() });
        }
        // A dimension with an extent of 1 may have any stride.
        let step = if batch == 1 { 0 } else { step };
        let free = |extent, stride| if extent == 1 { step.max(8) } else { stride };
        let (row_stride, matrix_stride) = (free(tokens, row_stride), free(heads, head_stride));
        if row_stride == 0 || matrix_stride == 0 {
            return Err(rejects("only its batch may have a stride of 0"));
        }
        // The larger of two strides that divide the batch's keeps the elements apart.
        let divides = |stride| step.is_multiple_of(stride);
        let (batch_rows, batch_matrices) = match (divides(row_stride), divides(matrix_stride)) {
            (true, also) if !also || row_stride >= matrix_stride => (step / row_stride, 0),
            (_, true) => (0, step / matrix_stride),
            _ => return Err(rejects("its first stride must be a multiple of the second or third")),
        };
        let rows = (batch - 1) * batch_rows + tokens;
        let matrices = (batch - 1) * batch_matrices + heads;
        if rows.max(matrices) > MAX_COUNT {
            return Err(rejects("it may span at most 2^30 tokens or heads"));
        }
        let (batch_matrices, batch_rows) = (batch_matrices as u32, batch_rows as u32);
        Ok(Operand { matrices, rows, matrix_stride, row_stride, batch_matrices, batch_rows })
    }

    /// The tiles that cover `len` tokens of a head, with room for each packed sequence's last one.
    fn tiles(&self, len: usize, tile: usize) -> usize {
        match self.options.offsets {
            Some(offsets) => len / tile + offsets.q.shape()[0] - 1,
            None => len.div_ceil(tile),
        }
    }

    /// The order of tiles of `tile` queries.
    pub fn query_order(&self, tile: usize) -> Order {
        let Problem { heads, group, q_len, kv_len, .. } = self.problem;
        self.order(self.tiles(q_len, tile), heads, self.heads_in_l2(kv_len) * group as usize)
    }

    /// The order of tiles of `tile` keys.
    pub fn key_order(&self, tile: usize, kv_heads: usize) -> Order {
        let Problem { group, q_len, kv_len, .. } = self.problem;
        self.order(self.tiles(kv_len, tile), kv_heads, self.heads_in_l2(q_len * group as usize))
    }

    /// The heads whose two matrices of `len` tokens may be in use together. Tiles that are equally
    /// long gain nothing from more than one.
    fn heads_in_l2(&self, len: usize) -> usize {
        let is_even = self.problem.window[1] == MAX_LEN as i32;
        let bytes = 4 * len.max(1) * self.problem.head_size;
        if is_even { 1 } else { (SECTION_BYTES / bytes).max(1) }
    }

    fn order(&self, tiles: usize, heads: usize, section: usize) -> Order {
        let all_heads = self.problem.batch * heads;
        // A section must outlast the tiles that run at once, or their order would not matter.
        let section = section.max((2 * self.dev.multiprocessor_count()).div_ceil(tiles.max(1)));
        let sections = all_heads.div_ceil(section).max(1);
        Order {
            count: (tiles * all_heads) as u32,
            tiles: tiles as u32,
            heads: heads as u32,
            all_heads: all_heads as u32,
            section: all_heads.div_ceil(sections) as u32,
        }
    }
}
