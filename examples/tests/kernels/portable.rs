//! Builds each portable example for Blackwell's own targets. Its results there must be those on
//! `sm_80`, which the other tests compare with references.

use std::any::Any;

use tirx_examples::KERNELS;
use tirx_runtime::{
    abi::{KernelSpec, ParamKind},
    prelude::*,
};

use crate::mutants::{Slice, run};

const TARGETS: [Target; 2] = [Target::Sm100a, Target::Sm120a];
const BY_TENSOR_MEMORY: [&str; 2] = ["matmul_bias_gelu", "attention_simple"];

macro_rules! sources {
    ($($path:literal),* $(,)?) => { [$(include_str!(concat!("../../src/", $path, ".rs"))),*] };
}

/// The files with portable kernels. They are embedded because the GPU check runs with no checkout.
const SOURCES: &[&str] = &sources![
    "attention/decode",
    "attention/simple",
    "big_multiply",
    "black_scholes",
    "indexing",
    "matmul/exact",
    "matmul/fused",
    "matmul/int4",
    "matmul/int8",
    "matmul/pipelined",
    "matmul/shared",
    "matmul/simple",
    "matmul/split_k",
    "recurrence",
    "row_kernels",
    "saxpy",
    "softmax",
    "spmv",
    "transpose",
];

/// The one module whose items kernels of other files use.
const ACTIVATIONS: &str = include_str!("../../src/activations.rs");

/// Each example that has code for `sm_80`, beside what its source gives for each of the targets.
fn rebuilt() -> Vec<(&'static KernelSpec, KernelSpec)> {
    let portable = Vec::from_iter(
        KERNELS
            .iter()
            .map(|kernel| kernel.spec())
            .filter(|spec| spec.variants.iter().any(|variant| variant.target == Target::Sm80)),
    );
    let mut all = Vec::new();
    for source in SOURCES {
        let source = format!("{source}\npub mod activations {{\n{ACTIVATIONS}}}");
        for target in TARGETS {
            let specs = tirx_core::compile_file(&source, "example.rs", Some(target));
            for spec in specs.unwrap_or_else(|errors| panic!("{errors:?} on {target}")) {
                all.extend(
                    portable.iter().find(|old| old.name == spec.name).map(|&old| (old, spec)),
                );
            }
        }
    }
    assert_eq!(all.len(), portable.len() * TARGETS.len(), "a file is missing from `SOURCES`");
    all
}

/// A buffer's elements, and the share of the largest by which another order of sums can move one.
fn numbers(slice: &dyn Slice) -> (Vec<f64>, f64) {
    fn read<T: Element + Into<f64>>(slice: &dyn Any, slack: f64) -> Option<(Vec<f64>, f64)> {
        let values = slice.downcast_ref::<Buffer<T>>()?.to_vec().unwrap();
        Some((values.into_iter().map(Into::into).collect(), slack))
    }
    read::<f16>(slice, 2f64.powi(-9))
        .or_else(|| read::<bf16>(slice, 2f64.powi(-6)))
        .or_else(|| read::<f32>(slice, 2f64.powi(-18)))
        .or_else(|| read::<f64>(slice, 0.0))
        .or_else(|| {
            let words = (slice as &dyn Any).downcast_ref::<Buffer<u64>>()?.to_vec().unwrap();
            let halves = words.into_iter().flat_map(|word| [word as u32, (word >> 32) as u32]);
            Some((halves.map(f64::from).collect(), 0.0))
        })
        .or_else(|| read::<i32>(slice, 0.0))
        .or_else(|| read::<u32>(slice, 0.0))
        .expect("examples give one of these types")
}

#[test]
fn portable_examples_give_the_same_results_on_blackwell() {
    for (old, new) in rebuilt() {
        let variant = &new.variants[0];
        let case = format!("{} on {}", new.name, variant.target);
        if variant.target == Target::Sm100a && BY_TENSOR_MEMORY.contains(&&*new.name) {
            assert!(
                variant.ptx.contains("tcgen05.mma") && !variant.ptx.contains("mma.sync"),
                "{case}"
            );
        }
        let on_sm80 = old.variants.iter().find(|variant| variant.target == Target::Sm80).unwrap();
        let [expected, found] = [(old, on_sm80), (&new, variant)]
            .map(|(spec, variant)| run(spec, variant, variant.ptx.clone()).expect(&case));
        let outputs = variant.params.iter().zip(expected.iter().zip(&found));
        for (param, (expected, found)) in outputs.filter(|it| it.0.kind == ParamKind::SliceMut) {
            let ((expected, slack), (found, _)) = (numbers(&**expected), numbers(&**found));
            let finite = expected.iter().filter(|x| x.is_finite());
            let bound = slack * finite.fold(0f64, |largest, x| largest.max(x.abs()));
            let is_close = |(x, y): (&f64, &f64)| x == y || (x - y).abs() <= bound;
            assert!(expected.iter().zip(&found).all(is_close), "`{}` of {case}", param.name);
        }
    }
}

#[test]
#[ignore = "needs ptxas, from $CUDA_BIN"]
fn ptxas_takes_portable_examples_for_blackwell() {
    for (_, mut spec) in rebuilt() {
        // The aligned and the general form of the first type and config.
        spec.variants.truncate(2);
        crate::ptxas::assemble(&spec).unwrap();
    }
}

#[test]
fn a_target_does_without_the_configs_that_only_larger_gpus_hold() {
    let sizes = |kib: &str| {
        let source = format!(
            "#[kernel(grid = [1], config(KIB = {kib}))]
            fn k<const KIB: usize>(y: &mut [u8]) {{ y[0] = shared_tensor::<u8>([KIB * 1024])[0]; }}"
        );
        let specs = tirx_core::compile_file(&source, "k.rs", Some(Target::Sm120a)).ok()?;
        let mut sizes = Vec::from_iter(specs[0].variants.iter().map(|it| it.shared_bytes / 1024));
        sizes.dedup();
        Some(sizes)
    };
    assert_eq!(sizes("[128, 64]"), Some(vec![64]));
    assert_eq!((sizes("[128]"), sizes("[256, 64]")), (None, None));
}
