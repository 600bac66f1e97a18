//! Modules, functions and launches. A function's handle is its module's plus one, so each module
//! gives out only one function.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::context;
use crate::driver::*;

const DEFAULT_SHARED_LIMIT: u32 = 48 * 1024;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: u32 = 14;

pub struct Module {
    context: Handle,
    syntax: tirx_ptx::Module,
    decoded: std::sync::Arc<tirx_sim::Module>,
    function: Option<Function>,
}

struct Function {
    name: String,
    param_bytes: Vec<usize>,
    required_block: Option<Vec<u32>>,
    shared_limit: u32,
    cluster_limit: u32,
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: *const Attribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// What the attributes of a launch say.
struct Attributes {
    cluster: Option<[u32; 3]>,
    is_dependent: bool,
}

impl Driver {
    fn function(&mut self, handle: Handle) -> Outcome<&mut Function> {
        let module = live(self.modules.get_mut(&handle.wrapping_sub(1)))?;
        require(
            module.context == context::current()?,
            INVALID_CONTEXT,
            "the module's context must be current",
        )?;
        live(module.function.as_mut())
    }

    fn load(&mut self, ptx: &str, context: Handle) -> Result<Handle, String> {
        let decoded = self.gpu.load(ptx).map_err(|error| error.to_string())?.into();
        let syntax = tirx_ptx::parse(ptx).map_err(|errors| errors[0].to_string())?;
        let handle = self.new_handle();
        self.modules.insert(handle, Module { context, syntax, decoded, function: None });
        self.modules_loaded += 1;
        Ok(handle)
    }

    /// # Safety
    /// `config` must have as many attributes as it says.
    unsafe fn attributes(&self, config: &Config) -> Outcome<Attributes> {
        const CLUSTER_DIMENSION: u32 = 4;
        const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
        let mut found = Attributes { cluster: None, is_dependent: false };
        for at in 0..config.attribute_count as usize {
            // SAFETY: there are that many attributes.
            let Attribute { id, value, .. } = unsafe { &*config.attributes.add(at) };
            match *id {
                CLUSTER_DIMENSION => found.cluster = Some([value[0], value[1], value[2]]),
                PROGRAMMATIC_STREAM_SERIALIZATION => found.is_dependent = value[0] != 0,
                _ => return Err((NOT_SUPPORTED, "the attribute is not modelled".into())),
            }
            require(
                self.capability >= 90,
                NOT_SUPPORTED,
                "the attribute needs compute capability 9.0",
            )?;
        }
        Ok(found)
    }

    /// How many blocks an SM holds: two, if its shared memory has room.
    fn blocks_per_sm(&mut self, handle: Handle, shared_bytes: usize) -> Outcome<u32> {
        let room = context::max_shared_bytes(self) as usize;
        let is_allowed = shared_bytes <= self.function(handle)?.shared_limit as usize;
        Ok(if is_allowed { (room / shared_bytes.max(1)).min(2) as u32 } else { 0 })
    }

    /// # Safety
    /// The pointers must be valid as `cuLaunchKernelEx` requires.
    unsafe fn launch(
        &mut self,
        config: &Config,
        handle: Handle,
        params: *const *const u8,
        extra: *const (),
    ) -> Outcome {
        let Config { grid, block, shared_bytes, stream, .. } = *config;
        require(
            extra.is_null(),
            INVALID_VALUE,
            "parameters come in `kernelParams` or `extra`, not both",
        )?;
        // SAFETY: the caller's promise is the same.
        let Attributes { cluster, is_dependent } = unsafe { self.attributes(config)? };
        self.dependent_launches += u64::from(is_dependent);
        let function = self.function(handle)?;
        function.check(config, cluster)?;
        // SAFETY: there is a pointer to each of the function's parameters.
        let read = |(at, &size)| unsafe { slice::from_raw_parts(*params.add(at), size) }.to_vec();
        let params: Vec<_> = function.param_bytes.iter().enumerate().map(read).collect();
        let entry = function.name.clone();
        let module = self.modules[&(handle - 1)].decoded.clone();
        self.enqueue(stream, move |driver| {
            let params = &params.iter().map(Vec::as_slice).collect::<Vec<_>>();
            let launch =
                tirx_sim::Launch { entry: &entry, grid, block, cluster, shared_bytes, params };
            let ran = driver.with_mapped_memory(|it| {
                it.gpu.launch(&module, &launch, &tirx_sim::Options::default())
            });
            ran.map(|stats| driver.clock += stats.instructions).map_err(|error| error.to_string())
        })
    }
}

impl Function {
    fn check(&self, config: &Config, cluster: Option<[u32; 3]>) -> Outcome {
        let Config { grid, block, shared_bytes, .. } = *config;
        let within = |extents: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&extents[axis]))
        };
        require(
            within(grid, [i32::MAX as u32, 65535, 65535]),
            INVALID_VALUE,
            "the grid must be within its limits",
        )?;
        let block_fits = within(block, [1024, 1024, 64]) && block.iter().product::<u32>() <= 1024;
        require(block_fits, INVALID_VALUE, "the block must be within its limits")?;
        if let Some(required) = &self.required_block {
            let agrees = (0..3).all(|axis| block[axis] == *required.get(axis).unwrap_or(&1));
            require(agrees, INVALID_VALUE, "the block must be that of .reqntid")?;
        }
        require(
            shared_bytes <= self.shared_limit,
            INVALID_VALUE,
            "shared memory above 48 KiB needs cuFuncSetAttribute",
        )?;
        let cluster = cluster.unwrap_or([1; 3]);
        let divides = (0..3).all(|axis| grid[axis].is_multiple_of(cluster[axis]));
        require(divides, INVALID_CLUSTER_SIZE, "the cluster must divide the grid")?;
        let fits = cluster.iter().product::<u32>() <= self.cluster_limit;
        require(
            fits,
            INVALID_CLUSTER_SIZE,
            "a cluster above 8 blocks needs cuFuncSetAttribute, and 16 is the most",
        )
    }
}

exports! {
    fn cuModuleLoadDataEx(driver, out: *mut Handle, image: *const c_char, count: u32, options: *const u32, values: *const *mut u8) {
        const ERROR_LOG_BUFFER: u32 = 5;
        const ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
        let option = |wanted| (0..count as usize).find(|&at| *options.add(at) == wanted).map(|at| *values.add(at));
        match driver.load(&CStr::from_ptr(image).to_string_lossy(), context::current()?) {
            Ok(module) => *out = module,
            Err(log) => {
                if let Some((buffer, size)) = option(ERROR_LOG_BUFFER).zip(option(ERROR_LOG_BUFFER_SIZE_BYTES)) {
                    context::write_text(&log, buffer, size.addr());
                }
                return Err((INVALID_PTX, log));
            }
        }
    }

    fn cuModuleLoadData(driver, out: *mut Handle, image: *const c_char) {
        let loaded = driver.load(&CStr::from_ptr(image).to_string_lossy(), context::current()?);
        *out = loaded.map_err(|log| (INVALID_PTX, log))?;
    }

    fn cuModuleUnload(driver, module: Handle) {
        let module = live(driver.modules.remove(&module))?;
        let idle = std::sync::Arc::strong_count(&module.decoded) == 1;
        require(idle, INVALID_VALUE, "no launch of the module may still be queued")?;
    }

    fn cuModuleGetFunction(driver, out: *mut Handle, handle: Handle, name: *const c_char) {
        let module = live(driver.modules.get_mut(&handle))?;
        let name = CStr::from_ptr(name).to_string_lossy().into_owned();
        let entry = module.syntax.entry(&name).ok_or((NOT_FOUND, format!("there is no entry {name}")))?;
        module.function = Some(Function {
            param_bytes: entry.params.iter().map(|param| param.bytes().unwrap_or(0) as usize).collect(),
            required_block: entry.directive("reqntid").map(<[u32]>::to_vec),
            shared_limit: DEFAULT_SHARED_LIMIT,
            cluster_limit: 8,
            name,
        });
        *out = handle + 1;
        driver.lookups += 1;
    }

    fn cuFuncGetAttribute(driver, out: *mut u32, attribute: u32, function: Handle) {
        require(attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES, NOT_SUPPORTED, "the attribute is not modelled")?;
        *out = driver.function(function)?.shared_limit;
    }

    fn cuFuncSetAttribute(driver, function: Handle, attribute: u32, value: u32) {
        let (max_shared_bytes, capability) = (context::max_shared_bytes(driver), driver.capability);
        let function = driver.function(function)?;
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES if value <= max_shared_bytes => function.shared_limit = value,
            NON_PORTABLE_CLUSTER_SIZE_ALLOWED if value == 1 && capability >= 90 => function.cluster_limit = 16,
            _ => return Err((INVALID_VALUE, format!("attribute {attribute} cannot be {value}"))),
        }
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(driver, out: *mut u32, function: Handle, threads: u32, shared_bytes: usize) {
        require((1..=1024).contains(&threads), INVALID_VALUE, "the block must be within its limits")?;
        *out = driver.blocks_per_sm(function, shared_bytes)?;
    }

    fn cuOccupancyMaxActiveClusters(driver, out: *mut u32, function: Handle, config: *const Config) {
        let cluster = driver.attributes(&*config)?.cluster;
        driver.function(function)?.check(&*config, cluster)?;
        let blocks = cluster.ok_or((INVALID_CLUSTER_SIZE, "the launch must have a cluster".to_owned()))?;
        let per_sm = driver.blocks_per_sm(function, (*config).shared_bytes as usize)?;
        *out = context::SMS / blocks.iter().product::<u32>() * per_sm;
    }

    fn mockDependentLaunches(driver, out: *mut u64) {
        *out = driver.dependent_launches;
    }

    fn cuLaunchKernelEx(driver, config: *const Config, handle: Handle, params: *const *const u8, extra: *const ()) {
        driver.launch(&*config, handle, params, extra)?;
    }

    fn cuLaunchKernel(
        driver,
        handle: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        params: *const *const u8,
        extra: *const (),
    ) {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let config = Config { grid, block, shared_bytes, stream, attributes: std::ptr::null(), attribute_count: 0 };
        driver.launch(&config, handle, params, extra)?;
    }
}
