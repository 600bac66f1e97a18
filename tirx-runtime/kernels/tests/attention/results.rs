//! Both passes against attention in `f64`.

use tirx_kernels::attention::Options;
use tirx_runtime::{Error, prelude::*};

use crate::layer::Layer;
use crate::support::{device, devices};

fn causal() -> Options<'static> {
    Options { causal: true, ..Options::default() }
}

fn window(window_left: Option<usize>, window_right: Option<usize>) -> Options<'static> {
    Options { window_left, window_right, ..Options::default() }
}

/// One device for each set of kernels.
fn kinds() -> Vec<Device> {
    devices().into_iter().take(2).collect()
}

#[test]
fn every_compiled_head_size_matches_on_every_device() {
    Layer::<f16>::new([1, 130, 70], [1, 1, 64], Options::default()).check(&devices());
    Layer::<bf16>::new([1, 20, 140], [1, 1, 128], causal()).check(&devices());
    Layer::<f16>::new([1, 9, 70], [1, 1, 256], causal()).check(&devices());
}

#[test]
fn padded_head_sizes_match() {
    for size in [72, 136, 200] {
        Layer::<bf16>::new([1, 5, 90], [1, 1, size], Options::default()).check(&kinds());
    }
}

#[test]
fn grouped_heads_and_more_tiles_than_blocks_match() {
    Layer::<f16>::new([2, 140, 140], [6, 2, 8], causal()).check(&kinds());
}

#[test]
fn queries_that_see_no_key_give_zeros() {
    Layer::<f16>::new([1, 270, 20], [1, 1, 16], causal()).check(&kinds());
    Layer::<f16>::new([2, 3, 0], [2, 1, 16], Options::default()).check(&kinds());
    Layer::<f16>::new([2, 0, 3], [2, 1, 16], Options::default()).check(&kinds());
}

#[test]
fn windows_match() {
    for (lengths, options) in [
        ([1, 260, 400], Options { window_left: Some(130), ..causal() }),
        ([1, 200, 150], window(Some(5), Some(20))),
        ([1, 10, 300], window(Some(0), Some(0))),
        ([1, 140, 140], window(Some(usize::MAX), Some(1))),
        ([1, 140, 140], window(Some(3), None)),
    ] {
        Layer::<f16>::new(lengths, [1, 1, 8], options).check(&kinds());
    }
}

#[test]
fn soft_caps_and_the_default_scale_match() {
    let capped = Options { soft_cap: Some(1.5), ..causal() };
    Layer::<f16>::new([1, 140, 270], [1, 1, 16], capped).check(&kinds());
    let layer = Layer::<bf16>::new([1, 4, 30], [1, 1, 24], causal());
    Layer { options: Options::default(), ..layer }.check(&[device()]);
}

#[test]
fn packed_sequences_match_and_ignore_the_tokens_around_them() {
    let lengths = [[1, 1], [0, 4], [135, 260], [6, 0], [0, 0], [30, 9]];
    Layer::<f16>::packed(&lengths, [2, 1, 8], causal()).check(&devices());
    Layer::<bf16>::packed(&[[125, 7], [3, 130]], [1, 1, 8], Options::default()).check(&kinds());
    Layer::<bf16>::packed(&[], [1, 1, 8], Options::default()).check(&kinds());
}

#[test]
fn nan_stays_in_its_entry_of_the_batch() -> Result<(), Error> {
    let layer = Layer::<f16>::new([2, 5, 5], [1, 1, 8], Options::default());
    let mut poisoned = layer.clone();
    for values in [&mut poisoned.q, &mut poisoned.k, &mut poisoned.v, &mut poisoned.dout] {
        values[40..].fill(f16::NAN);
    }
    for dev in kinds() {
        let [clean, found] = [layer.run(&dev)?, poisoned.run(&dev)?]
            .map(|it| [it.out, it.dq, it.dk, it.dv].map(|values| values[..40].to_vec()));
        assert_eq!(found, clean);
    }
    Ok(())
}

#[test]
fn results_do_not_depend_on_which_block_takes_a_tile() -> Result<(), Error> {
    let (dev, layer) = (device(), Layer::<bf16>::new([1, 130, 130], [6, 1, 8], causal()));
    let other = match dev.is_simulator() && dev.runs(Target::Sm90a) {
        true => Device::sim_of("h100".parse().unwrap(), Default::default()),
        false => dev.clone(),
    };
    assert!(layer.run(&dev)? == layer.run(&other)?);
    Ok(())
}

#[test]
fn offsets_that_fall_or_pass_the_end_stay_within_the_tensors() -> Result<(), Error> {
    let layer = Layer::<f16>::new([1, 20, 20], [1, 1, 8], causal());
    let offsets = Some([vec![9, 2, u32::MAX], vec![0, 500, 4]]);
    kinds()
        .iter()
        .try_for_each(|dev| Layer { offsets: offsets.clone(), ..layer.clone() }.run(dev).map(drop))
}
