//! The command line.

mod printer;

use std::hash::{BuildHasher, RandomState};
use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish};
use tirx_kernels::{quantised::Format, transformer::Sampling};
use tirx_llama::{Activation, Batch, Checkpoint, Encoding, End, Error, Model, Precision, estimate};
use tirx_runtime::prelude::*;

use crate::printer::Printer;

/// Answers prompts with a model of the Llama family.
#[derive(Parser)]
struct Args {
    /// What the user says. Several prompts run as one batch.
    #[arg(required_unless_present = "estimate")]
    prompts: Vec<String>,
    /// A folder with safetensors, a GGUF file, or OWNER/NAME or OWNER/NAME/FILE.gguf on the Hugging Face hub.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The system prompt of each conversation.
    #[arg(long, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue each prompt as it is, with no chat template.
    #[arg(long)]
    raw: bool,
    /// The most tokens to add to each prompt.
    #[arg(long, default_value = "256")]
    tokens: NonZeroUsize,
    /// The type to compute in [default: that of the weights, and f16 for quantised ones]
    #[arg(long)]
    precision: Option<Precision>,
    /// Divides the logits. 0 takes the likeliest token.
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    /// Sample from only this many of the likeliest tokens.
    #[arg(long, requires = "temperature")]
    top_k: Option<NonZeroUsize>,
    /// Sample from the fewest tokens whose probabilities add up to this.
    #[arg(long, requires = "temperature")]
    top_p: Option<f32>,
    /// Makes sampling repeatable [default: random]
    #[arg(long, requires = "temperature")]
    seed: Option<u64>,
    /// On the simulator, look for races and undefined values in the kernels, which is slower.
    #[arg(long)]
    check: bool,
    /// Instead, estimate a decode step of Llama 3 8B on an H100, with weights of this format.
    #[arg(long, conflicts_with_all = ["prompts", "model", "precision", "temperature"], value_name = "FORMAT")]
    estimate: Option<Weights>,
    /// The tokens that are in the cache before the estimated step.
    #[arg(long, default_value_t = 1024, conflicts_with = "prompts")]
    cached: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Weights {
    Bf16,
    #[value(name = "q8_0")]
    Q8,
    #[value(name = "q4_k")]
    Q4K,
}

fn main() -> ExitCode {
    let outcome = run(&Args::parse()).map_err(|error| eprintln!("error: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(args: &Args) -> Result<(), Error> {
    if let Some(weights) = args.estimate {
        return print_estimate(weights, args.cached);
    }
    if args.prompts.iter().any(String::is_empty) {
        return Err(Error::EmptyPrompt);
    }
    let checkpoint = Checkpoint::open(&args.model)?;
    let encode = |prompt: &String| match args.raw {
        true => checkpoint.vocabulary.raw(prompt),
        false => checkpoint.vocabulary.chat(args.system.as_deref(), prompt),
    };
    let prompts = args.prompts.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
    match args.precision.unwrap_or_else(|| checkpoint.precision()) {
        Precision::F32 => generate::<f32>(args, &checkpoint, &prompts),
        Precision::F16 => generate::<f16>(args, &checkpoint, &prompts),
        Precision::Bf16 => generate::<bf16>(args, &checkpoint, &prompts),
    }
}

fn generate<T: Activation>(
    args: &Args,
    checkpoint: &Checkpoint,
    prompts: &[Vec<u32>],
) -> Result<(), Error> {
    let dev = if args.check { Device::open()? } else { tirx_llama::open_unchecked()? };
    let model = Model::<T>::load(&dev, checkpoint)?;
    let sampling = Sampling {
        temperature: args.temperature,
        top_k: args.top_k.map_or(0, NonZeroUsize::get),
        top_p: args.top_p.unwrap_or(1.0),
        seed: args.seed.unwrap_or_else(|| RandomState::new().hash_one(0)),
    };
    let mut batch = with_spinner("reading the prompts", || {
        Batch::new(&model, prompts, args.tokens.get(), sampling)
    })?;

    // A raw text goes on from its prompt, and an answer stands alone.
    let starts: Vec<&str> = args.prompts.iter().map(|it| if args.raw { it } else { "" }).collect();
    let stream = |ids: &Vec<u32>| checkpoint.vocabulary.stream(if args.raw { ids } else { &[] });
    let mut streams: Vec<_> = prompts.iter().map(stream).collect();
    let mut printer = Printer::new(stdout(), &starts);
    let (mut arrivals, mut is_context_full) = (Vec::new(), false);
    while !batch.has_ended() {
        for token in batch.step()? {
            let stream = &mut streams[token.sequence];
            let mut piece = match token.end {
                Some(End::Token) => String::new(),
                _ => stream.push(token.id)?,
            };
            if token.end.is_some() {
                piece += &stream.pending()?;
            }
            printer.print(token.sequence, &piece, token.end.is_some())?;
            is_context_full |= token.end == Some(End::Context);
        }
        arrivals.push(Instant::now());
    }

    if is_context_full {
        eprintln!("a text stops at the model's context of {} tokens", checkpoint.config.context);
    }
    if let [first, .., last] = arrivals[..] {
        let each = (last - first).div_f64((arrivals.len() - 1) as f64);
        eprintln!("{each:.2?} a step after the first, in {} on {dev}", T::DTYPE);
    }
    Ok(())
}

fn print_estimate(weights: Weights, cached: usize) -> Result<(), Error> {
    let encoding = match weights {
        Weights::Bf16 => Encoding::Bf16,
        Weights::Q8 => Encoding::Blocks(Format::Q8_0),
        Weights::Q4K => Encoding::Blocks(Format::Q4_K),
    };
    let config = estimate::llama_8b();
    let estimate = with_spinner("estimating", || estimate::decode_step(&config, encoding, cached))?;
    Ok(writeln!(stdout(), "{estimate}")?)
}

fn with_spinner<R>(message: &'static str, work: impl FnOnce() -> R) -> R {
    let spinner =
        ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(200));
    work()
}
