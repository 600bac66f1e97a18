//! The timing model's estimate of a decode step on an H100, which needs no weights.

use std::collections::BTreeMap;
use std::fmt;

use tirx_kernels::transformer::{Pairing, Sampling};
use tirx_runtime::{Timing, prelude::*};

use crate::cache::Row;
use crate::config::{Config, Rope, Scaling};
use crate::error::Error;
use crate::model::Model;
use crate::tensors::{Encoding, Role, Stored, Tensors, shapes};

/// The bytes a second that an H100 SXM's memory gives in the timing model, and by its data sheet.
const SUSTAINED_BANDWIDTH: f64 = 3.1e12;
const PEAK_BANDWIDTH: f64 = 3.35e12;

/// The tokens in the cache, with the one that the step takes in.
const LENGTH: usize = 1024;

/// The sizes of Llama 3 8B.
pub fn llama_8b() -> Config {
    Config {
        layers: 32,
        width: 4096,
        hidden: 14336,
        heads: 32,
        kv_heads: 8,
        head_size: 128,
        vocabulary: 128_256,
        context: 8192,
        window: None,
        epsilon: 1e-5,
        rope: Rope { base: 500_000.0, scaling: Scaling::Linear(1.0), pairing: Pairing::HalfSplit },
        end_tokens: Vec::new(),
    }
}

pub struct Estimate {
    pub timing: Timing,
    /// Those of every matrix but the embedding, of which a step reads one row.
    pub weight_bytes: usize,
}

/// Times the graph of one greedy step of one sequence in `bf16`, with all matrices in `encoding`.
pub fn decode_step(config: &Config, encoding: Encoding) -> Result<Estimate, Error> {
    let dev = Device::sim_of("h100".parse().expect("the model knows it"), Default::default());
    let zeros = |(role, shape): (Role, Vec<usize>)| {
        let encoding = if shape.len() == 2 { encoding } else { Encoding::Bf16 };
        (role, Stored { encoding, shape, place: None })
    };
    let tensors: Tensors = shapes(config).map(zeros).collect();
    let read = tensors.iter().filter(|(role, it)| **role != Role::Embedding && it.shape.len() == 2);
    let weight_bytes = read.map(|(_, it)| encoding.bytes(it.elements())).sum();

    let model = Model::<bf16>::upload(&dev, config, &tensors)?;
    let mut work = model.workspace(1, &[LENGTH])?;
    work.inputs.set(&[Some(Row { sequence: 0, position: LENGTH - 1, token: 0 })])?;
    let greedy = Sampling { temperature: 0.0, ..Default::default() };
    let step = dev.capture(|| model.step(&mut work, greedy))?;
    Ok(Estimate { timing: dev.time(|| step.launch())?, weight_bytes })
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kernels = BTreeMap::<&str, (usize, f64)>::new();
        for launch in self.timing.launches() {
            let (count, seconds) = kernels.entry(&launch.kernel).or_default();
            *count += 1;
            *seconds += launch.seconds;
        }
        writeln!(f, "| Kernel | Launches | ms |\n|---|---|---|")?;
        for (kernel, (count, seconds)) in kernels {
            writeln!(f, "| `{kernel}` | {count} | {:.3} |", seconds * 1e3)?;
        }

        let seconds = self.timing.duration().as_secs_f64();
        let gaps: f64 = self.timing.launches().map(|launch| launch.overhead).sum();
        let rate = self.weight_bytes as f64 / seconds;
        writeln!(
            f,
            "\nAn estimated {:.2} ms a token, or {:.0} tokens a second, with {LENGTH} tokens in the cache.",
            seconds * 1e3,
            seconds.recip(),
        )?;
        writeln!(
            f,
            "That reads {:.2} GB of weights at {:.2} TB/s: {:.1}% of the model's {} TB/s, and {:.1}% of the data sheet's {}.",
            self.weight_bytes as f64 / 1e9,
            rate / 1e12,
            100.0 * rate / SUSTAINED_BANDWIDTH,
            SUSTAINED_BANDWIDTH / 1e12,
            100.0 * rate / PEAK_BANDWIDTH,
            PEAK_BANDWIDTH / 1e12,
        )?;
        write!(
            f,
            "The model does not overlap dependent launches, so {:.2} ms of it are gaps between kernels.",
            gaps * 1e3,
        )
    }
}
