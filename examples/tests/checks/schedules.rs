//! The options `persistent`, `dependent_launch`, `aligned_only` and `max_registers`, which change no result.

use tirx_runtime::{Arg, Error, Refusal, build_files, prelude::*, raw};

use crate::{Case, case, ptxas, source};

fn with<'a>(options: &'a str, body: &'a str) -> Case<'a> {
    Case { options, ..case(body) }.on(Target::Sm90a)
}

fn manifest_version(case: Case) -> u64 {
    let (_, manifest) = build_files(&case.spec::<u32>()).pop().unwrap();
    serde_json::from_str::<serde_json::Value>(&manifest).unwrap()["version"].as_u64().unwrap()
}

/// Writes a number for each block of a grid `[n, 6, 2]`.
const PLACES: &str = "
    let (at, all) = (block_idx(), grid_dim());
    if at.x % 5 == 3 { return; }
    single_thread(|| y[(at.z * all.y + at.y) * all.x + at.x] = (at.x + 100 * at.y + 1000 * at.z + 10000 * all.z) as u32);";

fn places(n: usize) -> Vec<u32> {
    let number = |at: usize| (at % n + 100 * (at / n % 6) + 1000 * (at / n / 6) + 20000) as u32;
    (0..12 * n).map(|at| if at % n % 5 == 3 { 0 } else { number(at) }).collect()
}

/// Bodies that rotate each run of 128 elements by one, and skip the third.
const ROTATIONS: [&str; 4] = [
    "let (t, first, s) = (thread_idx(), block_idx().x * 128, shared_tensor::<u32>([128]));
    if first == 256 { return; }
    s[[t]] = x[first + t];
    sync();
    if t >= 64 { y[first + t] = s[[(t + 1) % 128]]; return; }
    y[first + t] = s[[t + 1]];",
    "let (t, first) = (thread_idx(), block_idx().x * 128);
    let copy = || y[first + t] = x[first + (t + 1) % 128];
    if first != 256 { thread_group(0..32, copy); thread_group(32..128, copy); }",
    "let (t, first, s) = (thread_idx(), block_idx().x * 128, shared_tensor::<u32>([128]));
    copy_async(global_view(x, [x.len()]), s, [first]);
    if first == 256 { return; }
    copy_async_wait_all();
    sync();
    y[first + t] = s[[(t + 1) % 128]];",
    "let (t, first) = (thread_idx(), block_idx().x * 128);
    if first == 256 { return; }
    let (from, to) = (shared_tensor::<u32>([128]), shared_tensor::<u32>([128]));
    let full = mbarrier::alloc([1]);
    single_thread(|| {
        mbarrier::arrive_and_expect_tx(full[0], 512);
        tma::load(global_view(x, [x.len()]), from, [first], full[0]);
    });
    mbarrier::wait(full[0], 0);
    to[[t]] = from[[(t + 1) % 128]];
    fence::proxy_async();
    sync();
    thread_group(64..96, || { tma::store(global_view(y, [y.len()]), to, [first]); tma::commit_group(); });",
];

const MATMUL: &str = "
    let (a, b) = (global_view(x, [n, n]), global_view(x, [n, n]));
    let (m0, n0) = (block_idx().x * 64, block_idx().y * 32);
    let mut acc = register_tensor::<f32>([64, 32]);
    #[pipeline(stages = 3)]
    for k0 in (0..n).step_by(32) {
        acc = dot(load_global(a, [m0, k0], [64, 32]), load_global(b, [k0, n0], [32, 32]), acc);
    }
    store_global(global_view(y, [n, n]), acc as f16, [m0, n0]);";
const MATMUL_OPTIONS: &str =
    "grid = [n.div_ceil(64), n.div_ceil(32)], persistent, dependent_launch, max_registers = 128";

#[test]
fn a_persistent_kernel_sees_every_index_of_the_whole_grid() {
    for options in
        ["grid = [n, 6, 2], persistent", "grid = [n, 6, 2], cluster = [2, 3], persistent"]
    {
        for n in [2, 14] {
            assert_eq!(with(options, PLACES).output(n, &[0u32], &vec![0; 12 * n]), places(n));
        }
    }
}

#[test]
fn each_of_the_eight_blocks_that_start_takes_rising_indices() {
    let order =
        "single_thread(|| y[1 + block_idx().x] = atomic::add(global_view(y, [1]), [0], 1u32));";
    let kernel = source::load(&with("grid = [n], persistent", order).spec::<u32>());
    let dev = Device::sim(Target::Sm90a);
    let (x, mut y) = (dev.zeros::<u32>(1).unwrap(), dev.zeros::<u32>(41).unwrap());
    kernel.launch(&dev, &[], None, &[Arg::scalar(40usize), x.arg(), y.arg_mut()]).unwrap();
    let turns = y.to_vec().unwrap().split_off(1);
    assert!((8..40).all(|index| turns[index - 8] < turns[index]), "{turns:?}");
}

#[test]
fn a_persistent_kernel_gives_the_same_results_from_any_grid() {
    let spec = with("grid = [n, 6, 2], persistent", PLACES).spec::<u32>();
    let (variant, dev) = (spec.variants.last().unwrap(), Device::sim(Target::Sm90a));
    let mut function = raw::Function::load(&dev, &variant.ptx, &variant.entry).unwrap();
    for grid in [[1, 1, 1], [5, 1, 1], [7, 6, 2]] {
        let (y, fault) = (dev.zeros::<u32>(84).unwrap(), dev.zeros::<u32>(1).unwrap());
        let words = [7, 0, 0, y.device_ptr(), 84, fault.device_ptr()].map(u64::to_le_bytes);
        let params = Vec::from_iter(words.iter().map(|it| &it[..]).chain([&[0; 4][..]]));
        let shape = raw::Shape { grid, block: [128, 1, 1], cluster: None, shared_bytes: 0 };
        // SAFETY: the simulator checks the parameters and the addresses.
        unsafe { function.launch(&shape, &params).unwrap() };
        assert_eq!(y.to_vec().unwrap(), places(7));
    }
}

#[test]
fn each_block_index_finds_shared_memory_and_mbarriers_as_a_new_block_would() {
    let x = Vec::from_iter(1..=27 * 128u32);
    let rotated = |at: usize| if at / 128 == 2 { 0 } else { x[at / 128 * 128 + (at + 1) % 128] };
    let expected = Vec::from_iter((0..x.len()).map(rotated));
    for body in ROTATIONS {
        let case = with("grid = [n], persistent", body);
        assert!(case.spec::<u32>().variants[0].schedule.persistent);
        assert_eq!(case.output(27, &x, &vec![0; x.len()]), expected, "{body}");
    }
}

#[test]
fn a_block_index_may_wait_for_the_one_before_it() {
    let body = "
        let (turn, at) = (global_tensor::<i32>([1]), block_idx().x);
        lock_semaphore(turn, [0], at as i32);
        single_thread(|| y[0] = y[0] * 3 + x[at]);
        release_semaphore(turn, [0], at as i32 + 1);";
    let x = Vec::from_iter(0..19u32);
    let expected = x.iter().fold(0, |all, it| all * 3 + it);
    assert_eq!(with("grid = [n], persistent", body).output(19, &x, &[0]), [expected]);
}

#[test]
fn a_pipelined_matmul_takes_all_three_options_on_every_target() {
    for (target, n) in
        [(Target::Sm80, 168), (Target::Sm90a, 168), (Target::Sm100a, 168), (Target::Sm90a, 131)]
    {
        let at = |i: usize, j: usize| ((i * n + j) % 7 % 3) as f32 - 1.0;
        let x = Vec::from_iter((0..n * n).map(|it| f16::from_f32(at(it / n, it % n))));
        let product =
            |it: usize| f16::from_f32((0..n).map(|k| at(it / n, k) * at(k, it % n)).sum());
        let found = with(MATMUL_OPTIONS, MATMUL).on(target).output(n, &x, &x);
        assert!(found == Vec::from_iter((0..n * n).map(product)), "{target}, {n}");
    }
}

#[test]
fn a_timing_starts_as_many_blocks_as_its_gpu_holds() {
    let kernel = source::load(&with("grid = [n, 6, 2], persistent", PLACES).spec::<u32>());
    let dev = Device::sim(Target::Sm90a);
    let (x, mut y) = (dev.zeros::<u32>(1).unwrap(), dev.zeros::<u32>(12_000).unwrap());
    let launch = || kernel.launch(&dev, &[], None, &[Arg::scalar(1000usize), x.arg(), y.arg_mut()]);
    let timing = dev.time(launch).unwrap();
    let estimate = timing.launches().next().unwrap();
    assert_eq!(estimate.blocks, 132 * u64::from(estimate.occupancy.blocks));
}

#[test]
fn a_kernel_that_cannot_repeat_says_so_and_starts_its_whole_grid() {
    let body = "set_max_registers(64); single_thread(|| y[block_idx().x] = 1);";
    let case = with("grid = [n], persistent", body);
    assert!(case.spec::<u32>().report().contains("not persistent, because threads that trade"));
    assert_eq!(manifest_version(case), 1);
    assert_eq!(case.output(20, &[0u32], &[0; 20]), [1; 20]);
}

#[test]
fn a_persistent_grid_has_a_limit() {
    let outcome = with("grid = [n, 2], persistent", "").run(1 << 29, &[0u32], &[0]);
    assert!(
        matches!(outcome, Err(Error::Refused { refusal, .. }) if matches!(*refusal, Refusal::PersistentGrid { .. }))
    );
}

#[test]
fn a_dependent_launch_waits_before_it_touches_memory_or_returns() {
    let body = "if n == 7 { return; } let t = thread_idx(); y[t] = x[t] + 1;";
    let case = with("grid = [1], dependent_launch", body);
    let ptx = case.spec::<u32>().variants.remove(0).ptx;
    let (before, after) = ptx.split_once("griddepcontrol.wait;").unwrap();
    assert!(
        ["ld.global", "st.global", "ret;", "bra"].iter().all(|it| !before.contains(it)),
        "{ptx}"
    );
    assert!(after.contains("launch_dependents") && !ptx.contains(".nc."), "{ptx}");
    assert_eq!(case.output(0, &[4u32; 128], &[0; 128]), [5; 128]);

    let older = case.on(Target::Sm80).spec::<u32>().variants.remove(0);
    assert!(
        older.schedule.is_plain() && older.ptx.contains(".nc.") && !older.ptx.contains("griddep")
    );
    let spec = source::compile("#[kernel(grid = [1], dependent_launch)] fn k() {}").unwrap();
    assert!(spec.variants.iter().any(|it| it.schedule.dependent_launch));
}

#[test]
fn only_a_launch_that_version_1_cannot_describe_has_a_manifest_of_version_2() {
    for (options, target, version) in [
        ("max_registers = 64, persistent = 1 > 2", Target::Sm90a, 1),
        ("dependent_launch", Target::Sm80, 1),
        ("dependent_launch", Target::Sm90a, 2),
        ("persistent", Target::Sm80, 2),
    ] {
        assert_eq!(
            manifest_version(with(&format!("grid = [1], {options}"), "").on(target)),
            version
        );
    }
}

#[test]
fn the_cap_on_registers_fits_the_block_and_its_instructions() {
    let ptx = |options| with(options, "").spec::<u32>().variants.remove(0).ptx;
    assert!(ptx("grid = [1], max_registers = 4 * 25").contains(".maxnreg 100\n"));
    assert!(ptx("grid = [1], warps = 32, max_registers = 128").contains(".maxnreg 64\n"));
    let error = |options, body| with(options, body).compile::<u32>().unwrap_err();
    assert!(error("grid = [1], max_registers = 8", "").contains("`max_registers`"));
    let message = error("grid = [1], max_registers = 64", "set_max_registers(128);");
    assert!(message.contains("needs 128 registers a thread, and `max_registers` is 64"));
}

#[test]
#[ignore = "needs ptxas, from $CUDA_BIN"]
fn ptxas_takes_these_kernels() {
    ptxas::assemble(&with(MATMUL_OPTIONS, MATMUL).spec::<f16>()).unwrap();
    for body in ROTATIONS {
        ptxas::assemble(&with("grid = [n], persistent, dependent_launch", body).spec::<u32>())
            .unwrap();
    }
}

#[test]
fn aligned_only_leaves_out_the_other_variants_and_rejects_their_arguments() -> Result<(), Error> {
    #[kernel(grid = [1], aligned_only = ONLY, with(ONLY = [true, false]))]
    fn ones<const ONLY: bool>(y: &mut [u32]) {
        store_global(global_view(y, [y.len()]), register_tensor::<u32>([512], init = 1), [0]);
    }
    let dev = Device::open()?;
    let mut y = dev.zeros(8)?;
    let error = ones::<true>(&dev, y.slice_mut(1..5)).unwrap_err();
    assert!(matches!(error, Error::Refused { refusal, .. } if *refusal == Refusal::Unaligned));
    ones::<false>(&dev, y.slice_mut(1..3))?;
    ones::<true>(&dev, y.slice_mut(4..))?;
    assert_eq!(y.to_vec()?, [0, 1, 1, 0, 1, 1, 1, 1]);
    Ok(())
}
