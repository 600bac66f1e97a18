//! GGUF's formats, against the values that the `gguf` package gives their blocks.

use safetensors::SafeTensors;
use tirx_kernels::quantised::{Format, Format::*, Gguf, linear};
use tirx_kernels::{Half, Tensor, TensorMut};
use tirx_runtime::{BadArgument, Error, prelude::*};

use crate::check_linear;
use crate::support::{assert_close, device, devices, rejection, unit_roundoff};

const FORMATS: [Format; 8] = [Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, Mxfp4];

/// `count` weights from random blocks of the reference: their bytes, followed by padding that would
/// be NaN as a scale, and each weight's value with the most that rounding to `T` may change it.
fn weights<T: Half>(format: Format, count: usize) -> (Vec<u8>, Vec<(f64, f64)>) {
    let reference = SafeTensors::deserialize(include_bytes!("blocks.safetensors")).unwrap();
    let tensor = |part| {
        reference
            .tensor(&format!("{}.{part}", format!("{format:?}").to_uppercase()))
            .unwrap()
            .data()
    };
    let blocks = Vec::from_iter(tensor("blocks").chunks(format.block_bytes()));
    let values = Vec::from_iter(
        tensor("weights").chunks(4).map(|it| f64::from(f32::from_le_bytes(it.try_into().unwrap()))),
    );
    let factor =
        |block: &[u8], at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f64().abs();
    let (mut bytes, mut exact, mut generator) =
        (Vec::new(), Vec::new(), fastrand::Rng::with_seed(2));
    while exact.len() < count {
        let at = generator.usize(..blocks.len());
        // A weight is a product minus this at most. The product rounds up to three times, in its
        // scale and as a whole, and the minimum twice.
        let minimum = match format {
            Q5_1 => factor(blocks[at], 2),
            Q4_K | Q5_K => 63.0 * factor(blocks[at], 2),
            _ => 0.0,
        };
        let with_slack = |&it: &f64| (it, unit_roundoff::<T>() * (3.0 * it.abs() + 4.0 * minimum));
        exact.extend(
            values[at * format.block_weights()..][..format.block_weights()].iter().map(with_slack),
        );
        bytes.extend(blocks[at]);
    }
    bytes.resize(bytes.len().next_multiple_of(16), 0xff);
    (bytes, exact)
}

fn check<T: Half>(dev: &Device, format: Format, [m, n, k]: [usize; 3]) {
    let k = k.next_multiple_of(format.block_weights());
    let (bytes, exact) = weights::<T>(format, n * k);
    let bytes = dev.upload(&bytes).unwrap();
    check_linear::<T>(
        &format!("{format:?}"),
        dev,
        &Gguf::new(format, &bytes, [n, k]).unwrap(),
        &exact,
        [m, n, k],
    );
}

#[test]
fn few_rows_of_every_format() {
    for (at, dev) in devices().iter().enumerate() {
        for format in FORMATS {
            // Rows of 39 blocks of 32, or 5 of 256, start at every shift and end within an iteration.
            match at % 2 {
                0 => check::<f16>(dev, format, [9, 19, 1248]),
                _ => check::<bf16>(dev, format, [1, 19, 1248]),
            }
        }
    }
}

#[test]
fn many_rows_of_every_format() {
    for (at, dev) in devices().iter().enumerate() {
        for format in FORMATS {
            match at % 2 {
                0 => check::<bf16>(dev, format, [33, 67, 416]),
                _ => check::<f16>(dev, format, [33, 67, 416]),
            }
        }
    }
}

#[test]
fn the_largest_tiles_and_the_dense_path() {
    for dev in devices() {
        check::<f16>(&dev, Q4_0, [65, 64 * dev.multiprocessor_count() - 3, 160]);
        check::<f16>(&dev, Q6_K, [257, 129, 256]);
        check::<bf16>(&dev, Q5_0, [385, 11, 96]);
    }
}

#[test]
fn rows_are_decoded_in_order_or_by_their_ids() {
    fn check<T: Half>(dev: &Device, format: Format) {
        let (n, k) = (11, 544usize.next_multiple_of(format.block_weights()));
        let (bytes, exact) = weights::<T>(format, n * k);
        let (bytes, mut out) = (dev.upload(&bytes).unwrap(), dev.zeros::<T>(n * k).unwrap());
        let weights = Gguf::new(format, &bytes, [n, k]).unwrap();
        weights.dequantise(dev, None, TensorMut::new(&mut out, [n, k]).unwrap()).unwrap();
        assert_close(&format!("{format:?}"), &out.to_vec().unwrap(), &exact);

        let ids = [10, 0, 3, 3, 7, 1, 9, 2, 5];
        let on_device = dev.upload(&ids).unwrap();
        let rows = TensorMut::new(&mut out, [ids.len(), k]).unwrap();
        weights.dequantise(dev, Some(Tensor::new(&on_device, [ids.len()]).unwrap()), rows).unwrap();
        let expected = ids.map(|id| &exact[id as usize * k..][..k]).concat();
        assert_close(
            &format!("{format:?} by ids"),
            &out.slice(..expected.len()).to_vec().unwrap(),
            &expected,
        );
    }
    for format in FORMATS {
        check::<f16>(&device(), format);
        check::<bf16>(&device(), format);
    }
}

#[test]
fn bad_arguments_are_rejected() {
    let dev = device();
    let bytes = dev.zeros::<u8>(64).unwrap();
    assert_eq!(rejection(Gguf::new(Q4_K, &bytes, [1, 32])).0, "shape");
    assert_eq!(rejection(Gguf::new(Q4_0, &bytes, [usize::MAX, 32])).0, "shape");
    assert_eq!(rejection(Gguf::new(Q4_0, &bytes.slice(..54), [3, 32])).0, "bytes");

    let (x, mut y) = (dev.zeros::<f16>(65).unwrap(), dev.zeros::<f16>(64).unwrap());
    let weights = Gguf::new(Q4_0, &bytes, [2, 32]).unwrap();
    let mut multiply = |x, weights: &Gguf, shape| {
        rejection(linear(&dev, x, weights, TensorMut::new(&mut y, shape).unwrap()))
    };
    let (wide, row) = (Tensor::new(&x, [1, 33]).unwrap(), Tensor::new(&x, [1, 32]).unwrap());
    assert!(matches!(multiply(wide, &weights, [1, 2]), ("x", BadArgument::Shape { .. })));
    assert!(matches!(multiply(row, &weights, [1, 3]), ("y", BadArgument::Shape { .. })));
    assert!(matches!(
        multiply(wide.narrow(1, 1..33).unwrap(), &weights, [1, 2]),
        ("x", BadArgument::Layout { .. })
    ));
    let shifted = bytes.slice(2..);
    assert_eq!(multiply(row, &Gguf::new(Q4_0, &shifted, [2, 32]).unwrap(), [1, 2]).0, "weights");

    let ids = dev.upload(&[2]).unwrap();
    let decoded = weights.dequantise(
        &dev,
        Some(Tensor::new(&ids, [1]).unwrap()),
        TensorMut::new(&mut y, [1, 32]).unwrap(),
    );
    assert!(matches!(decoded.and_then(|()| dev.synchronize()), Err(Error::CheckFailed { .. })));
}
