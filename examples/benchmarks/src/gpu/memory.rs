//! Kernels that are bound by memory, beside the driver's copy and Triton.

use serde_json::json;
use tirx_examples::reference::{Deviation, rounding};
use tirx_examples::{row_kernels, transpose};
use tirx_runtime::prelude::*;

use super::comparison::Launch;
use super::table::Work;
use super::{Baseline, Bench, Comparison, Input, Job};
use crate::Outcome;

/// About this many rows of an output are compared with the reference.
const SAMPLES: usize = 64;
const EPS: f32 = 1e-5;
/// What sums in `f32` and approximate functions may add to a row's errors, as a share of its values.
const SLACK: f64 = 1e-5;

/// A matrix of `rows` by `columns`, and the comparisons on it.
struct Matrices<'a> {
    bench: &'a mut Bench,
    rows: usize,
    columns: usize,
}

pub fn all(bench: &mut Bench) -> Outcome {
    let (dev, [rows, columns]) = (bench.dev.clone(), bench.sizes([16384, 4096], [5, 200]));
    let mut on = Matrices { bench, rows, columns };
    on.singles(&dev)?;
    on.halves(&dev)
}

fn wide<T: Float>(values: &[T]) -> Vec<f64> {
    values.iter().map(|x| x.to_f64()).collect()
}

impl Matrices<'_> {
    /// Compares some rows of `out` with the values and the bounds that `reference` gives for each,
    /// from the position of its first element.
    fn by_rows<T: Float, F: Fn(usize) -> Vec<(f64, f64)>>(
        &self,
        reference: F,
    ) -> impl Fn(&[T]) -> Deviation + use<T, F> {
        let (rows, columns) = (self.rows, self.columns);
        move |out| {
            let mut worst = Deviation::default();
            for row in (0..rows).step_by(rows / SAMPLES + 1).chain([rows - 1]) {
                for (found, (exact, bound)) in
                    out[row * columns..].iter().zip(reference(row * columns))
                {
                    worst.note(found.to_f64() - exact, bound.max(f64::MIN_POSITIVE));
                }
            }
            worst
        }
    }

    fn run_comparison<T: Float>(
        &mut self,
        name: &'static str,
        inputs: &[&[T]],
        before: Vec<T>,
        check: impl Fn(&[T]) -> Deviation,
        ours: Launch<'_, T>,
    ) -> Outcome {
        let (rows, columns) = (self.rows, self.columns);
        let bytes = inputs.iter().copied().chain([&before[..]]).map(size_of_val).sum();
        let job = Job::new(name, json!({ "rows": rows, "columns": columns, "eps": EPS }), inputs);
        self.bench.run_comparison(Comparison {
            case: format!("{name}, {} {rows}x{columns}", T::DTYPE),
            work: Work::Bytes(bytes as f64),
            before,
            check: &check,
            ours: Box::new(ours),
            baselines: vec![
                (Baseline::Copy(bytes), Some(0.95)),
                (Baseline::Script("Triton", job), Some(1.0)),
            ],
        })?;
        Ok(())
    }

    fn singles(&mut self, dev: &Device) -> Outcome {
        let (rows, columns, len) = (self.rows, self.columns, self.rows * self.columns);
        let (x, y) = (Input::<f32>::random(dev, len, 1)?, Input::<f32>::random(dev, len, 2)?);
        let unwritten = || vec![f32::NAN; len];

        let check = self.by_rows(|at| {
            (at..at + columns).map(|at| ((x.host[at] + y.host[at]).into(), 0.0)).collect()
        });
        let ours =
            Box::new(|z: &mut Buffer<f32>| Ok(row_kernels::add(dev, &x.device, &y.device, z)?));
        self.run_comparison("add", &[&x.host, &y.host], unwritten(), check, ours)?;

        // Whole numbers whose partial sums stay small add up exactly in any order.
        let whole = Input::new(dev, x.host.iter().map(|x| (8.0 * x).round()).collect())?;
        let exact: f64 = whole.host.iter().map(|&x| f64::from(x)).sum();
        let check = |total: &[f32]| {
            let mut deviation = Deviation::default();
            deviation.note(f64::from(total[0]) - exact - 0.5, 0.25);
            deviation
        };
        let ours =
            Box::new(|total: &mut Buffer<f32>| Ok(row_kernels::add_up(dev, &whole.device, total)?));
        self.run_comparison("add_up", &[&whole.host], vec![0.5], check, ours)?;

        let check = self.by_rows(|at| {
            let weights = Vec::from_iter(wide(&x.host[at..][..columns]).iter().map(|x| x.exp()));
            let total: f64 = weights.iter().sum();
            weights.iter().map(|weight| (weight / total, SLACK * weight / total)).collect()
        });
        let ours = Box::new(|y: &mut Buffer<f32>| {
            Ok(row_kernels::short_softmax(dev, rows, columns, &x.device, y)?)
        });
        self.run_comparison("softmax", &[&x.host], unwritten(), check, ours)?;

        let check = self.by_rows(|at| {
            (at..at + columns)
                .map(|at| (x.host[at % rows * columns + at / rows].into(), 0.0))
                .collect()
        });
        let ours = Box::new(|y: &mut Buffer<f32>| {
            Ok(transpose::transpose_matrix(dev, rows, columns, &x.device, y)?)
        });
        self.run_comparison("transpose", &[&x.host], unwritten(), check, ours)
    }

    fn halves(&mut self, dev: &Device) -> Outcome {
        // Twice the rows make as many bytes.
        self.rows *= 2;
        let (rows, columns, len) = (self.rows, self.columns, self.rows * self.columns);
        let x = Input::<f16>::random(dev, len, 1)?;
        let (gain, bias) =
            (Input::<f16>::random(dev, columns, 2)?, Input::<f16>::random(dev, columns, 3)?);
        let normalised = |at: usize, centres: bool| {
            let row = wide(&x.host[at..][..columns]);
            let mean = if centres { row.iter().sum::<f64>() / columns as f64 } else { 0.0 };
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / columns as f64;
            let element = |(at, x): (usize, &f64)| {
                let shift = if centres { bias.host[at].to_f64() } else { 0.0 };
                let exact = (x - mean) / (variance + f64::from(EPS)).sqrt()
                    * gain.host[at].to_f64()
                    + shift;
                (exact, rounding::<f16>().0 * exact.abs() + SLACK)
            };
            row.iter().enumerate().map(element).collect()
        };

        let check = self.by_rows(|at| normalised(at, false));
        let ours = Box::new(|y: &mut Buffer<f16>| {
            Ok(row_kernels::short_rms_norm::<_, 4096>(
                dev,
                rows,
                columns,
                EPS,
                &x.device,
                &gain.device,
                y,
            )?)
        });
        self.run_comparison("rms_norm", &[&x.host, &gain.host], vec![f16::NAN; len], check, ours)?;

        let check = self.by_rows(|at| normalised(at, true));
        let ours = Box::new(|y: &mut Buffer<f16>| {
            Ok(row_kernels::layer_norm::<4096>(
                dev,
                rows,
                columns,
                EPS,
                &x.device,
                &gain.device,
                &bias.device,
                y,
            )?)
        });
        self.run_comparison(
            "layer_norm",
            &[&x.host, &gain.host, &bias.host],
            vec![f16::NAN; len],
            check,
            ours,
        )
    }
}
