//! How the fastest kernels use the machine, by the simulator's counts.

use tirx_examples::{
    matmul::{GROUP, matmul_clustered_kernel, matmul_fp8, matmul_int4_kernel},
    row_kernels::{add, add_up, layer_norm, short_rms_norm, short_softmax},
    transpose::transpose_matrix,
};
use tirx_runtime::{
    Error,
    prelude::*,
    sim::{Options, Stats, Work},
};

fn profiled(target: Target) -> Device {
    let mut options = Options::default();
    options.profile = true;
    Device::sim_with_options(target, options)
}

/// The work of the instructions whose opcodes have `part`.
fn work(stats: &Stats, part: &str) -> Work {
    let mut total = Work::default();
    let lines = stats.lines.iter().filter(|line| line.opcode.contains(part));
    lines.for_each(|line| total += line.work);
    total
}

/// Asserts that there is no bank conflict, and that at most 2% more than `needed` bytes moved.
#[track_caller]
fn assert_lean(total: Work, needed: usize) {
    let (moved, needed) = (32 * total.sectors, needed as u64);
    assert!(needed <= moved && 100 * moved <= 102 * needed, "{moved} bytes for {needed}");
    assert_eq!(total.bank_conflicts, 0);
}

/// The same for the last launch, whose counts it gives.
#[track_caller]
fn lean_launch(dev: &Device, needed: usize) -> Stats {
    let stats = dev.last_sim_stats().unwrap();
    assert_lean(work(&stats, ""), needed);
    stats
}

#[test]
fn the_clustered_matmul_multicasts_and_stores_several_tiles_a_block_by_tma() -> Result<(), Error> {
    use matmul_clustered_kernel::{Config, launch_with};
    let (dev, blocks, [m, n, k]) = (profiled(Target::Sm90a), 2, [256, 768, 128]);
    let (a, b, mut c) = (dev.zeros::<bf16>(m * k)?, dev.zeros(k * n)?, dev.zeros(m * n)?);
    for (&config, b_is_nk) in Config::ALL.iter().flat_map(|it| [(it, false), (it, true)]) {
        match b_is_nk {
            false => launch_with::<bf16, false>(&dev, config, blocks, m, n, k, &a, &b, &mut c)?,
            true => launch_with::<bf16, true>(&dev, config, blocks, m, n, k, &a, &b, &mut c)?,
        }
        let Config { bm, bn, cluster, .. } = config;
        let (a_bytes, b_bytes) = (2 * m * k * (n / bn), 2 * k * n * (m / (cluster * bm)));
        let stats = lean_launch(&dev, a_bytes + b_bytes + 2 * m * n);
        let bytes = |part| work(&stats, part).bytes_used as usize;
        assert_eq!(bytes("multicast"), if cluster > 1 { b_bytes } else { 0 });
        assert_eq!(bytes("bulk.tensor.2d.global"), 2 * m * n);
        // Each warp reads its number once, and each consumer warp waits once for each tile.
        let launched = work(&stats, "shfl").executed as usize / (bm / 16 + 4);
        let tiles = work(&stats, "bulk.wait_group.read").executed as usize / (bm / 16);
        assert_eq!((launched, tiles), (blocks, m / bm * (n / bn)), "{config:?}");
        assert!(tiles >= 3 * launched);
    }
    assert_eq!(Config::ALL[0].cluster, 2);
    Ok(())
}

#[test]
fn the_fp8_matmul_moves_what_its_tiles_need() -> Result<(), Error> {
    let (dev, [m, n, k]) = (profiled(Target::Sm90a), [256, 256, 256]);
    let (a, b, mut c) = (dev.zeros(m * k)?, dev.zeros(k * n)?, dev.zeros(m * n)?);
    matmul_fp8::<false>(&dev, 2, m, n, k, 1.0, &a, &b, &mut c)?;
    lean_launch(&dev, m * k * (n / 128) + k * n + 2 * m * n);
    matmul_fp8::<true>(&dev, 2, m, n, k, 1.0, &a, &b, &mut c)?;
    lean_launch(&dev, m * k + k * n + 2 * m * n);
    Ok(())
}

#[test]
fn four_bit_weights_are_read_once_and_stay_packed_until_the_product() -> Result<(), Error> {
    use matmul_int4_kernel::{Config, launch_with};
    let (dev, [m, n, k]) = (profiled(Target::Sm80), [16, 64, 16 * GROUP]);
    let (x, levels, scales) = (dev.zeros(m * k)?, dev.zeros(n * k / 8)?, dev.zeros(n * k / GROUP)?);
    for &config in Config::ALL {
        let run = |k| {
            launch_with::<16>(&dev, config, m, n, k, &x, &levels, &scales, dev.zeros(m * n)?)?;
            Ok::<_, Error>(dev.last_sim_stats().unwrap())
        };
        // Adding the warps' sums after the loop has a few conflicts, which an empty loop shows.
        let (after_loop, stats) = (run(0)?.bank_conflicts(), run(k)?);
        let mut total = work(&stats, "");
        total.bank_conflicts -= after_loop;
        assert_lean(total, n * k / 2 + 2 * scales.len() + 2 * m * k * (n / config.bn) + 2 * m * n);
        // One mask and one addition make two weights in each lane.
        let pairs = (n * k / 64) as u64;
        assert_eq!(["lop3", "add.rn.f16x2"].map(|part| work(&stats, part).executed), [pairs; 2]);
    }
    Ok(())
}

#[test]
fn row_kernels_move_each_element_once() -> Result<(), Error> {
    let (dev, rows, columns) = (profiled(Target::Sm90a), 4, 4096);
    let len = rows * columns;
    let (x, mut y) = (dev.zeros::<f32>(len)?, dev.zeros(len)?);
    add(&dev, &x, &x, &mut y)?;
    lean_launch(&dev, 12 * len);
    add_up(&dev, &x, &mut y)?;
    lean_launch(&dev, 4 * len);
    short_softmax(&dev, rows, columns, &x, &mut y)?;
    lean_launch(&dev, 8 * len);
    transpose_matrix(&dev, 128, 128, &x, &mut y)?;
    lean_launch(&dev, 8 * len);

    // Each row reads the gain and the bias too, which stay in the cache.
    let (x, mut y) = (dev.zeros::<f16>(len)?, dev.zeros(len)?);
    short_rms_norm::<f16, 4096>(&dev, rows, columns, 1.0, &x, &x, &mut y)?;
    lean_launch(&dev, 6 * len);
    layer_norm::<4096>(&dev, rows, columns, 1.0, &x, &x, &x, &mut y)?;
    lean_launch(&dev, 8 * len);
    transpose_matrix(&dev, 128, 128, &x, &mut y)?;
    lean_launch(&dev, 4 * len);
    Ok(())
}
