//! Lists the ways to compute a GEMM with the kernels that were compiled.

use std::fmt;
use std::sync::LazyLock;

use tirx_runtime::{DType, Device, Generic, Kernel, Target, abi::Variant};

use super::operand::{Orientations, Stored};
use super::{cost, dense};
use crate::call::ALIGNMENT;

/// A dense kernel for one target, type, layout and config.
#[derive(Debug)]
pub(super) struct Tiling {
    pub kernel: &'static Kernel,
    pub variant: &'static Variant,
    pub operand: DType,
    pub output: DType,
    pub transposed: [bool; 2],
    pub tf32: bool,
    /// The extents of a block's tile along M and N, and of an iteration along K.
    pub tile: [usize; 3],
    pub warps: usize,
    pub stages: usize,
    pub cluster: usize,
    pub takes_any_alignment: bool,
    /// The same kernel for newer targets, which the launcher prefers.
    newer: Vec<&'static Variant>,
}

impl Tiling {
    /// Reads the generic values of `variants`, which differ only in their alignment.
    fn new(kernel: &'static Kernel, variants: &'static [Variant]) -> Tiling {
        use Generic::{Bool, Int, Type};
        let variant = &variants[0];
        let (
            &[Type(operand), Bool(a_transposed), Bool(b_transposed), Bool(tf32)],
            &[Int(bm), Int(bn), Int(bk), Int(warps), Int(stages), Int(cluster)],
            [.., output],
        ) = (&variant.with[..], &variant.config[..], &variant.params[..])
        else {
            unreachable!("the dense kernels have one signature")
        };
        let is_newer = |it: &&Variant| {
            it.target > variant.target && (&it.with, &it.config) == (&variant.with, &variant.config)
        };
        Tiling {
            kernel,
            variant,
            operand,
            output: output.dtype,
            transposed: [a_transposed, b_transposed],
            tf32,
            tile: [bm, bn, bk].map(|extent| extent as usize),
            warps: warps as usize,
            stages: stages as usize,
            cluster: cluster as usize,
            takes_any_alignment: variants.len() > 1,
            newer: kernel.spec().variants.iter().filter(is_newer).collect(),
        }
    }

    pub fn target(&self) -> Target {
        self.variant.target
    }

    /// Whether the block has warps beyond the kernel's own, as with `wgmma` and `tcgen05`.
    pub fn has_producer(&self) -> bool {
        self.variant.threads as usize > 32 * self.warps
    }

    /// The sizes of an operand's element and of the output's.
    pub fn element_bytes(&self) -> (f64, f64) {
        (self.operand.bytes().into(), self.output.bytes().into())
    }

    fn runs_on(&self, dev: &Device) -> bool {
        let fits = |it: &Variant| dev.runs(it.target) && it.shared_bytes <= dev.max_shared_bytes();
        fits(self.variant) && !self.newer.iter().any(|it| fits(it))
    }

    /// Whether it can read or write rows with this alignment.
    fn takes(&self, alignment: usize) -> bool {
        self.takes_any_alignment || alignment == ALIGNMENT
    }
}

static TILINGS: LazyLock<Vec<Tiling>> = LazyLock::new(|| {
    let is_alike =
        |a: &Variant, b: &Variant| (a.target, &a.with, &a.config) == (b.target, &b.with, &b.config);
    let of_kernel = |&kernel: &&'static Kernel| {
        kernel.spec().variants.chunk_by(is_alike).map(move |variants| Tiling::new(kernel, variants))
    };
    dense::KERNELS.iter().flat_map(of_kernel).collect()
});

/// What the choice of a plan depends on.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub batches: usize,
    /// M, N and K.
    pub extents: [usize; 3],
    pub operand: DType,
    pub accumulator: DType,
    pub output: DType,
    pub tf32: bool,
    pub operands: [Orientations; 2],
    /// The alignment of `c` and the bias, if a dense kernel's epilogue can do all that is asked.
    pub direct_output: Option<usize>,
}

/// One way to compute a [`Gemm`](super::Gemm). It displays as a sentence, which names each extra
/// pass over memory with its cause.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) tiling: &'static Tiling,
    pub(super) splits: usize,
    /// Whether each operand is first copied to suit the kernel.
    pub(super) packs: [bool; 2],
    /// Whether the product goes through scratch memory, and a second kernel stores it.
    pub(super) finishes: bool,
}

impl Plan {
    /// The rows and columns of a block's tile.
    pub fn tile(&self) -> [usize; 2] {
        [self.tiling.tile[0], self.tiling.tile[1]]
    }

    /// The number of parts of K that different blocks accumulate.
    pub fn splits(&self) -> usize {
        self.splits
    }

    /// The extent of each part of a K of `k`, in whole iterations.
    pub(super) fn split_depth(&self, k: usize) -> usize {
        k.div_ceil(self.splits).next_multiple_of(self.tiling.tile[2])
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tiling { kernel, tile: [bm, bn, bk], stages, .. } = *self.tiling;
        let (name, target) = (&kernel.spec().name, self.tiling.target());
        write!(f, "`{name}` for {target}, with {stages} stages of {bm}x{bn}x{bk}")?;
        for (name, _) in ["a", "b"].into_iter().zip(self.packs).filter(|operand| operand.1) {
            write!(
                f,
                "; `{name}` is copied, as its rows are not aligned or not in this kernel's layout"
            )?;
        }
        match (self.splits, self.finishes) {
            (_, false) => Ok(()),
            (1, _) => write!(f, "; a second kernel stores `c`, for its strides or for `beta`"),
            (splits, _) => write!(f, "; a second kernel adds {splits} parts of K"),
        }
    }
}

impl Problem {
    /// Every plan that `dev` can run, with its cost.
    pub fn plans(&self, dev: &Device) -> impl Iterator<Item = (Plan, f64)> {
        let gpu = cost::Gpu::of(dev);
        let suits = move |tiling: &&Tiling| {
            tiling.operand == self.operand && (self.tf32 || !tiling.tf32) && tiling.runs_on(dev)
        };
        let plans =
            TILINGS.iter().filter(suits).flat_map(move |tiling| self.plans_of(tiling, gpu.sms));
        plans.map(move |plan| (plan, gpu.cycles(self, &plan)))
    }

    /// Whether `plan` gives the right result. One that was made for another problem may not.
    pub fn allows(&self, plan: &Plan) -> bool {
        let Plan { tiling, splits, packs, finishes } = *plan;
        let stores_directly = splits == 1 && self.direct_output.is_some_and(|it| tiling.takes(it));
        tiling.operand == self.operand
            && (self.tf32 || !tiling.tf32)
            && (0..2).all(|side| packs[side] || self.is_read_in_place(tiling, side))
            && if finishes {
                tiling.output == self.accumulator
            } else {
                tiling.output == self.output && stores_directly
            }
    }

    /// An operand in the layout that `tiling` reads, if it has that.
    pub fn stored(&self, tiling: &Tiling, side: usize) -> Option<Stored> {
        self.operands[side][usize::from(tiling.transposed[side])]
    }

    fn is_read_in_place(&self, tiling: &Tiling, side: usize) -> bool {
        self.stored(tiling, side).is_some_and(|it| tiling.takes(it.alignment))
    }

    /// The worse alignment of what the dense kernel of `plan` reads.
    pub fn operand_alignment(&self, plan: &Plan) -> usize {
        let in_place = (0..2)
            .filter(|&side| !plan.packs[side])
            .filter_map(|side| self.stored(plan.tiling, side));
        in_place.fold(ALIGNMENT, |worst, it| worst.min(it.alignment))
    }

    fn plans_of(&self, tiling: &'static Tiling, sms: usize) -> impl Iterator<Item = Plan> {
        let packs = [0, 1].map(|side| !self.is_read_in_place(tiling, side));
        let direct = Plan { tiling, splits: 1, packs, finishes: false };
        let finished = self.useful_splits(tiling, sms).map(move |splits| Plan {
            splits,
            finishes: true,
            ..direct
        });
        [direct].into_iter().chain(finished).filter(|plan| self.allows(plan))
    }

    /// One part of K, and the numbers of parts that fill the SMs a few times over.
    fn useful_splits(&self, tiling: &Tiling, sms: usize) -> impl Iterator<Item = usize> + use<> {
        let (tiles, iterations) =
            (self.tiles(tiling), self.extents[2].div_ceil(tiling.tile[2]).max(1));
        let mut last = 0;
        let splits = (0..=4).map(move |waves| (waves * sms / tiles).clamp(1, iterations));
        // No part may be empty.
        splits
            .map(move |it| iterations.div_ceil(iterations.div_ceil(it)))
            .filter(move |&it| std::mem::replace(&mut last, it) != it)
    }

    /// The blocks that each part of K takes.
    pub fn tiles(&self, tiling: &Tiling) -> usize {
        let ([m, n, _], [bm, bn, _]) = (self.extents, tiling.tile);
        let down = m.div_ceil(bm).next_multiple_of(tiling.cluster);
        self.batches.saturating_mul(down * n.div_ceil(bn))
    }
}
