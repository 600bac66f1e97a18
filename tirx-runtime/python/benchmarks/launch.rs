//! Prints the microseconds that Rust takes on the host to launch `saxpy`.

use std::time::Instant;

use tirx_runtime::{Error, prelude::*};

include!("kernels.rs");

const BATCH: u32 = 100;

fn main() -> Result<(), Error> {
    let dev = Device::cuda(0)?;
    let (x, mut y) = (dev.zeros::<f32>(4)?, dev.zeros::<f32>(4)?);
    let mut batch = || {
        let start = Instant::now();
        (0..BATCH).try_for_each(|_| saxpy(&dev, 2.0, &x, &mut y))?;
        let time = start.elapsed() / BATCH;
        dev.synchronize().map(|()| time)
    };
    let mut times = (0..51).map(|_| batch()).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    println!("{}", times[times.len() / 2].as_secs_f64() * 1e6);
    Ok(())
}
