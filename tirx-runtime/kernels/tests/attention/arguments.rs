//! Bad arguments are rejected by name, and empty ones do no harm.

use tirx_kernels::attention::{Gradients, Offsets, Options, Saved, backward, forward};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::support::{device, rejection};

const LEN: usize = 1 << 12;

/// The arguments of both passes.
#[derive(Clone, Copy)]
struct Shapes {
    q: [usize; 4],
    k: [usize; 4],
    k_strides: Option<[usize; 4]>,
    v: [usize; 4],
    out: [usize; 4],
    lse: [usize; 3],
    /// Those of `dout`, `dq`, `dk` and `dv`.
    gradients: [[usize; 4]; 4],
    offsets: Option<[usize; 2]>,
    options: Options<'static>,
}

impl Shapes {
    fn new(q: [usize; 4], k: [usize; 4]) -> Shapes {
        let (lse, gradients, options) = ([q[0], q[2], q[1]], [q, q, k, k], Options::default());
        Shapes { q, k, k_strides: None, v: k, out: q, lse, gradients, offsets: None, options }
    }

    fn call(self) -> Result<(), Error> {
        let dev = device();
        let (data, starts, mut lse) = (dev.zeros::<f16>(LEN)?, dev.zeros(4)?, dev.zeros(LEN)?);
        let [mut out, mut dq, mut dk, mut dv] = [(); 4].map(|()| dev.zeros(LEN).unwrap());
        let (q, v) = (Tensor::new(&data, self.q)?, Tensor::new(&data, self.v)?);
        let k = match self.k_strides {
            Some(strides) => Tensor::strided(&data, self.k, strides)?,
            None => Tensor::new(&data, self.k)?,
        };
        let offsets = self.offsets.map(|lens| lens.map(|len| Tensor::new(&starts, [len]).unwrap()));
        let options = Options { offsets: offsets.map(|[q, kv]| Offsets { q, kv }), ..self.options };
        let (mut out, mut lse) =
            (TensorMut::new(&mut out, self.out)?, TensorMut::new(&mut lse, self.lse)?);
        forward(&dev, q, k, v, out.reborrow(), Some(lse.reborrow()), options)?;
        let gradients = Gradients {
            dq: TensorMut::new(&mut dq, self.gradients[1])?,
            dk: TensorMut::new(&mut dk, self.gradients[2])?,
            dv: TensorMut::new(&mut dv, self.gradients[3])?,
        };
        let saved = Saved { q, k, v, out: out.as_tensor(), lse: lse.as_tensor() };
        backward(&dev, saved, Tensor::new(&data, self.gradients[0])?, gradients, options)
    }
}

#[test]
fn a_bad_argument_is_named() {
    let (q, k) = ([2, 3, 4, 8], [2, 5, 2, 8]);
    let (good, single) = (Shapes::new(q, k), Shapes::new([1, 3, 4, 8], [1, 5, 2, 8]));
    let with =
        |scale, soft_cap| Shapes { options: Options { scale, soft_cap, ..good.options }, ..good };
    for (bad, name) in [
        (Shapes::new([1, 1, 1, 0], [1, 1, 1, 0]), "q"),
        (Shapes::new([1, 1, 1, 12], [1, 1, 1, 12]), "q"),
        (Shapes::new([1, 1, 1, 264], [1, 1, 1, 264]), "q"),
        (Shapes::new([2, 3, 3, 8], k), "q"),
        (Shapes::new(q, [2, 5, 0, 8]), "q"),
        (Shapes::new([0, usize::MAX, 4, 8], [0, 5, 2, 8]), "q"),
        (Shapes::new(q, [1, 5, 2, 8]), "k"),
        (Shapes { k_strides: Some([160, 32, 16, 2]), ..good }, "k"),
        (Shapes { k_strides: Some([100, 20, 8, 1]), ..good }, "k"),
        (Shapes { k_strides: Some([80, 16, 0, 1]), ..good }, "k"),
        (Shapes { k_strides: Some([168, 32, 16, 1]), ..good }, "k"),
        (Shapes { v: q, ..good }, "v"),
        (Shapes { out: k, ..good }, "out"),
        (Shapes { lse: [2, 3, 4], ..good }, "lse"),
        (Shapes { gradients: [k, q, k, k], ..good }, "dout"),
        (Shapes { gradients: [q, k, k, k], ..good }, "dq"),
        (Shapes { gradients: [q, q, q, k], ..good }, "dk"),
        (Shapes { gradients: [q, q, k, q], ..good }, "dv"),
        (Shapes { offsets: Some([3, 3]), ..good }, "q"),
        (Shapes { offsets: Some([0, 0]), ..single }, "offsets.q"),
        (Shapes { offsets: Some([3, 2]), ..single }, "offsets.kv"),
        (with(Some(0.0), None), "options.scale"),
        (with(None, Some(f32::INFINITY)), "options.soft_cap"),
    ] {
        assert_eq!(rejection(bad.call()).0, name);
    }
}

#[test]
fn empty_shapes_do_nothing() -> Result<(), Error> {
    Shapes::new([0, 3, 4, 8], [0, 5, 2, 8]).call()?;
    Shapes::new([2, 0, 4, 8], [2, 0, 2, 8]).call()?;
    Shapes::new([2, 3, 0, 8], [2, 5, 0, 8]).call()?;
    Shapes::new([2, 3, 0, 8], [2, 5, 2, 8]).call()
}
