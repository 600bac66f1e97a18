//! The figures of the family `gemm`.

use std::path::Path;

use tirx_benchmarks::Outcome;
use tirx_kernels::gemm::{Gemm, Multiplies, Options, grouped, scaled};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::microseconds;

/// A matrix that is stored by rows for `n`, and by columns for `t`.
fn matrix<T: Element>(
    data: &Buffer<T>,
    [rows, columns]: [usize; 2],
    layout: u8,
) -> Result<Tensor<'_, T, 2>, Error> {
    Tensor::strided(data, [rows, columns], if layout == b't' { [1, rows] } else { [columns, 1] })
}

/// The time of a dense GEMM, and its plan.
pub fn dense<T: Multiplies<C>, C: Element>(
    dev: &Device,
    [m, n, k]: [usize; 3],
    layout: [u8; 2],
    tf32: bool,
) -> Outcome<(f64, String)> {
    let (a, b, mut c) = (dev.zeros::<T>(m * k)?, dev.zeros::<T>(k * n)?, dev.zeros::<C>(m * n)?);
    let (a, b) = (matrix(&a, [m, k], layout[0])?, matrix(&b, [k, n], layout[1])?);
    let mut gemm = Gemm::new(
        dev,
        a,
        b,
        TensorMut::new(&mut c, [m, n])?,
        Options { tf32, ..Options::default() },
    )?;
    let plan = gemm.best_plan().ok_or("the product is empty")?;
    Ok((microseconds(dev, || gemm.run(plan))?, plan.to_string()))
}

/// Compares with the times in a table, whose columns are `gpu m n k a b layout microseconds`.
fn compare(dev: &Device, table: &Path) -> Outcome {
    let text = std::fs::read_to_string(table)
        .map_err(|cause| format!("cannot read {}: {cause}", table.display()))?;
    println!("| M | N | K | Layout | µs | Ratio | Plan |\n|---|---|---|---|---|---|---|");
    let mut ratios = Vec::new();
    for line in text.lines().skip(1).filter(|line| !line.trim().is_empty()) {
        let [_, m, n, k, dtype, _, layout, theirs] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return Err(format!("`{line}` does not have 8 columns").into());
        };
        let time = if dtype == "bf16" { dense::<bf16, bf16> } else { dense::<f16, f16> };
        let (ours, plan) =
            time(dev, [m.parse()?, n.parse()?, k.parse()?], layout.as_bytes().try_into()?, false)?;
        let ratio = ours / theirs.parse::<f64>()?;
        println!("| {m} | {n} | {k} | {layout} | {ours:.1} | {ratio:.2} | {plan} |");
        ratios.push(ratio);
    }
    let mean = (ratios.iter().map(|it| it.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let near = ratios.iter().filter(|&&it| it <= 1.25).count();
    println!(
        "\nThe geometric mean is {mean:.3}, and {near} of {} ratios are at most 1.25.",
        ratios.len()
    );
    Ok(())
}

fn fp8_with_block_scales(dev: &Device, side: usize) -> Outcome<f64> {
    let (operand, scales) = (dev.zeros(2 * side * side)?, dev.zeros(side * side / 128)?);
    let (a, b, mut c) = (
        operand.slice(..side * side),
        operand.slice(side * side..),
        dev.zeros::<bf16>(side * side)?,
    );
    let a = (Tensor::new(&a, [side, side])?, matrix(&scales, [side, side / 128], b't')?);
    let b = (Tensor::new(&b, [side, side])?.transpose(), matrix(&scales, [side / 128; 2], b't')?);
    microseconds(dev, || scaled(dev, a, b, TensorMut::new(&mut c, [side, side])?))
}

fn eight_groups(dev: &Device, side: usize) -> Outcome<f64> {
    let (a, b, mut c) =
        (dev.zeros::<bf16>(side * side)?, dev.zeros(8 * side * side)?, dev.zeros(side * side)?);
    let offsets = dev.upload(&[0, 3, 5, 9, 12, 14, 18, 21, 24].map(|it| it * side as u32 / 24))?;
    let (a, b) = (Tensor::new(&a, [side, side])?, Tensor::new(&b, [8, side, side])?.transpose());
    microseconds(dev, || {
        grouped(dev, a, b, Tensor::new(&offsets, [9])?, TensorMut::new(&mut c, [side, side])?)
    })
}

pub fn print(dev: &Device, against: Option<&Path>) -> Outcome {
    const SIDE: usize = 4096;
    if let Some(table) = against {
        return compare(dev, table);
    }
    let cube = [SIDE; 3];
    let rows = [
        ("`bf16`", dense::<bf16, bf16>(dev, cube, *b"nt", false)?.0),
        ("`bf16`, in 8 uneven groups", eight_groups(dev, SIDE)?),
        ("`f8e4m3`, with block scales", fp8_with_block_scales(dev, SIDE)?),
        ("`i8`", dense::<i8, i32>(dev, cube, *b"nt", false)?.0),
        ("`f32` as tf32", dense::<f32, f32>(dev, cube, *b"nt", true)?.0),
        ("`f32`", dense::<f32, f32>(dev, cube, *b"nt", false)?.0),
        ("`f64`", dense::<f64, f64>(dev, cube, *b"nt", false)?.0),
    ];
    println!("| {SIDE}³ | TFLOP/s |\n|---|---|");
    for (name, time) in rows {
        println!("| {name} | {:.0} |", 2.0 * SIDE.pow(3) as f64 / time / 1e6);
    }
    Ok(())
}
