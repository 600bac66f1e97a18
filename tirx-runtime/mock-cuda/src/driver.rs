//! The state behind every call, and how a call fails.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::thread::ThreadId;

use tirx_abi::Target;
use tirx_sim::Gpu;

use crate::module::Module;
use crate::stream::{Position, Stream, Work};

pub const INVALID_VALUE: u32 = 1;
pub const OUT_OF_MEMORY: u32 = 2;
pub const NOT_INITIALIZED: u32 = 3;
pub const NO_DEVICE: u32 = 100;
pub const INVALID_DEVICE: u32 = 101;
pub const INVALID_CONTEXT: u32 = 201;
pub const INVALID_PTX: u32 = 218;
pub const INVALID_HANDLE: u32 = 400;
pub const NOT_FOUND: u32 = 500;
pub const LAUNCH_FAILED: u32 = 719;
pub const NOT_SUPPORTED: u32 = 801;
pub const STREAM_CAPTURE_UNSUPPORTED: u32 = 900;
pub const STREAM_CAPTURE_INVALIDATED: u32 = 901;
pub const INVALID_CLUSTER_SIZE: u32 = 912;

/// A `CUresult`, and the rule that was broken.
pub type Outcome<T = ()> = Result<T, (u32, String)>;

/// Any opaque pointer of the API.
pub type Handle = usize;

pub struct Driver {
    pub capability: u32,
    pub gpu: Gpu,
    pub initialized: bool,
    /// A kernel's fault, which every later wait reports.
    pub fault: Option<String>,
    pub streams: HashMap<Handle, Stream>,
    /// The key in `streams` of each host thread's stream, by context and thread.
    pub thread_streams: HashMap<(Handle, ThreadId), Handle>,
    /// What each event last recorded.
    pub events: HashMap<Handle, Option<Position>>,
    pub graphs: HashMap<Handle, Vec<Work>>,
    pub modules: HashMap<Handle, Module>,
    pub modules_loaded: u64,
    pub lookups: u64,
    /// The launches that may overlap the one before. Here none does.
    pub dependent_launches: u64,
    pub allocations_made: u64,
    /// The instructions that kernels have run, and their number when each event was reached.
    pub clock: u64,
    pub event_times: HashMap<Handle, u64>,
    /// The size of each allocation, by address.
    pub allocations: HashMap<u64, u64>,
    /// The device's copy of each word of mapped host memory, by the host's address.
    pub mapped: HashMap<usize, u64>,
    last_handle: Handle,
}

impl Driver {
    fn new() -> Driver {
        let capability = setting("MOCK_CUDA_CAPABILITY").unwrap_or(90);
        let target = Target::best_for(capability);
        Driver {
            capability,
            gpu: Gpu::new(target.unwrap_or(Target::Sm80)),
            initialized: false,
            fault: None,
            streams: HashMap::new(),
            thread_streams: HashMap::new(),
            events: HashMap::new(),
            graphs: HashMap::new(),
            modules: HashMap::new(),
            modules_loaded: 0,
            lookups: 0,
            dependent_launches: 0,
            allocations_made: 0,
            clock: 0,
            event_times: HashMap::new(),
            allocations: HashMap::new(),
            mapped: HashMap::new(),
            last_handle: 0x1000,
        }
    }

    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 8;
        self.last_handle
    }
}

pub fn setting(name: &str) -> Option<u32> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().expect("a setting is a number"))
}

pub fn call(name: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> u32 {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| Mutex::new(Driver::new()));
    let driver = &mut *DRIVER.lock().expect("a panic in a C function aborts");
    let ready = driver.initialized || name == "cuInit" || name.starts_with("cuGetError");
    match require(ready, NOT_INITIALIZED, "cuInit comes first").and_then(|()| body(driver)) {
        Ok(()) => 0,
        Err((code, rule)) => {
            eprintln!("mock libcuda: {name} fails with {code}: {rule}");
            code
        }
    }
}

pub fn require(holds: bool, code: u32, rule: &str) -> Outcome {
    if holds { Ok(()) } else { Err((code, rule.to_owned())) }
}

pub fn live<T>(found: Option<T>) -> Outcome<T> {
    found.ok_or((INVALID_HANDLE, "the handle must be alive".to_owned()))
}

pub fn invalid_value(error: tirx_sim::Error) -> (u32, String) {
    (INVALID_VALUE, error.to_string())
}
