//! The reference, and through it the kernels, against what gradients.py got from PyTorch.

use safetensors::SafeTensors;
use tirx_kernels::attention::Options;
use tirx_runtime::prelude::*;

use crate::layer::Layer;
use crate::reference::differentiate;
use crate::support::{assert_close, devices};

fn read<T, const BYTES: usize>(name: &str, from_bytes: fn([u8; BYTES]) -> T) -> Vec<T> {
    let fixture = SafeTensors::deserialize(include_bytes!("gradients.safetensors")).unwrap();
    fixture.tensor(name).unwrap().data().as_chunks().0.iter().copied().map(from_bytes).collect()
}

#[test]
fn outputs_and_gradients_are_those_of_autograd() {
    let plain = Options { scale: Some(1.25), ..Options::default() };
    for (case, options) in [
        ("causal", Options { causal: true, ..plain }),
        ("window", Options { window_left: Some(20), window_right: Some(3), ..plain }),
        ("capped", Options { soft_cap: Some(1.5), ..plain }),
    ] {
        let [q, k, v, dout] =
            ["q", "k", "v", "dout"].map(|name| read(&format!("{case}.{name}"), f16::from_le_bytes));
        let (q_shape, kv_shape) = ([1, q.len() / 32, 4, 8], [1, k.len() / 16, 2, 8]);
        let layer = Layer { q_shape, kv_shape, offsets: None, options, q, k, v, dout };
        let ours = differentiate(&layer);
        for (name, values) in [
            ("out", ours.out),
            ("lse", ours.lse),
            ("dq", ours.dq),
            ("dk", ours.dk),
            ("dv", ours.dv),
        ] {
            let (name, exact) = (format!("{case}.{name}"), values.iter().map(|it| (it.0, 1e-12)));
            assert_close(&name, &read(&name, f32::from_le_bytes), &Vec::from_iter(exact));
        }
        layer.check(&Vec::from_iter(devices().into_iter().take(2)));
    }
}
