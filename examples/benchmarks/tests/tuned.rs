//! Holds the hand-scheduled kernels to their limits, in machine code.

use tirx_benchmarks::{Outcome, tuned::TUNED};

#[test]
#[ignore = "needs ptxas and nvdisasm in $CUDA_BIN"]
fn main_loops_are_short_and_ptxas_keeps_the_softmax_beside_a_product() -> Outcome {
    for tuned in &TUNED {
        let (name, assembly) = tuned.assemble()?;
        let opcodes = &assembly.main_loop;
        assert!((1..=tuned.limit).contains(&opcodes.len()), "{name}: {}", opcodes.len());
        if name.starts_with("attention") {
            // The loop's last two `WARPGROUP` instructions wait for the scores and for the output.
            let between = opcodes.rsplit(|opcode| opcode == "WARPGROUP").nth(1).unwrap_or_default();
            let [beside, all] = [between, opcodes]
                .map(|part| part.iter().filter(|opcode| *opcode == "MUFU").count());
            assert!(all >= 64 && beside == all, "{name}: {beside} of {all} exponentials");
        }
    }
    Ok(())
}
