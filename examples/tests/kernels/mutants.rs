//! Deletes each barrier, wait and fence from the examples' PTX in turn. The strict simulator must
//! report every mutant, which shows that its checks are sharp and the instructions needed.

use tirx_examples::KERNELS;
use tirx_runtime::abi::{KernelSpec, ParamKind, Variant};
use tirx_runtime::{Arg, DType, Error, Kernel, prelude::*, sim};

const ORDERING: [&str; 7] =
    ["bar.", "barrier.", "fence", "membar", "wait_group", "wait_all", "wait::"];

/// These have the body of `matmul_mxfp8`.
const TWINS: [&str; 2] = ["matmul_mxfp4", "matmul_nvfp4"];

/// A scalar's value or a slice's length. Every loop goes round often enough to reuse its memory.
fn size(kernel: &str, param: &str) -> usize {
    match (kernel, param) {
        ("softmax", "columns") => 4400,
        ("spmv", "y") => 8,
        (_, "steps") => 1008,
        ("short_softmax" | "short_rms_norm" | "layer_norm", "columns") => 1008,
        ("transpose_matrix", "rows" | "columns") => 80,
        ("matmul_blackwell", "m") => 520,
        ("matmul_blackwell", "n") => 200,
        ("matmul_blackwell", "k") => 136,
        ("matmul_mxfp8", "k") => 416,
        ("matmul_mxfp8", "m" | "n") => 48,
        ("matmul_blackwell", "a" | "c") => 520 * 200,
        ("attention_hopper" | "attention_simple" | "decode_parts", "heads") => 2,
        ("attention_simple", "q_len") => 200,
        ("attention_simple", "kv_len") => 700,
        ("attention_simple", "k" | "v") => 700 * 64,
        (_, "batch" | "kv_heads") => 1,
        (_, "q_len") => 100,
        (_, "kv_len") => 600,
        (_, "page_size") => 16,
        (_, "pages" | "table_width") => 100,
        ("decode_parts", "k" | "v") => 100 * 16 * 64,
        ("decode_parts", "splits") => 1,
        ("attention_hopper", "k") => 600 * 64,
        ("matmul_int4", "m") => 8,
        ("matmul_int4", "n") => 32,
        ("matmul_int4", "k") => 3072,
        ("matmul_fp8" | "matmul_clustered", "m") => 264,
        ("matmul_fp8" | "matmul_clustered", "n") => 8,
        ("matmul_fp8", "k") => 528,
        ("matmul_fp8" | "matmul_clustered", "a") => 264 * 528,
        (_, "blocks") => 1,
        (_, "rows" | "splits") => 2,
        (_, "ids" | "heads") => 16,
        (_, "m" | "n" | "width") => 144,
        (_, "k") => 272,
        ("prefix_sum" | "histogram", _) => 9008,
        _ => 144 * 272,
    }
}

/// The same for a persistent kernel, with more tiles than blocks. Its loops are short, so that a
/// producer gets a whole tile ahead.
fn size_with_many_tiles(kernel: &str, param: &str) -> usize {
    match (kernel, param) {
        (_, "m") => 520,
        ("attention_simple", "k") => 136 * 64,
        (_, "n") => 264,
        (_, "k") => 40,
        (_, "q_len") => 8,
        (_, "heads") => 9,
        (_, "kv_len") => 136,
        (_, "a" | "c") => 520 * 264,
        _ => size(kernel, param),
    }
}

type Sizes = fn(&str, &str) -> usize;

pub trait Slice: std::any::Any {
    fn pass(&mut self, kind: ParamKind) -> Arg<'_>;
}

impl<T: Element> Slice for Buffer<T> {
    fn pass(&mut self, kind: ParamKind) -> Arg<'_> {
        if kind == ParamKind::Slice { SliceArg::arg(self) } else { self.arg_mut() }
    }
}

fn filled<T: Element>(dev: &Device, len: usize, make: fn(u8) -> T) -> Box<dyn Slice> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    Box::new(dev.upload(&Vec::from_iter((0..len).map(|_| make(rng.u8(..100))))).unwrap())
}

/// Gives a buffer for each parameter, as the launch has left it.
pub fn run(
    spec: &KernelSpec,
    variant: &Variant,
    ptx: String,
) -> Result<Vec<Box<dyn Slice>>, Error> {
    run_on(Device::sim(variant.target), spec, variant, ptx, size)
}

/// Whether the simulator finds a fault, or warns of something that costs speed.
fn is_reported(spec: &KernelSpec, variant: &Variant, ptx: String) -> Result<bool, Error> {
    let more = variant.schedule.persistent.then_some(size_with_many_tiles as Sizes);
    for size in more.into_iter().chain([size as Sizes]) {
        let dev = Device::sim(variant.target);
        match run_on(dev.clone(), spec, variant, ptx.clone(), size) {
            Err(Error::Sim(sim::Error::Fault(_))) => return Ok(true),
            outcome => outcome?,
        };
        if dev.last_sim_stats().is_some_and(|it| !it.warnings.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn run_on(
    dev: Device,
    spec: &KernelSpec,
    variant: &Variant,
    ptx: String,
    size: Sizes,
) -> Result<Vec<Box<dyn Slice>>, Error> {
    let mut slices = Vec::from_iter(variant.params.iter().map(|param| {
        let len = size(&spec.name, &param.name);
        match param.dtype {
            // The rows of a sparse matrix are in order.
            _ if param.name == "starts" => {
                Box::new(dev.upload(&Vec::from_iter((0..len as u32).map(|row| 40 * row))).unwrap())
            }
            DType::F16 => filled(&dev, len, |x| f16::from_f32(f32::from(x) / 64.0)),
            DType::Bf16 => filled(&dev, len, |x| bf16::from_f32(f32::from(x) / 64.0)),
            DType::F32 => filled(&dev, len, |x| f32::from(x) / 64.0),
            DType::F64 => filled(&dev, len, |x| f64::from(x + 1) / 64.0),
            DType::U64 => filled(&dev, len, u64::from),
            DType::F8e4m3 => filled(&dev, len, f8e4m3::from_bits),
            DType::I8 => filled(&dev, len, |x| x as i8),
            DType::U8 => filled(&dev, len, |x| x),
            DType::I32 => filled(&dev, len, i32::from),
            _ => filled(&dev, len, u32::from),
        }
    }));
    let args = variant.params.iter().zip(&mut slices).map(|(param, slice)| {
        match (param.kind, param.dtype) {
            (ParamKind::Scalar, DType::F32) => Arg::scalar(2f32),
            (ParamKind::Scalar, DType::F64) => Arg::scalar(2f64),
            (ParamKind::Scalar, DType::Bool) => Arg::scalar(true),
            (ParamKind::Scalar, _) => Arg::scalar(size(&spec.name, &param.name)),
            (kind, _) => slice.pass(kind),
        }
    });
    let variants = vec![Variant { ptx, ..variant.clone() }];
    let KernelSpec { name, with, config, .. } = spec.clone();
    // SAFETY: a mutant runs only on the simulator, which checks every access.
    let kernel = unsafe { Kernel::from_spec(KernelSpec { name, with, config, variants }) };
    kernel.launch(&dev, &variant.with, None, &args.collect::<Vec<_>>())?;
    Ok(slices)
}

/// What a line becomes if it is deleted. A wait in a loop instead succeeds at once.
fn deletion(line: &str) -> Option<(&str, String)> {
    let mut words = line.split_whitespace().skip_while(|word| word.starts_with('@'));
    let opcode = words.next()?.trim_end_matches(';');
    if opcode.starts_with("mbarrier.") {
        return opcode
            .contains("_wait")
            .then(|| (opcode, format!("mov.pred {} 1;", words.next().unwrap())));
    }
    ORDERING.iter().any(|part| opcode.contains(part)).then(|| (opcode, String::new()))
}

/// How many mutants of `variant` the simulator reports, and which it does not.
pub fn survivors(spec: &KernelSpec, variant: &Variant) -> (usize, Vec<String>) {
    let case = format!("{} on {}", spec.name, variant.target);
    let (mut reported, mut survivors) = (0, Vec::new());
    let lines: Vec<&str> = variant.ptx.lines().collect();
    let mut source_line = "";
    for (at, line) in lines.iter().enumerate() {
        if let [".loc", _, number, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
            source_line = number;
        }
        let Some((opcode, replacement)) = deletion(line) else { continue };
        let mutant = [&lines[..at], &[&*replacement], &lines[at + 1..]].concat().join("\n");
        if is_reported(spec, variant, mutant).expect(&case) {
            reported += 1;
        } else {
            survivors
                .push(format!("{case}: {opcode}, from line {source_line} (PTX line {})", at + 1));
        }
    }
    (reported, survivors)
}

#[test]
fn every_deleted_barrier_wait_and_fence_is_reported() {
    let (mut reported, mut unreported) = (0, Vec::new());
    let kernels = KERNELS.iter().copied().chain([&crate::prefix_sum::prefix_sum_kernel::KERNEL]);
    for spec in kernels.map(Kernel::spec).filter(|spec| !TWINS.contains(&&*spec.name)) {
        let firsts = Target::GPUS.map(|target| spec.variants.iter().find(|v| v.target == target));
        for variant in firsts.into_iter().flatten() {
            let case = format!("{} on {}", spec.name, variant.target);
            assert!(!is_reported(spec, variant, variant.ptx.clone()).expect(&case), "{case}");
            // A pipeline that the compiler moves to tensor memory synchronises more than it must.
            if variant.target.has_tensor_memory() && spec.variants[0].target == Target::Sm80 {
                continue;
            }
            let (count, mut survivors) = survivors(spec, variant);
            reported += count;
            unreported.append(&mut survivors);
        }
    }
    assert!(unreported.is_empty(), "{reported} were reported, but not:\n{}", unreported.join("\n"));
    assert!(reported > 150, "only {reported} mutants ran");
}
