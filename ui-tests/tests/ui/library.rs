// In a macro, the standard library's tokens have the place of the attribute. No error may stay there.

use tirx_runtime::prelude::*;

#[kernel(grid = [1])]
fn adaptors(x: &[f32], y: &mut [f32]) {
    y[0] = x.iter()
        .filter(|it| **it)
        .sum();
    y[1] = x.iter()
        .map(|_: u32| 1.0)
        .sum();
}

#[kernel(grid = [1])]
fn results(x: &[f32]) {
    let _first: Option<u32> = x.iter().position(|it| *it > 0.0);
    let _ = x.first()?;
}

#[kernel(grid = [1])]
fn callers(x: &[f32], y: &mut [f32]) {
    fn total(value: f32) -> f32 {
        warp::sum(value)
    }
    if thread_idx() < x.len() {
        y[0] = total(x[thread_idx()]);
    }
}

fn main() {}
