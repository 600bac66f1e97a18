//! The list of passes that turns tile IR into the variants that the runtime launches.
//!
//! Each pass takes valid IR and leaves valid IR. With `TIRX_VERIFY` set, and whenever a pass's
//! output is printed, the verifier confirms that after each.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use tirx_abi::Variant;

use crate::ir::{Function, Rewritten};
use crate::lower::lower;
use crate::variant::{Alignment, VariantInfo, fallbacks};
use crate::{
    Diagnostic, DiagnosticKind, check, layout, memory, persist, pipeline, select, simplify, trn,
};

/// A pass of the compiler, after which [`emit`](crate::emit) can print the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// Makes tile IR from the body.
    Evaluate,
    /// Rejects instructions that the target or the thread group cannot run, and missing barriers.
    Check,
    /// Adds the run-time checks that keep zeros from past a view's edge out of reductions.
    GuardReductions,
    /// Makes each number that `assert!` says is a multiple visibly one.
    ApplyAssertions,
    /// Checks before a loop over a loaded range the indices that are its own.
    HoistChecks,
    /// Moves the long arrays that a thread indexes at run time to local memory.
    SpillTables,
    /// Turns the masks of pipelined loads into the extents of their views, where that is all they are.
    FoldMasks,
    /// Turns the accesses to narrow types into accesses to bytes, where they start and end at those.
    PackNarrow,
    /// Gives each `dot_scaled` to a block-scaled MMA, or else scales its operands.
    SelectScaled,
    /// Turns pipelined loads from parts of views into loads from whole views, for TMA.
    FoldSlices,
    /// Wraps the body of a `persistent` kernel in a loop over block indices.
    Persist,
    /// Loads the scalars, scales and indices of each `#[pipeline]` loop an iteration early.
    Preload,
    /// Sends the loads of each `#[pipeline]` loop through multi-stage buffers.
    StageLoads,
    /// Transposes each `dot` that `wgmma` then computes faster.
    SwapOperands,
    /// Selects the instruction for each `dot`.
    SelectMma,
    /// Moves the operands of each `dot` to where its instruction reads them.
    PlaceOperands,
    /// Makes `wgmma` on 8-bit floats add its partial sums in `f32`.
    PromoteSums,
    /// Makes the `wgmma`s of pipelined loops asynchronous, and builds those of `tcgen05`.
    ScheduleMma,
    /// Gives the copies of pipelined loops to a producer warp.
    SpecialiseWarps,
    /// Builds the other `tcgen05` MMAs, whose accumulators stay in tensor memory where they can.
    UseTensorMemory,
    /// Sends the consumers' stores through shared memory and TMA.
    StoreByTma,
    /// Moves the copies of pipelined loops ahead of their uses.
    Prefetch,
    /// Turns the steps on multi-stage buffers into copies, waits and barriers.
    ExpandStages,
    /// Removes the tiles that pipelining has left unread.
    RemoveDeadTiles,
    /// Gives each tile and shared tensor a layout.
    InferLayouts,
    /// Converts each operand to the layout that its instruction needs.
    InsertConversions,
    /// Selects the width of each global access.
    Vectorise,
    /// Gives tensors and mbarriers their places in shared and tensor memory.
    AllocateMemory,
    /// Adds the barriers and proxy fences that the kernel need not write.
    PlaceBarriers,
    /// Makes the consumer warpgroups take turns to start their MMAs.
    PingPong,
    /// Writes PTX, or for Trainium, NKI.
    Lower,
}

type Errors = Vec<Diagnostic>;
type Run = fn(&mut Function, &mut VariantInfo) -> Rewritten;

/// The passes that run for each alignment class, after the checks and before lowering.
const FOR_EACH_VARIANT: [(Pass, Run); 24] = [
    (Pass::FoldMasks, |f, _| simplify::fold_masks(f)),
    (Pass::PackNarrow, simplify::pack_narrow),
    (Pass::SelectScaled, select::select_scaled),
    (Pass::FoldSlices, simplify::fold_slices),
    (Pass::Persist, persist::persist),
    (Pass::Preload, pipeline::preload),
    (Pass::StageLoads, |f, info| on_pipelines(f, |f| pipeline::stage_loads(f, info))),
    (Pass::SwapOperands, select::swap_operands),
    (Pass::SelectMma, |f, info| in_place(|| select::select_mma(f, info))),
    (Pass::PlaceOperands, select::place_operands),
    (Pass::PromoteSums, select::promote_sums),
    (Pass::ScheduleMma, pipeline::schedule_mma),
    (Pass::SpecialiseWarps, pipeline::specialise_warps),
    (Pass::UseTensorMemory, pipeline::use_tensor_memory),
    (Pass::StoreByTma, pipeline::store_by_tma),
    (Pass::Prefetch, |f, info| on_pipelines(f, |f| pipeline::prefetch(f, info))),
    (Pass::ExpandStages, |f, _| on_pipelines(f, pipeline::expand_stages)),
    (Pass::RemoveDeadTiles, |f, _| pipeline::remove_dead_tiles(f)),
    (Pass::InferLayouts, |f, info| in_place(|| layout::infer(f, info))),
    (Pass::InsertConversions, |f, info| replace(f, |f| layout::insert_conversions(f, info))),
    (Pass::Vectorise, |f, info| replace(f, |f| select::vectorise(f, info))),
    (Pass::AllocateMemory, memory::allocate),
    (Pass::PlaceBarriers, |f, _| replace(f, memory::place_barriers)),
    (Pass::PingPong, pipeline::take_turns),
];

/// Runs a pass that only adds attributes or layouts, and cannot fail.
fn in_place(pass: impl FnOnce()) -> Rewritten {
    pass();
    Ok(())
}

fn replace(
    function: &mut Function,
    pass: impl FnOnce(&Function) -> Rewritten<Function>,
) -> Rewritten {
    *function = pass(function)?;
    Ok(())
}

fn on_pipelines(
    function: &mut Function,
    pass: impl FnOnce(&Function) -> Rewritten<Function>,
) -> Rewritten {
    if pipeline::has_pipeline(function) { replace(function, pass) } else { Ok(()) }
}

impl Pass {
    /// Every pass, in the order in which they run, with its name on the command line.
    pub const ALL: [(Pass, &str); 31] = [
        (Pass::Evaluate, "evaluate"),
        (Pass::Check, "check"),
        (Pass::GuardReductions, "guard-reductions"),
        (Pass::ApplyAssertions, "apply-assertions"),
        (Pass::HoistChecks, "hoist-checks"),
        (Pass::SpillTables, "spill-tables"),
        (Pass::FoldMasks, "fold-masks"),
        (Pass::PackNarrow, "pack-narrow"),
        (Pass::SelectScaled, "select-scaled"),
        (Pass::FoldSlices, "fold-slices"),
        (Pass::Persist, "persist"),
        (Pass::Preload, "preload"),
        (Pass::StageLoads, "stage-loads"),
        (Pass::SwapOperands, "swap-operands"),
        (Pass::SelectMma, "select-mma"),
        (Pass::PlaceOperands, "place-operands"),
        (Pass::PromoteSums, "promote-sums"),
        (Pass::ScheduleMma, "schedule-mma"),
        (Pass::SpecialiseWarps, "specialise-warps"),
        (Pass::UseTensorMemory, "use-tensor-memory"),
        (Pass::StoreByTma, "store-by-tma"),
        (Pass::Prefetch, "prefetch"),
        (Pass::ExpandStages, "expand-stages"),
        (Pass::RemoveDeadTiles, "remove-dead-tiles"),
        (Pass::InferLayouts, "infer-layouts"),
        (Pass::InsertConversions, "insert-conversions"),
        (Pass::Vectorise, "vectorise"),
        (Pass::AllocateMemory, "allocate-memory"),
        (Pass::PlaceBarriers, "place-barriers"),
        (Pass::PingPong, "ping-pong"),
        (Pass::Lower, "lower"),
    ];
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Pass::ALL[*self as usize].1)
    }
}

/// A name that no pass has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no pass `{0}`; the passes are {names}", names = Pass::ALL.map(|it| it.1).join(", "))]
pub struct UnknownPass(String);

impl FromStr for Pass {
    type Err = UnknownPass;

    fn from_str(name: &str) -> Result<Pass, UnknownPass> {
        let found = Pass::ALL.into_iter().find(|entry| entry.1 == name);
        found.map(|entry| entry.0).ok_or_else(|| UnknownPass(name.to_owned()))
    }
}

/// Sees the IR after each pass: verifies it, and keeps its text if that is wanted.
#[derive(Clone, Default)]
struct Observer {
    printing: Option<Pass>,
    printed: String,
}

impl Observer {
    fn after(&mut self, pass: Pass, function: &Function) -> Rewritten {
        static VERIFIES: LazyLock<bool> =
            LazyLock::new(|| std::env::var_os("TIRX_VERIFY").is_some());
        if self.printing == Some(pass) {
            self.printed = function.to_string();
        }
        if !*VERIFIES && self.printing.is_none() {
            return Ok(());
        }
        let blame = |broken| Diagnostic::internal(function.span, format!("after {pass}, {broken}"));
        function.verify().map_err(blame)
    }
}

/// A variant, and its text after the pass that is being printed.
type Built = (Variant, String);

fn run(mut function: Function, info: &mut VariantInfo, mut observer: Observer) -> Rewritten<Built> {
    for (pass, run) in FOR_EACH_VARIANT {
        run(&mut function, info)?;
        observer.after(pass, &function)?;
    }
    let variant = lower(&function, info.clone())?;
    if observer.printing == Some(Pass::Lower) {
        observer.printed.clone_from(&variant.ptx);
    }
    Ok((variant, observer.printed))
}

/// Tries again after each failure, with one [optimisation](crate::variant::Optimisation) fewer.
fn variant(function: &Function, mut info: VariantInfo, observer: &Observer) -> Rewritten<Built> {
    let start = info.clone();
    loop {
        match run(function.clone(), &mut info, observer.clone()) {
            Err(error) if error.kind != DiagnosticKind::Internal => {
                info = info.retry(&start, &error.message).ok_or(error)?
            }
            outcome => return outcome,
        }
    }
}

/// The variants in the order in which the launcher tries them: the aligned one, and if that
/// requires anything, the mixed ones and the general one.
fn for_gpu(function: &Function, printing: Option<Pass>) -> Result<Vec<Built>, Errors> {
    let mut observer = Observer { printing, printed: String::new() };
    let one = |error| vec![error];
    observer.after(Pass::Evaluate, function).map_err(one)?;
    check::all(function)?;
    observer.after(Pass::Check, function).map_err(one)?;
    let guarded = check::check_overruns(function)?;
    let function = guarded.as_ref().unwrap_or(function);
    observer.after(Pass::GuardReductions, function).map_err(one)?;
    let rounded = simplify::apply_assertions(function).map_err(one)?;
    let function = rounded.as_ref().unwrap_or(function);
    observer.after(Pass::ApplyAssertions, function).map_err(one)?;
    let hoisted = simplify::hoist_index_checks(function).map_err(one)?;
    let function = hoisted.as_ref().unwrap_or(function);
    observer.after(Pass::HoistChecks, function).map_err(one)?;
    let spilled = simplify::spill_tables(function).map_err(one)?;
    let function = spilled.as_ref().unwrap_or(function);
    observer.after(Pass::SpillTables, function).map_err(one)?;
    for_each_alignment(function, &observer).map_err(one)
}

fn for_each_alignment(function: &Function, observer: &Observer) -> Rewritten<Vec<Built>> {
    let aligned = variant(function, VariantInfo::new(Alignment::Aligned), observer)?;
    if aligned.0.requires.is_empty() || function.aligned_only {
        return Ok(vec![aligned]);
    }
    let (mixed, general) = fallbacks(function)?;
    let general = variant(function, general, observer)?;
    // Inline PTX may need that alignment in any variant.
    if general.0.requires.len() >= aligned.0.requires.len() {
        return Ok(vec![aligned]);
    }
    let mut built = vec![aligned];
    for (function, info) in mixed {
        let is_reached = |new: &Variant| {
            let takes_all = |old: &Built| old.0.requires.iter().all(|it| new.requires.contains(it));
            new.requires.len() > general.0.requires.len() && !built.iter().any(takes_all)
        };
        match variant(&function, info, observer) {
            Ok(new) if is_reached(&new.0) => built.push(new),
            Err(error) if error.kind == DiagnosticKind::Internal => return Err(error),
            // The general variant takes those arguments too.
            _ => {}
        }
    }
    built.push(general);
    Ok(built)
}

/// Checks `function`, and compiles its variants. Their `with` and `config` are left empty.
pub fn variants(function: &Function) -> Result<Vec<Variant>, Errors> {
    if function.target.is_trainium() {
        return Ok(vec![trn::compile(function)?]);
    }
    Ok(for_gpu(function, None)?.into_iter().map(|(variant, _)| variant).collect())
}

/// `function` as it is after `pass`, once for each variant in which that differs.
pub fn print(function: &Function, pass: Pass) -> Result<String, Errors> {
    if function.target.is_trainium() {
        // Trainium's back end is one pass.
        let program = trn::compile(function)?.trainium.filter(|_| pass == Pass::Lower);
        return Ok(program.map_or_else(|| function.to_string(), |program| program.nki));
    }
    let mut texts = Vec::from_iter(for_gpu(function, Some(pass))?.into_iter().map(|it| it.1));
    texts.dedup();
    Ok(match &texts[..] {
        [aligned, mixed @ .., general] => {
            let mixed = mixed.iter().map(|it| format!("// For partly aligned arguments.\n{it}"));
            let mixed = String::from_iter(mixed);
            format!("// For aligned arguments.\n{aligned}{mixed}// For any arguments.\n{general}")
        }
        _ => texts.concat(),
    })
}

/// Whether `function`, built for `sm_80`, would get better code on `sm_90a`.
pub fn gains_from_hopper(function: &Function) -> bool {
    pipeline::has_pipeline(function) || select::gains_from_wgmma(function)
}
