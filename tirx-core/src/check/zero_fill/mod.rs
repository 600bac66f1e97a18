//! Keeps the zeros that a load supplies past a view's edge from silently changing a reduction
//! or a sort.
//!
//! Runs on checked IR. Where such zeros reach a reduction and are not provably neutral there, the
//! load must stay inside its view along that dimension. If it certainly does not, that is a compile
//! error. Otherwise the function gets an `Assert`.
//!
//! | File | Job |
//! |---|---|
//! | `trace` | a taint analysis that follows the zeros through the function |
//! | `padding` | what an element-wise function makes of them |
//! | `neutral` | whether a reduction ignores a value |

mod neutral;
mod padding;
mod trace;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tirx_abi::DType;

use crate::{
    Diagnostic,
    entity::SideTable,
    ir::{Builder, Combine, Constant, Copier, Function, Inst, Op, Region, ScalarFn},
};

/// A load with no `fill`, and a dimension of its tile.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Overrun {
    load: Inst,
    dim: usize,
}

/// Where an overrun is tested: as late as its offsets are in scope, so that a path on which the
/// kernel masks the zeros is not reported.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Site {
    Before(Inst),
    EndOf(Region),
}

/// For each site, the overruns to test there, each with the reduction that it would change.
type Findings = FxHashMap<Site, BTreeMap<Overrun, Inst>>;

/// `function` with its tests for overruns, if it needs any.
pub fn check_overruns(function: &Function) -> Result<Option<Function>, Vec<Diagnostic>> {
    let findings = trace::findings(function);
    if findings.is_empty() {
        return Ok(None);
    }
    let copier = Copier::of_function(function);
    let mut rewriter =
        Rewriter { copier, findings: &findings, errors: SideTable::of(&function.insts) };
    rewriter.region(function.body, false);
    let mut errors = Vec::from_iter(rewriter.errors.entries.into_iter().flatten());
    // An unrolled loop has a copy of the load for each iteration.
    errors.dedup_by_key(|error| error.span.start());
    if errors.is_empty() { Ok(Some(rewriter.copier.finish())) } else { Err(errors) }
}

struct Rewriter<'f> {
    copier: Copier<'f, Builder>,
    findings: &'f Findings,
    /// By load.
    errors: SideTable<Inst, Option<Diagnostic>>,
}

impl Rewriter<'_> {
    fn region(&mut self, region: Region, in_branch: bool) {
        for &inst in &self.copier.from.regions[region].insts {
            self.test_at(Site::Before(inst), in_branch);
            let mut op = self.copier.op(inst);
            let in_branch = in_branch || matches!(op, Op::If { .. });
            for nested in op.regions_mut() {
                let old = std::mem::replace(nested, self.copier.open(*nested));
                self.region(old, in_branch);
                let exit = self.copier.exit(old);
                self.copier.close(*nested, exit);
            }
            self.copier.append(inst, op);
        }
        self.test_at(Site::EndOf(region), in_branch);
    }

    fn test_at(&mut self, site: Site, in_branch: bool) {
        let from = self.copier.from;
        for (&Overrun { load, dim }, &reduction) in self.findings.get(&site).into_iter().flatten() {
            let data = &from.insts[load];
            let Op::LoadGlobal { access, .. } = &data.op else { continue };
            let along = access.dims[dim];
            let [view, offset] =
                [access.view, access.offsets[along]].map(|it| self.copier.value(it));

            self.copier.locate(load);
            let b = &mut self.copier.b;
            let length = b.int(DType::Usize, from.shape(data.results[0])[dim].into());
            let extent = b.extents(view)[along];
            let is_long_enough = b.map(ScalarFn::Le, &[length, extent]);
            let last_offset = b.map(ScalarFn::Sub, &[extent, length]);
            let starts_in_time = b.map(ScalarFn::Le, &[offset, last_offset]);
            let is_inside = b.map(ScalarFn::And, &[is_long_enough, starts_in_time]);

            let dtype = from.dtype(data.results[0]);
            let (what, example) = fill_for(&from.insts[reduction].op, dtype);

            let problem = format!(
                "this `load_global` passes the edge of its view along dimension {along}, and the zeros from there would change the {what} on line {}",
                from.insts[reduction].line()
            );
            let help = format!(
                "give the load a `fill` {example}, or mask the tile with `where_`; `fill = 0` keeps the zeros"
            );
            if b.function.int_const(is_inside) == Some(0) && !in_branch {
                self.errors[load].get_or_insert(Diagnostic::error(data.span, problem).help(help));
            } else {
                b.assert(is_inside, &format!("{problem}; {help}"));
            }
        }
    }
}

/// What to call `op`, and a `fill` of type `dtype` that leaves its result as it is.
fn fill_for(op: &Op, dtype: DType) -> (&'static str, String) {
    let [lowest, highest] = match dtype {
        DType::Bool => ["false", "true"].map(String::from),
        _ if Constant::infinity(dtype, false).is_some() => {
            ["NEG_INFINITY", "INFINITY"].map(|it| format!("{dtype}::{it}"))
        }
        _ => ["MIN", "MAX"].map(|it| format!("{dtype}::{it}")),
    };
    let ignored = "that the reduction ignores, such as";
    match op {
        Op::Sort { descending, .. } => {
            let last = if *descending { lowest } else { highest };
            ("sort", format!("that sorts last, such as `fill = {last}`"))
        }
        Op::Reduce { combine: Combine::Fn(ScalarFn::Min), .. } => {
            ("reduction", format!("{ignored} `fill = {highest}` before `min`"))
        }
        _ => ("reduction", format!("{ignored} `fill = {lowest}` before `max`")),
    }
}
