//! How the fastest kernels use the machine, by the simulator's counts.

use tirx_examples::{
    attention::{Cache, DecodeProblem, Decoder, Problem, attention_hopper_kernel, launch_hopper},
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
fn attention_takes_its_softmax_while_a_product_is_in_flight() -> Result<(), Error> {
    use attention_hopper_kernel::{Config, launch_with};
    let (dev, steps) = (profiled(Target::Sm90a), 4);
    for &config in Config::ALL {
        let (q_len, kv_len) = (128, steps * config.bn);
        let (q, kv, mut out) =
            (dev.zeros::<f16>(q_len * 128)?, dev.zeros(kv_len * 128)?, dev.zeros(q_len * 128)?);
        launch_with::<f16, 128>(
            &dev, config, 1, 1, 1, 1, q_len, kv_len, false, 1.0, q, &kv, &kv, &mut out,
        )?;
        let exponentials = work(&lean_launch(&dev, 2 * 2 * 128 * (q_len + kv_len)), "ex2");
        // Only the first step has no earlier product to hide behind.
        assert!(exponentials.executed >= (q_len * kv_len / 32) as u64);
        assert!(
            exponentials.beside_wgmma * steps as u64 >= exponentials.executed * (steps as u64 - 1)
        );
    }
    Ok(())
}

#[test]
fn causal_attention_reads_no_keys_past_its_diagonal() -> Result<(), Error> {
    let dev = profiled(Target::Sm90a);
    for head_size in [64, 96] {
        let (x, mut out) = (dev.zeros::<bf16>(384 * head_size)?, dev.zeros(384 * head_size)?);
        let (q_len, kv_len, causal, scale) = (384, 384, true, 1.0);
        let problem =
            Problem { batch: 1, heads: 1, kv_heads: 1, q_len, kv_len, head_size, causal, scale };
        launch_hopper(&dev, problem, [x.slice(..); 3], out.slice_mut(..))?;
        lean_launch(&dev, 2 * 2 * head_size * (384 + 128 * (1 + 2 + 3)));
    }
    Ok(())
}

#[test]
fn decoding_reads_each_key_once_for_all_its_heads() -> Result<(), Error> {
    let dev = profiled(Target::Sm80);
    for head_size in [64, 96, 128] {
        let (heads, pages, splits, length) = (4, 8, 2, 2001);
        let problem = DecodeProblem {
            batch: 1,
            heads,
            kv_heads: 1,
            head_size,
            page_size: 256,
            table_width: pages,
            scale: 1.0,
        };
        let (kv, q) = (dev.zeros::<f16>(pages * 256 * head_size)?, dev.zeros(heads * head_size)?);
        let (table, lengths) =
            (dev.upload(&[3, 1, 4, 0, 5, 7, 2, 6])?, dev.upload(&[length as u32])?);
        let (k, table, lengths) = (kv.slice(..), table.slice(..), lengths.slice(..));
        let (mut decoder, mut out) =
            (Decoder::with_splits(&dev, problem, splits)?, dev.zeros(q.len())?);
        let cache = Cache { pages, k, v: k, table, lengths };
        let profile =
            dev.profile(|| decoder.launch(&dev, cache, q.slice(..), out.slice_mut(..)))?;
        // Each part reads the queries, and writes sums that are read again.
        let beside = heads * head_size * (splits * (2 + 4 + 4) + 2);
        assert_lean(profile.total(), 2 * 2 * length * head_size + beside);
    }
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
