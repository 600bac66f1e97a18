//! Small kernels with known results. Expected values come from the PTX ISA manual's definitions,
//! the host's arithmetic or the `half` crate.

mod asynchronous;
mod control;
mod faults;
mod matrix;
mod mutation;
mod print;
mod races;
mod scalar;
mod sparse;
mod strict;
mod tensor_memory;
mod trace;

use tirx_abi::{DType, Target};
use tirx_sim::{Error, Fault, Gpu, Launch, Options, Stats, TensorMap};

/// Words in the output buffer.
const OUTPUT: usize = 4096;

/// A kernel around `body`, which starts with these registers set:
///
/// | `%r0` | thread | `%rd0` | output buffer |
/// | `%r1` | block | `%rd1` | input buffer |
/// | `%r2` | shared memory | `%rd2` | this thread's word of the output |
/// | `%r3` | this thread's word of shared memory | `%rd3` | tensor map of the input |
#[derive(Clone)]
struct Case {
    /// Declarations before the kernel.
    module: &'static str,
    directives: &'static str,
    target: Target,
    body: String,
    blocks: u32,
    threads: u32,
    shared_bytes: u32,
    input: Vec<u8>,
    /// Its address is replaced by the input's.
    map: Option<TensorMap>,
    options: Options,
}

/// What a kernel left in its buffers.
struct Done {
    output: Vec<u32>,
    input: Vec<u8>,
    stats: Stats,
    printed: String,
}

fn case(threads: u32, body: impl Into<String>) -> Case {
    Case {
        module: "",
        directives: "",
        target: Target::Sm90a,
        body: body.into(),
        blocks: 1,
        threads,
        shared_bytes: 16384,
        input: bytes(0..1024),
        map: None,
        options: Options::default(),
    }
}

fn bytes(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// A map of `u32`s whose rows are packed.
fn dense_map(dims: &[u64], box_dims: &[u32], swizzle_bytes: u32) -> TensorMap {
    TensorMap {
        address: 0,
        dtype: DType::U32,
        dims: dims.to_vec(),
        strides_bytes: (1..dims.len()).map(|dim| 4 * dims[..dim].iter().product::<u64>()).collect(),
        box_dims: box_dims.to_vec(),
        swizzle_bytes,
        fill_nan: false,
    }
}

impl Case {
    fn ptx(&self) -> String {
        let Case { module, directives, target, body, .. } = self;
        format!(
            ".version 9.5
            .target {target}
            .address_size 64
            .extern .shared .align 1024 .b8 smem[];
            {module}
            .visible .entry k(.param .u64 out, .param .u64 in, .param .align 64 .b8 map[128]) {directives} {{
                .reg .pred %p<8>; .reg .b8 %b<4>; .reg .b16 %h<8>; .reg .b128 %q<4>; .reg .b32 %r<64>; .reg .b64 %rd<32>;
                mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ntid.x;
                ld.param.u64 %rd0, [out]; ld.param.u64 %rd1, [in]; cvta.param.u64 %rd3, map;
                mad.lo.u32 %r2, %r1, %r2, %r0; mad.wide.u32 %rd2, %r2, 4, %rd0;
                mov.u32 %r2, smem; mad.lo.u32 %r3, %r0, 4, %r2;
                {body}
            }}"
        )
    }

    fn run(&self) -> Result<Done, Error> {
        let mut gpu = Gpu::new(self.target);
        let (out, address) =
            (gpu.allocate(4 * OUTPUT as u64)?, gpu.allocate(self.input.len() as u64)?);
        gpu.write(address, &self.input)?;
        let map =
            self.map.clone().map_or(Ok([0; 128]), |map| TensorMap { address, ..map }.encode())?;
        let module = gpu.load(&self.ptx())?;
        let launch = Launch {
            entry: "k",
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            cluster: None,
            shared_bytes: self.shared_bytes,
            params: &[&out.to_le_bytes(), &address.to_le_bytes(), &map],
        };
        let stats = gpu.launch(&module, &launch, &self.options)?;
        let (mut output, mut input) = (vec![0; 4 * OUTPUT], self.input.clone());
        gpu.read(out, &mut output)?;
        gpu.read(address, &mut input)?;
        Ok(Done { output: words(&output), input, stats, printed: gpu.printed().to_owned() })
    }

    #[track_caller]
    fn done(&self) -> Done {
        self.run().unwrap_or_else(|error| panic!("{error}\n{}", self.body))
    }

    /// Each thread's word of the output.
    #[track_caller]
    fn output(&self) -> Vec<u32> {
        self.done().output[..(self.blocks * self.threads) as usize].to_vec()
    }

    #[track_caller]
    fn expect(&self, expected: impl Fn(u32) -> u32) {
        let expected: Vec<u32> = (0..self.blocks * self.threads).map(expected).collect();
        assert_eq!(self.output(), expected, "{}", self.body);
    }

    #[track_caller]
    fn fault(&self) -> Fault {
        match self.run() {
            Err(Error::Fault(fault)) => *fault,
            other => panic!("expected a fault, not {:?}, from {}", other.err(), self.body),
        }
    }

    /// The same kernel with one piece of its text replaced.
    #[track_caller]
    fn replace(&self, from: &str, to: &str) -> Case {
        assert!(self.body.contains(from));
        Case { body: self.body.replace(from, to), ..self.clone() }
    }
}
