//! Compiles a kernel for each of its targets, and for each value of its generic parameters.

use proc_macro2::LineColumn;
use tirx_abi::{Generic, KernelSpec, Target, Variant};

use crate::syntax::{self, Fallible, Kernel, signature::Signature};
use crate::{Diagnostic, DiagnosticKind, passes, pipeline};

/// The most errors that one kernel reports.
pub const MAX_ERRORS: usize = 20;

/// Every variant of `kernel` for `targets`, or for the default ones if that is empty.
///
/// Errors that the parser has found are not reported again for each specialisation.
pub fn kernel(kernel: &Kernel, targets: &[Target]) -> Fallible<KernelSpec> {
    instances(kernel, &kernel.options.instances(&kernel.signature)?, targets)
}

/// The same for these values of its generic parameters.
pub fn instances(
    kernel: &Kernel,
    instances: &[Vec<Generic>],
    targets: &[Target],
) -> Fallible<KernelSpec> {
    let signature = &kernel.signature;
    let builds = match targets {
        [] => for_default_targets(kernel, instances),
        _ => targets.iter().map(|&target| Build::new(kernel, instances, target)).collect(),
    };
    let mut variants = Vec::new();
    let mut report = Report::default();
    for (at, build) in builds.into_iter().enumerate() {
        variants.extend(build.variants);
        for (generics, mut errors) in build.failures {
            errors.retain(|new| kernel.errors.iter().all(|it| it.message != new.message));
            report.add(errors, &describe(signature, generics, (at > 0).then_some(build.target)));
        }
    }
    if !report.errors.is_empty() {
        return Err(report.errors);
    }
    let (with, config) = split(signature, signature.generics.iter().map(|it| it.name.clone()));
    Ok(KernelSpec {
        name: syntax::parse::text(&signature.name).to_string(),
        with,
        config,
        variants,
    })
}

/// `sm_80`, which every GPU runs, and the newer targets on which the code would differ.
fn for_default_targets<'a>(kernel: &Kernel, instances: &'a [Vec<Generic>]) -> Vec<Build<'a>> {
    let portable = Build::new(kernel, instances, Target::Sm80);
    let Build { asks_target, has_pipeline, gains_from_hopper, is_dependent, .. } = portable;
    let mut builds = vec![portable];
    // Every later GPU runs this one too.
    if is_dependent && !asks_target && !has_pipeline {
        builds.push(Build::new(kernel, instances, Target::Sm90));
    }
    if asks_target || gains_from_hopper {
        builds.push(Build::new(kernel, instances, Target::Sm90a));
    }
    if asks_target || has_pipeline {
        let mut blackwell = Build::new(kernel, instances, Target::Sm100a);
        // A body that tells only two targets apart may not compile for a third.
        if let Some(error) = blackwell.failures.first().and_then(|(_, errors)| errors.first()) {
            let note = format!("{} is left out: {}", blackwell.target, error.message);
            builds[0].variants.iter_mut().take(1).for_each(|it| it.report.push(note.clone()));
            return builds;
        }
        // Without TMA, staging operands for tensor memory can spill registers. So the last, general
        // variant of each specialisation goes, and its arguments get the portable code.
        if !asks_target {
            let is_alike = |a: &Variant, b: &Variant| a.with == b.with && a.config == b.config;
            let kept =
                blackwell.variants.chunk_by(is_alike).flat_map(|it| &it[..(it.len() - 1).max(1)]);
            blackwell.variants = kept.cloned().collect();
        }
        builds.push(blackwell);
    }
    builds
}

/// The specialisations of a kernel for one target.
struct Build<'a> {
    target: Target,
    variants: Vec<Variant>,
    failures: Vec<(&'a [Generic], Vec<Diagnostic>)>,
    asks_target: bool,
    has_pipeline: bool,
    gains_from_hopper: bool,
    is_dependent: bool,
}

impl<'a> Build<'a> {
    fn new(kernel: &Kernel, instances: &'a [Vec<Generic>], target: Target) -> Build<'a> {
        let mut build = Build {
            target,
            variants: Vec::new(),
            failures: Vec::new(),
            asks_target: false,
            has_pipeline: false,
            gains_from_hopper: false,
            is_dependent: false,
        };
        for generics in instances {
            if let Err(errors) = build.add(kernel, generics) {
                build.failures.push((generics, errors));
            }
        }
        build.leave_out_oversized(kernel);
        build
    }

    fn add(&mut self, kernel: &Kernel, generics: &[Generic]) -> Fallible<()> {
        let elaborated = syntax::elaborate(kernel, generics, self.target)?;
        self.asks_target |= elaborated.asks_target;
        self.has_pipeline |= pipeline::has_pipeline(&elaborated.function);
        self.gains_from_hopper |= passes::gains_from_hopper(&elaborated.function);
        self.is_dependent |= elaborated.function.dependent_launch;
        for mut variant in elaborated.through(passes::variants)? {
            (variant.with, variant.config) = split(&kernel.signature, generics.iter().copied());
            self.variants.push(variant);
        }
        Ok(())
    }

    /// Does without the configs that need a larger GPU, wherever the caller has another.
    fn leave_out_oversized(&mut self, kernel: &Kernel) {
        self.failures.retain(|(generics, errors)| {
            let (with, _) = split(&kernel.signature, generics.iter().copied());
            match self.variants.iter_mut().find(|it| it.with == with) {
                Some(other) if needs_a_larger_gpu(errors, kernel, generics, self.target) => {
                    let config = describe(&kernel.signature, generics, None);
                    other.report.push(format!("{config} is left out: {}", errors[0].message));
                    false
                }
                _ => true,
            }
        });
    }
}

/// Whether a specialisation fails only for want of shared memory that other GPUs have.
fn needs_a_larger_gpu(
    errors: &[Diagnostic],
    kernel: &Kernel,
    generics: &[Generic],
    target: Target,
) -> bool {
    let larger = Target::Sm90;
    matches!(errors, [only] if only.kind == DiagnosticKind::OutOfSharedMemory)
        && target.max_shared_bytes() < larger.max_shared_bytes()
        && syntax::elaborate(kernel, generics, larger)
            .is_ok_and(|it| passes::variants(&it.function).is_ok())
}

/// Parts what is given for each generic parameter into that of `with` and that of the config.
fn split<T>(signature: &Signature, items: impl Iterator<Item = T>) -> (Vec<T>, Vec<T>) {
    let mut with = Vec::new();
    let mut config = Vec::new();
    for (param, item) in signature.generics.iter().zip(items) {
        if param.with { &mut with } else { &mut config }.push(item);
    }
    (with, config)
}

/// A specialisation, as in `T = f16, BM = 128`.
pub fn describe(signature: &Signature, generics: &[Generic], target: Option<Target>) -> String {
    let values = signature.generics.iter().zip(generics);
    let values = values.map(|(param, value)| format!("{} = {value}", param.name));
    values.chain(target.map(|target| format!("target {target}"))).collect::<Vec<_>>().join(", ")
}

/// The errors of all specialisations. A token is blamed only for the first that fails there.
#[derive(Default)]
struct Report {
    errors: Vec<Diagnostic>,
    blamed: Vec<(LineColumn, LineColumn)>,
}

impl Report {
    fn add(&mut self, errors: Vec<Diagnostic>, specialisation: &str) {
        let earlier = self.blamed.len();
        for mut error in errors {
            let start = error.span.start();
            let end = error.span.end();
            // An editor gives spans no extent, so there only earlier specialisations count.
            let known = if start == end { &self.blamed[..earlier] } else { &self.blamed };
            if self.errors.len() == MAX_ERRORS || known.contains(&(start, end)) {
                continue;
            }
            if !specialisation.is_empty() {
                error.message += &format!(" (with {specialisation})");
            }
            self.blamed.push((start, end));
            self.errors.push(error);
        }
    }
}
