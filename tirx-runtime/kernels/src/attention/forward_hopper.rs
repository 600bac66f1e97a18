//! The forward pass on Hopper, scheduled by hand as FlashAttention-3 is.

use tirx_runtime::prelude::*;

use super::{geometry::problem, order::tiles, softmax::online};

/// The queries of a tile.
#[device]
pub const BM: usize = 128;

/// A producer warpgroup starts the copies, and two consumer warpgroups take 64 queries each.
///
/// Two things keep the tensor cores busy. Each consumer issues this iteration's `q kᵀ` and the
/// previous iteration's `p v` together, and computes the softmax of the first while the second is
/// in flight. The consumers also take turns to issue their MMAs (ping-pong scheduling), so that
/// one's softmax overlaps the other's MMAs. A plain loop gets only the second from the compiler.
#[kernel(
    grid = [blocks],
    warps = 12,
    uses(problem, tiles, online, BM),
    with(T = [f16, bf16], D = [64, 96, 128, 192, 256]),
    targets = [sm_90a],
    fast_math,
    dependent_launch,
    aligned_only,
)]
pub fn attention_forward_hopper<T: Float, const D: usize>(
    blocks: usize,
    problem: Problem,
    order: Order,
    operands: [Operand; 4],
    q_offsets: Option<&[u32]>,
    kv_offsets: Option<&[u32]>,
    q: &[T],
    k: &[T],
    v: &[T],
    out: &mut [T],
    lse: Option<&mut [f32]>,
) {
    const BN: usize = if D <= 128 {
        128
    } else if D == 192 {
        80
    } else {
        64
    };
    const STAGES: usize = 2;
    const CONSUMER_WARPS: usize = 8;
    // With two stages, the next queries arrive early, and TMA stores the output from the old ones'.
    const Q_STAGES: usize = if 4 * D * (BM + STAGES * BN) <= 226 << 10 { 2 } else { 1 };
    let ([q_at, k_at, v_at, out_at], size) = (operands, problem.head_size);
    let (q, k, v) = (q_at.view(q, size), k_at.view(k, size), v_at.view(v, size));
    let out = out_at.view_mut(out, size);

    let own_tiles = || {
        order.deal().filter_map(|it| order.work::<BM, false>(it, problem, q_offsets, kv_offsets))
    };
    // A tile's last keys, and its iterations. They go from last to first, and there is at least one.
    let keys_of = |work: Work| {
        let (start, end) = problem.keys_seen(work.queries, work.keys).columns::<BM>(work.first);
        let steps = end.saturating_sub(start + 1) / BN as u32 + 1;
        (start + (steps - 1) * BN as u32, steps)
    };
    // The stage of the multi-stage buffers that use number `turn` takes, and its phase parity.
    let slot = |turn: u32| ((turn % STAGES as u32) as usize, turn / STAGES as u32 % 2);
    let q_slot = |tile: u32| ((tile % Q_STAGES as u32) as usize, tile / Q_STAGES as u32 % 2);

    let sq = shared_tensor::<T>([Q_STAGES, BM, D]);
    let (sk, sv) = (shared_tensor::<T>([STAGES, BN, D]), shared_tensor::<T>([STAGES, BN, D]));
    // The producer passes each tile on with its queries, and at last one with none. That keeps the
    // divisions and the search out of the consumers' time and registers.
    let tickets = shared_tensor::<Work>([Q_STAGES]);
    // Every consumer thread reads the ticket, so every one releases it.
    let (q_full, q_empty) = (mbarrier::alloc([1; Q_STAGES]), mbarrier::alloc([256; Q_STAGES]));
    let (k_full, k_empty) =
        (mbarrier::alloc([1; STAGES]), mbarrier::alloc([CONSUMER_WARPS; STAGES]));
    let (v_full, v_empty) =
        (mbarrier::alloc([1; STAGES]), mbarrier::alloc([CONSUMER_WARPS; STAGES]));

    // The queries have a thread of their own, which runs up to a tile ahead of that of the keys.
    let load_queries = || {
        let mut tile = 0;
        for work in own_tiles() {
            let (stage, phase) = q_slot(tile);
            mbarrier::wait(q_empty[stage], phase ^ 1);
            tickets[[stage]] = work;
            mbarrier::arrive_and_expect_tx(q_full[stage], sq[stage].bytes());
            tma::load(q, sq[stage], q_at.at(work.queries, work.head, work.first), q_full[stage]);
            tile += 1;
        }
        let (stage, phase) = q_slot(tile);
        mbarrier::wait(q_empty[stage], phase ^ 1);
        tickets[[stage]].queries.len = 0;
        mbarrier::arrive(q_full[stage]);
    };
    let load_keys_and_values = || {
        let fetch = |view, stage: Shared<T, BN, D>, at, full, empty, phase: u32| {
            mbarrier::wait(empty, phase ^ 1);
            mbarrier::arrive_and_expect_tx(full, stage.bytes());
            tma::load(view, stage, at, full);
        };
        let mut turn = 0;
        for work in own_tiles() {
            let ((last, steps), kv_head) = (keys_of(work), work.head / problem.group);
            // The keys run an iteration ahead of the values, as the consumers need them.
            for step in 0..steps + 1 {
                let key = last - step * BN as u32;
                if step < steps {
                    let ((stage, phase), at) =
                        (slot(turn + step), k_at.at(work.keys, kv_head, key));
                    fetch(k, sk[stage], at, k_full[stage], k_empty[stage], phase);
                }
                if step > 0 {
                    let (stage, phase) = slot(turn + step - 1);
                    let at = v_at.at(work.keys, kv_head, key + BN as u32);
                    fetch(v, sv[stage], at, v_full[stage], v_empty[stage], phase);
                }
            }
            turn += steps;
        }
    };
    thread_group(256..384, || {
        set_max_registers(24);
        thread_group(0..1, load_queries);
        thread_group(32..33, load_keys_and_values);
    });

    thread_group(0..256, || {
        set_max_registers(240);
        // Each warpgroup waits for its turn at the barrier of its own number.
        let own = warp_idx() / 4;
        let release = |barrier| {
            if lane_idx() == 0 {
                mbarrier::arrive(barrier);
            }
        };
        let start_products = |q_stage: usize, turn: u32| {
            let mut products = register_tensor::<f32>([BM, BN]);
            wgmma::fence();
            wgmma::mma(sq[q_stage], transpose(sk[slot(turn).0]), &mut products, accumulate = false);
            wgmma::commit_group();
            products
        };
        let start_values = |turn: u32, weights: Tile<T, BM, BN>, acc: &mut Tile<f32, BM, D>| {
            let (stage, phase) = slot(turn);
            mbarrier::wait(v_full[stage], phase);
            wgmma::fence();
            wgmma::mma(weights, sv[stage], acc);
            wgmma::commit_group();
        };
        // The rows past a sequence's end are another's, and a weight of zero would keep their NaN.
        let clear_values = |turn: u32, kept: u32| {
            let (stage, phase) = slot(turn);
            mbarrier::wait(v_full[stage], phase);
            for vector in (kept as usize * (D / 8) + thread_idx()..BN * D / 8).step_by(256) {
                #[unroll]
                for element in 0..8 {
                    sv[[stage, vector / (D / 8), vector % (D / 8) * 8 + element]] = T::ZERO;
                }
            }
            fence::proxy_async();
            sync();
        };
        let in_each_leader = |run: &impl Fn(usize)| {
            thread_group(0..1, || run(0));
            thread_group(128..129, || run(64));
        };
        // Each warpgroup stores its own rows, so neither waits for the other.
        let store_by_tma = |result: Tile<T, BM, D>, stage: usize, [head, first, _]: [usize; 3]| {
            store_shared(sq[stage], result);
            fence::proxy_async();
            barrier::sync(2 + own, 128);
            in_each_leader(&|row| {
                tma::store(out, sq[stage].slice((row..row + 64, ..)), [head, first + row, 0]);
                tma::commit_group();
            });
        };
        if own == 1 {
            barrier::arrive(0, 256);
        }
        let (mut turn, mut tile) = (0, 0);
        loop {
            let (q_stage, q_phase) = q_slot(tile);
            mbarrier::wait(q_full[q_stage], q_phase);
            if tickets[[q_stage]].queries.len == 0 {
                break;
            }
            let work = tickets[[q_stage]];
            let (last, steps) = keys_of(work);
            let await_keys = |turn: u32, step: u32| {
                if step < steps {
                    mbarrier::wait(k_full[slot(turn).0], slot(turn).1);
                }
            };
            let mut softmax = Softmax::<BM>::new();
            await_keys(turn, 0);
            let products = start_products(q_stage, turn);
            wgmma::wait_group(0);
            release(k_empty[slot(turn).0]);
            let mut weights = softmax.weigh(products, problem, work, last).0 as T;
            if last + BN as u32 > work.keys.len {
                clear_values(turn, work.keys.len - last);
            }
            if Q_STAGES == 2 && tile > 0 {
                in_each_leader(&|_| tma::wait_group(0, read = true));
                mbarrier::arrive(q_empty[1 - q_stage]);
            }
            let mut acc = register_tensor::<f32>([BM, D]);
            await_keys(turn + 1, 1);
            for step in 1..steps {
                barrier::sync(own, 256);
                let products = start_products(q_stage, turn + 1);
                start_values(turn, weights, &mut acc);
                barrier::arrive(1 - own, 256);
                wgmma::wait_group(1);
                release(k_empty[slot(turn + 1).0]);
                let (next, decay) = softmax.weigh(products, problem, work, last - step * BN as u32);
                // Without this branch between them, ptxas would move the next wait above the softmax.
                await_keys(turn + 2, step + 1);
                wgmma::wait_group(0);
                release(v_empty[slot(turn).0]);
                (weights, acc, turn) = (next as T, acc * decay, turn + 1);
            }
            // Reading it again frees registers in the loop.
            let work = tickets[[q_stage]];
            if Q_STAGES == 1 {
                mbarrier::arrive(q_empty[0]);
            }
            start_values(turn, weights, &mut acc);
            let share = softmax.finish(problem, work, lse);
            wgmma::wait_group(0);
            release(v_empty[slot(turn).0]);
            let Work { head, first, queries, .. } = work;
            let result = (acc * share) as T;
            if Q_STAGES == 2 && first + BM as u32 <= queries.len {
                store_by_tma(result, q_stage, out_at.at(queries, head, first));
            } else {
                out_at.sequence(out, queries).store(head, first, result);
            }
            (turn, tile) = (turn + 1, tile + 1);
        }
        // Takes the turn that the other warpgroup has passed on last.
        if own == 0 {
            barrier::sync(0, 256);
        }
        if Q_STAGES == 2 {
            in_each_leader(&|_| tma::wait_group(0));
        }
    });
}
