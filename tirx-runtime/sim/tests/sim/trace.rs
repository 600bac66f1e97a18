//! Traces. What a launch counts when it executes everything is the reference for their lengths.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tirx_sim::trace::{Event, Rows, TraceError, Tracer};
use tirx_sim::{Error, FaultKind, Gpu, Launch, Names};

use crate::{Case, OUTPUT, case};

impl Case {
    /// Calls `sample` with a tracer and the address of the input, and checks that no memory changes.
    fn trace<T>(
        &self,
        sample: impl FnOnce(&mut Tracer, u64) -> Result<T, TraceError>,
    ) -> Result<T, Error> {
        let mut gpu = Gpu::new(self.target);
        let (out, input) =
            (gpu.allocate(4 * OUTPUT as u64)?, gpu.allocate(self.input.len() as u64)?);
        gpu.write(input, &self.input)?;
        let module = gpu.load(&self.ptx())?;
        let params: [&[u8]; 3] = [&out.to_le_bytes(), &input.to_le_bytes(), &[0; 128]];
        let (grid, block) = ([self.blocks, 1, 1], [self.threads, 1, 1]);
        let launch = Launch {
            entry: "k",
            grid,
            block,
            cluster: None,
            shared_bytes: self.shared_bytes,
            params: &params,
        };
        let outcome = gpu
            .trace(&module, &launch, &self.options, &Names::default(), &[], |it| sample(it, input));
        let mut output = vec![1; 4 * OUTPUT];
        gpu.read(out, &mut output)?;
        assert!(output.iter().all(|&byte| byte == 0));
        outcome.map_err(|error| match error {
            TraceError::Failed(error) => error,
            TraceError::Stale => panic!("nothing is stale"),
        })
    }

    /// Checks the instructions of the first block's trace, and its count, against a launch.
    #[track_caller]
    fn assert_counted(&self) {
        let found = self
            .trace(|tracer, _| Ok([tracer.record(0, u64::MAX)?.instructions, tracer.count(0)?.0]));
        assert_eq!(found.unwrap(), [self.run().unwrap().stats.instructions; 2], "{}", self.body);
    }
}

/// A loop that goes round `%r4` times.
const COUNTED: &str =
    "L: add.u32 %r9, %r9, 1; sub.u32 %r4, %r4, 1; setp.gt.s32 %p0, %r4, 0; @%p0 bra L;";

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn skipping_iterations_counts_what_running_them_does(
        start in prop_oneof![-50i64..50, Just(i32::MAX as i64 - 700), Just(-2000)],
        step in prop_oneof![-9i64..0, 1i64..10],
        trips in 1i64..600,
        ty in prop::sample::select(vec!["s32", "u32"]),
        detour in prop::sample::select(vec![
            "setp.lt.TYPE %p1, %r4, MIDDLE;",
            "setp.eq.TYPE %p1, %r4, MIDDLE;",
            "and.b32 %r5, %r4, 64; setp.eq.u32 %p1, %r5, 0;",
            "mul.lo.s32 %r5, %r4, %r4; setp.gt.u32 %p1, %r5, 40000;",
            "min.TYPE %r5, %r4, MIDDLE; setp.ne.u32 %p1, %r5, %r4;",
            "mul.wide.TYPE %rd5, %r4, 3; setp.lt.s64 %p1, %rd5, 300;",
            "add.u32 %r6, %r6, %r4; setp.lt.s32 %p1, %r6, 5000;",
        ]),
    ) {
        let [start, middle, end] = [0, trips / 2, trips].map(|count| (start + count * step) as i32);
        let detour = detour.replace("TYPE", ty).replace("MIDDLE", &middle.to_string());
        case(64, format!(
            "mov.u32 %r4, {start}; mov.u32 %r6, 0;
            L: {detour} @%p1 bra M; add.u32 %r7, %r0, 1; add.u32 %r8, %r0, 2;
            M: add.u32 %r4, %r4, {step}; setp.ne.u32 %p0, %r4, {end}; @%p0 bra L;"
        )).assert_counted();
    }
}

#[test]
fn a_loop_of_billions_is_counted_in_few_steps() {
    let long = case(32, format!("mov.u32 %r4, 2000000000; mov.u32 %r9, 0; {COUNTED}"));
    let (instructions, steps) = long.trace(|tracer, _| tracer.count(0)).unwrap();
    // Thirteen instructions stand around the loop.
    assert_eq!(instructions, 4 * 2_000_000_000 + 13);
    assert!(steps < 5000, "{steps}");
}

#[test]
fn a_path_that_depends_on_memory_sees_what_a_launch_would() {
    let through = [
        "ld.global.u32 %r4, [%rd1+280];",
        "add.u32 %r5, %r0, 7; st.global.u32 [%rd2], %r5; bar.sync 0; ld.global.u32 %r4, [%rd0+200];",
        "mul.lo.u32 %r5, %r0, 3; st.shared.u32 [%r3], %r5; bar.sync 0; ld.shared.u32 %r4, [%r2+160];",
        "mad.wide.u32 %rd5, %r0, 4, %rd1; cp.async.ca.shared.global [%r3], [%rd5], 4; cp.async.wait_all;
            bar.sync 0; ld.shared.u32 %r4, [%r2+160];",
        "setp.lt.u32 %p1, %r0, 41; bar.red.popc.u32 %r4, 0, %p1;",
        "mov.b32 %r5, 0x3c003c00; mov.b32 %r6, 0;
            mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r10, %r11, %r12, %r13}, {%r5, %r5}, {%r5}, {%r6, %r6, %r6, %r6};
            cvt.rzi.u32.f32 %r4, %r10;",
    ];
    for count in through {
        case(64, format!("mov.u32 %r9, 0; {count} {COUNTED}")).assert_counted();
    }
}

#[test]
fn accesses_are_recorded_as_sectors_and_wavefronts() {
    let body = "mad.wide.u32 %rd5, %r0, 128, %rd1; ld.global.u32 %r5, [%rd5+36];
        mad.lo.u32 %r6, %r0, 16, %r2; st.shared.u32 [%r6], %r5; st.shared.v4.u32 [%r6], {%r5, %r5, %r5, %r5};
        ld.shared.u32 %r5, [%r2];";
    let (events, input) = case(32, body)
        .trace(|tracer, input| Ok((tracer.record(0, 100)?.warps.remove(0), input)))
        .unwrap();
    let effects =
        events.into_iter().filter(|it| !matches!(it, Event::Enter(_) | Event::Execute(_)));
    let rows = Rows { start: input + 32, bytes: 32, pitch: 128, count: 32 };
    let expected =
        [Event::Global(rows), Event::Wavefronts(4), Event::Wavefronts(4), Event::Wavefronts(1)];
    assert_eq!(Vec::from_iter(effects), expected);
}

#[test]
fn a_kernel_that_hangs_or_strays_faults_as_in_a_launch() {
    for body in [
        "setp.lt.u32 %p0, %r0, 32; @%p0 bar.sync 1, 64; @!%p0 bar.sync 2, 64;",
        "L: ld.volatile.global.u32 %r4, [%rd0]; setp.eq.u32 %p0, %r4, 0; @%p0 bra L;",
        "mov.u32 %r4, 0; L: add.u32 %r4, %r4, 2; setp.ne.u32 %p0, %r4, 7; @%p0 bra L;",
        "ld.global.u32 %r4, [%rd1+4096]; st.global.u32 [%rd2], %r4;",
    ] {
        let mut faulty = case(64, body);
        faulty.options.step_limit = 200_000;
        let kind =
            |error| if let Error::Fault(fault) = error { fault.kind } else { panic!("{error}") };
        let traced = faulty.trace(|tracer, _| tracer.record(0, 1000).and_then(|_| tracer.count(0)));
        let kinds: [FaultKind; 2] =
            [traced.err(), faulty.run().err()].map(|error| kind(error.unwrap()));
        assert_eq!(kinds[0], kinds[1], "{body}");
    }
}

#[test]
fn blocks_share_a_queue_of_work_evenly() {
    let body = "L: atom.global.add.u32 %r4, [%rd0], 1; setp.lt.u32 %p0, %r4, 400; @%p0 bra L;";
    let queue = Case { blocks: 20, ..case(1, body) };
    let tickets = |trace: tirx_sim::trace::Trace| {
        trace.warps[0].iter().filter(|it| matches!(it, Event::Global(_))).count()
    };
    let found =
        queue.trace(|tracer, _| Ok((tickets(tracer.record(7, u64::MAX)?), tracer.longest_chain())));
    assert_eq!(found.unwrap(), (400 / 20 + 1, 0.0));
}

#[test]
fn a_chain_of_waits_is_told_from_a_barrier() {
    let chain = |body: &str| {
        let found = Case { blocks: 50, ..case(1, body) }
            .trace(|tracer, _| Ok((tracer.record(9, 1000)?, tracer.longest_chain())));
        found.unwrap().1
    };
    let in_turn = "setp.eq.u32 %p1, %r1, 0; @%p1 bra M;
        L: ld.acquire.gpu.u32 %r4, [%rd2+-4]; setp.eq.u32 %p0, %r4, 0; @%p0 bra L;
        M: st.release.gpu.u32 [%rd2], 1;";
    let together = "red.release.gpu.add.u32 [%rd0], 1;
        L: ld.acquire.gpu.u32 %r4, [%rd0]; setp.lt.u32 %p0, %r4, 50; @%p0 bra L;";
    assert_eq!([chain(in_turn), chain(together)], [49.0, 1.0]);
}
