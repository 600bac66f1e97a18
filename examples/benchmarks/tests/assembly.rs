//! Every variant of every example kernel and of the library goes through ptxas.

use tirx_benchmarks::sass;
use tirx_kernels::{attention, decode, gemm, narrow_format, quantised, transformer};
use tirx_runtime::Kernel;

narrow_format!(static U4: f16, levels = u4, group = 128, zeros = true);

fn families() -> [&'static [&'static Kernel]; 5] {
    [attention::KERNELS, decode::KERNELS, &gemm::KERNELS, quantised::KERNELS, transformer::KERNELS]
}

/// Each variant's name with what is wrong with it, for every `step`th variant from `first` on.
fn failures(kernels: &[&Kernel], first: usize, step: usize) -> Vec<String> {
    let specs = kernels.iter().map(|kernel| kernel.spec());
    let variants = specs.flat_map(|spec| spec.variants.iter().zip(spec.files()));
    let check = |(variant, (name, _)): (&tirx_runtime::abi::Variant, (String, _))| {
        let complaints = sass::complaints(&variant.ptx, variant.target.name()).unwrap();
        Some(format!("{name}: {}", complaints?))
    };
    variants.skip(first).step_by(step).filter_map(check).collect()
}

fn assert_no_spill_or_message(kernels: &[&Kernel]) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let failures = std::thread::scope(|scope| {
        let workers =
            Vec::from_iter((0..cores).map(|at| scope.spawn(move || failures(kernels, at, cores))));
        Vec::from_iter(workers.into_iter().flat_map(|worker| worker.join().unwrap()))
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs ptxas and nvdisasm in $CUDA_BIN"]
fn no_example_spills_or_is_serialised() {
    assert_no_spill_or_message(tirx_examples::KERNELS);
}

#[test]
#[ignore = "needs ptxas and nvdisasm in $CUDA_BIN"]
fn no_kernel_of_the_library_spills_or_is_serialised() {
    assert_no_spill_or_message(&[&families().concat()[..], &[U4.kernel]].concat());
}

#[test]
fn each_family_embeds_at_most_ten_megabytes() {
    for family in families() {
        let bytes = |kernel: &&Kernel| serde_json::to_string(kernel.spec()).unwrap().len();
        let total: usize = family.iter().map(bytes).sum();
        println!("{:?} and the rest of its family have {total} bytes", family[0]);
        assert!(total <= 10_000_000);
    }
}
