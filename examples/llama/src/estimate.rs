//! The timing model's estimate of a decode step on an H100, which needs no weights.

use std::collections::BTreeMap;
use std::fmt;

use tirx_kernels::transformer::{Pairing, Sampling};
use tirx_runtime::{prelude::*, timing};

use crate::cache::Row;
use crate::config::{Config, Rope, Scaling};
use crate::error::Error;
use crate::model::Model;
use crate::tensors::{Encoding, Role, Stored, Tensors, shapes};

/// The bytes a second that an H100 SXM's memory gives in the timing model, and by its data sheet.
const SUSTAINED_BANDWIDTH: f64 = 3.1e12;
const PEAK_BANDWIDTH: f64 = 3.35e12;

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
    pub launches: Vec<timing::Estimate>,
    /// Those of every matrix but the embedding, of which a step reads one row.
    pub weight_bytes: usize,
}

/// Times the launches of one greedy step of one sequence in `bf16`, with all matrices in `encoding`.
/// The step takes in the token at `position`.
pub fn decode_step(
    config: &Config,
    encoding: Encoding,
    position: usize,
) -> Result<Estimate, Error> {
    let length = position.saturating_add(1);
    if length > config.context {
        return Err(Error::LongPrompt { tokens: length, context: config.context });
    }
    let dev = Device::sim_of("h100".parse().expect("the model knows it"), Default::default());
    let zeros = |(role, shape): (Role, Vec<usize>)| {
        let encoding = if shape.len() == 2 { encoding } else { Encoding::Bf16 };
        (role, Stored { encoding, shape, place: None })
    };
    let tensors: Tensors = shapes(config).map(zeros).collect();
    let read = tensors.iter().filter(|(role, it)| **role != Role::Embedding && it.shape.len() == 2);
    let weight_bytes = read.map(|(_, it)| encoding.bytes(it.elements())).sum();

    let model = Model::<bf16>::upload(&dev, config, &tensors)?;
    let mut work = model.workspace(1, &[length])?;
    work.inputs.set(&[Some(Row { sequence: 0, position, token: 0 })])?;
    let greedy = Sampling { temperature: 0.0, ..Default::default() };
    // Sampling has addresses that depend on the logits. Timed in one with the rest, it would make
    // the simulator run the whole model.
    let timings =
        [dev.time(|| model.score(&mut work))?, dev.time(|| model.choose(&mut work, greedy))?];
    let launches = timings.iter().flat_map(|timing| timing.launches().cloned()).collect();
    Ok(Estimate { launches, weight_bytes })
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kernels = BTreeMap::<&str, (usize, f64)>::new();
        for launch in &self.launches {
            let (count, seconds) = kernels.entry(&launch.kernel).or_default();
            *count += 1;
            *seconds += launch.seconds;
        }
        writeln!(f, "| Kernel | Launches | ms |\n|---|---|---|")?;
        for (kernel, (count, seconds)) in kernels {
            writeln!(f, "| `{kernel}` | {count} | {:.3} |", seconds * 1e3)?;
        }

        let seconds: f64 = self.launches.iter().map(|launch| launch.seconds).sum();
        let gaps: f64 = self.launches.iter().map(|launch| launch.overhead).sum();
        let rate = self.weight_bytes as f64 / seconds;
        writeln!(
            f,
            "\nAn estimated {:.2} ms a token, or {:.0} tokens a second.",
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
