//! Continues several prompts together, each to its own end.

use tirx_kernels::transformer::Sampling;
use tirx_runtime::Graph;

use crate::activation::Activation;
use crate::cache::Row;
use crate::config::Config;
use crate::error::Error;
use crate::model::{Model, Workspace};

/// The most rows of a pass over the prompts, which bounds the memory of the activations.
const PREFILL_ROWS: usize = 512;

/// What a step adds to a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// The index of its prompt.
    pub sequence: usize,
    pub id: u32,
    /// Why it is the sequence's last, if it is.
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It is one of the model's end tokens.
    Token,
    /// The sequence has as many new tokens as were asked for.
    Limit,
    /// The model's context is full.
    Context,
}

pub struct Batch<'a, T: Activation> {
    config: &'a Config,
    work: Workspace<T>,
    step: Graph,
    /// What each sequence takes in next, unless it has ended.
    rows: Vec<Option<Row>>,
    steps_left: usize,
}

impl<'a, T: Activation> Batch<'a, T> {
    /// Fills the cache from `prompts`, each of which then gets up to `limit` new tokens.
    ///
    /// The last token of each prompt is left to the first step, so that all logits come from the
    /// one graph.
    pub fn new(
        model: &'a Model<T>,
        prompts: &[Vec<u32>],
        limit: usize,
        sampling: Sampling,
    ) -> Result<Self, Error> {
        let config = &model.config;
        let (mut prefill, mut rows, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for (sequence, prompt) in prompts.iter().enumerate() {
            check(config, prompt)?;
            let row = |(position, &token)| Some(Row { sequence, position, token });
            prefill.extend(prompt.iter().enumerate().map(row));
            rows.extend(prefill.pop());
            lengths.push(prompt.len().saturating_add(limit).min(config.context));
        }
        let mut work =
            model.workspace(prefill.len().min(PREFILL_ROWS).max(rows.len()), &lengths)?;

        // Capturing comes first, since it rejects bad options before anything slow has run.
        work.inputs.set(&vec![None; rows.len()])?;
        let step = model.dev.capture(|| {
            model.score(&mut work)?;
            model.choose(&mut work, sampling)
        })?;
        for chunk in prefill.chunks(PREFILL_ROWS) {
            work.inputs.set(chunk)?;
            model.forward(&mut work)?;
        }
        Ok(Batch { config, work, step, rows, steps_left: limit })
    }

    pub fn has_ended(&self) -> bool {
        self.steps_left == 0 || self.rows.iter().all(Option::is_none)
    }

    /// The next token of each sequence that has not ended.
    pub fn step(&mut self) -> Result<Vec<Token>, Error> {
        if self.has_ended() {
            return Ok(Vec::new());
        }
        self.work.inputs.set(&self.rows)?;
        self.step.launch()?;
        self.steps_left -= 1;
        let chosen = self.work.chosen.to_vec()?;
        let mut tokens = Vec::new();
        for Row { sequence, position, .. } in self.rows.clone().into_iter().flatten() {
            self.require_finite(sequence)?;
            let (id, position) = (chosen[sequence], position + 1);
            let end = self.end(id, position);
            self.rows[sequence] = end.is_none().then_some(Row { sequence, position, token: id });
            tokens.push(Token { sequence, id, end });
        }
        Ok(tokens)
    }

    /// The logits from which the last step chose this sequence's token.
    pub fn logits(&self, sequence: usize) -> Result<Vec<f32>, Error> {
        let len = self.config.vocabulary;
        let row = self.work.logits.slice(sequence * len..(sequence + 1) * len).to_vec()?;
        Ok(row.into_iter().map(|logit| logit.to_f64() as f32).collect())
    }

    fn end(&self, id: u32, position: usize) -> Option<End> {
        if self.config.end_tokens.contains(&id) {
            Some(End::Token)
        } else if self.steps_left == 0 {
            Some(End::Limit)
        } else {
            (position == self.config.context).then_some(End::Context)
        }
    }

    /// Sampling passes over NaN, so an overflow would give nonsense in silence. One logit is enough
    /// to look at, since the last norm spreads an overflow to all of them.
    fn require_finite(&self, sequence: usize) -> Result<(), Error> {
        let first = sequence * self.config.vocabulary;
        let logit = self.work.logits.slice(first..=first).to_vec()?[0];
        if logit.to_f64().is_finite() { Ok(()) } else { Err(Error::NotFinite) }
    }
}

fn check(config: &Config, prompt: &[u32]) -> Result<(), Error> {
    let Config { context, vocabulary, .. } = *config;
    match prompt.iter().max() {
        None => Err(Error::EmptyPrompt),
        Some(&id) if id as usize >= vocabulary => Err(Error::UnknownToken { id, vocabulary }),
        _ if prompt.len() > context => Err(Error::LongPrompt { tokens: prompt.len(), context }),
        _ => Ok(()),
    }
}
