//! Builds the library's kernel for each narrow type of weights, and prints the instructions of its
//! main loops and its estimated times. It needs `$CUDA_BIN`, and no GPU.

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Parser;
use tirx_benchmarks::{Outcome, exit_code, read_microseconds, sass};
use tirx_kernels::quantised::narrow_body;
use tirx_kernels::{Tensor, TensorMut, gemm::gemm};
use tirx_runtime::abi::{KernelSpec, Variant};
use tirx_runtime::{Arg, DType, Generic, Kernel, prelude::*};

const BODY: &str = include_str!("../../../../tirx-runtime/kernels/src/quantised/narrow_body.rs");
const MACRO: &str = include_str!("../../../../tirx-runtime/kernels/src/quantised/narrow.rs");
const GROUP: usize = 128;

#[derive(Parser)]
struct Options {
    /// The types of the weights.
    #[arg(long, value_delimiter = ',', default_value = "u1,u2,u3,u4,u5,u6,u7,u8,f4e2m1,f6e3m2")]
    types: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "sm_80,sm_90a")]
    targets: Vec<Target>,
    /// The rows of the activations.
    #[arg(long, value_delimiter = ',', default_value = "8,16")]
    rows: Vec<usize>,
    /// The rows of the weights.
    #[arg(short, default_value_t = 14336)]
    n: usize,
    #[arg(short, default_value_t = 4096)]
    k: usize,
    /// Takes the weights in fragment order.
    #[arg(long)]
    repacked: bool,
    /// Prints every config with its opcodes, and the model's report.
    #[arg(long)]
    verbose: bool,
}

/// The time of what the quantised kernel is held against, in microseconds.
fn reference(dev: &Device, dtype: DType, [m, n, k]: [usize; 3]) -> Outcome<f64> {
    if m <= 16 {
        return read_microseconds(dev, n * k * dtype.bits() as usize / 8 + 3 * n * k / GROUP);
    }
    let (x, w, mut y) = (dev.zeros::<f16>(m * k)?, dev.zeros(n * k)?, dev.zeros::<f16>(m * n)?);
    let (x, w) = (Tensor::new(&x, [m, k])?, Tensor::new(&w, [n, k])?.transpose());
    let timing =
        dev.time(|| gemm(dev, x, w, TensorMut::new(&mut y, [m, n])?, Default::default()))?;
    Ok(timing.duration().as_secs_f64() * 1e6)
}

/// A config's figures.
struct Figures {
    microseconds: f64,
    /// The instructions of a thread for each weight that it multiplies.
    per_weight: f64,
    config: String,
}

fn measure(
    options: &Options,
    kernel: &Kernel,
    variant: &Variant,
    dtype: DType,
    m: usize,
) -> Outcome<Figures> {
    let (dev, &Options { n, k, .. }) = (Device::sim(variant.target), options);
    let (x, levels) =
        (dev.zeros::<f16>(m * k)?, dev.zeros::<u8>(n * k * dtype.bits() as usize / 8)?);
    let (zeros, scales) = (dev.zeros::<u8>(n * k / GROUP)?, dev.zeros::<f16>(n * k / GROUP)?);
    let mut y = dev.zeros::<f16>(m * n)?;
    let timing = dev.time(|| {
        let mut args = Vec::from([m, n, k / GROUP, k, n].map(Arg::scalar));
        args.extend([x.arg(), levels.arg(), zeros.arg(), scales.arg(), y.arg_mut()]);
        kernel.launch(&dev, &variant.with, Some(&variant.config), &args)
    })?;
    let assembly = sass::assemble(&variant.ptx, variant.target.name())?;
    let config =
        BTreeMap::from_iter(kernel.spec().config.iter().map(String::as_str).zip(&variant.config));
    let number = |name| config[name].to_string().parse::<f64>();
    let warps_on_a_group = if m <= 16 { 1.0 } else { number("WARPS")? };
    let widening = narrow_body::widening(variant.target == Target::Sm90a, dtype.bits(), m);
    let weights = number("BN")? * (widening * GROUP) as f64 / (32.0 * warps_on_a_group);
    let mut config =
        Vec::from_iter(config.iter().map(|(name, value)| format!("{name} = {value}"))).join(", ");
    if assembly.spill_bytes > 0 || !assembly.messages.is_empty() {
        config += &format!(" ({} bytes of spills, {:?})", assembly.spill_bytes, assembly.messages);
    }
    let microseconds = timing.duration().as_secs_f64() * 1e6;
    let per_weight = assembly.main_loop.len() as f64 / weights;
    if options.verbose {
        let mut opcodes = BTreeMap::<_, usize>::new();
        assembly.main_loop.iter().for_each(|opcode| *opcodes.entry(opcode).or_default() += 1);
        eprintln!("{config}: {per_weight:.2} a weight, {opcodes:?}\n{timing}");
    }
    Ok(Figures { microseconds, per_weight, config })
}

/// The aligned variant of each config, for `m` rows.
fn aligned_variants(spec: &KernelSpec, m: usize) -> Vec<&Variant> {
    let suits = |variant: &&Variant| match variant.config[0] {
        Generic::Int(rows) if m <= 16 => rows == m.next_multiple_of(8) as i128,
        Generic::Int(rows) => rows > 16,
        _ => false,
    };
    let mut variants = Vec::from_iter(spec.variants.iter().filter(suits));
    variants.dedup_by_key(|variant| &variant.config);
    variants
}

/// What `narrow_format!` expands to. Calling it for each type would slow every build of this crate.
fn source(options: &Options, levels: &str) -> Outcome<String> {
    let kernel = MACRO.find("#[kernel(").zip(MACRO.find("$crate::quantised::NarrowFormat::new"));
    let (start, end) = kernel.ok_or("`narrow_format!` has no kernel")?;
    let values = [("$float", "f16"), ("$levels", levels), ("$group", "128"), ("$zeros", "true")];
    let kernel = values
        .iter()
        .fold(MACRO[start..end].to_owned(), |text, (name, value)| text.replace(name, value));
    let operand = if options.repacked {
        "rearrange(from_fragment_order(levels),"
    } else {
        "rearrange(levels,"
    };
    Ok(BODY.replace("rearrange(levels,", operand) + &kernel)
}

fn print_rows(options: &Options, name: &str, target: Target) -> Outcome {
    let dtype = DType::from_name(name).ok_or(format!("`{name}` is no type"))?;
    let specs = tirx_core::compile_file(&source(options, name)?, "narrow.rs", Some(target));
    let spec = &specs.map_err(|errors| errors[0].to_string())?[0];
    for &m in &options.rows {
        // SAFETY: the compiler has made this spec.
        let kernel = unsafe { Kernel::from_spec(spec.clone()) };
        let variants = aligned_variants(spec, m).into_iter();
        let all = variants.map(|variant| measure(options, &kernel, variant, dtype, m));
        let all = all.collect::<Outcome<Vec<_>>>()?;
        let best = all.into_iter().min_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
        let Figures { microseconds, per_weight, config } =
            best.ok_or("no config takes these rows")?;
        let reference = reference(&Device::sim(target), dtype, [m, options.n, options.k])?;
        let ratio = microseconds / reference;
        println!(
            "| `{name}` | `{target}` | {m} | {per_weight:.2} | {microseconds:.1} | {reference:.1} | {ratio:.2} | {config} |"
        );
    }
    Ok(())
}

fn print_table(options: &Options) -> Outcome {
    println!(
        "Times are estimates. The reference only reads the weights up to 16 rows, and is the `f16` matmul above.\n"
    );
    println!(
        "| Type | Target | Rows | Instructions a weight | µs | Reference | Ratio | Fastest config |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for name in &options.types {
        options.targets.iter().try_for_each(|&target| print_rows(options, name, target))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    exit_code(print_table(&Options::parse()))
}
