//! The estimate of a step, for one layer of the 8B model.

use tirx_llama::{Config, Encoding, estimate};

#[test]
fn a_step_reads_each_weight_once() {
    let config = Config { layers: 1, ..estimate::llama_8b() };
    let step = estimate::decode_step(&config, Encoding::Bf16, 1024).unwrap();
    assert_eq!(step.weight_bytes, 2 * 4096 * (6144 + 4096 + 3 * 14336 + 128_256));
    let read: f64 = step.launches.iter().map(|launch| launch.dram_bytes).sum();
    assert!((0.98..1.05).contains(&(read / step.weight_bytes as f64)), "{read} bytes\n{step}");
}
