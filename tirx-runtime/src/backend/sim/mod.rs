//! The simulator as a backend. Each call has finished when it returns.

mod estimator;
mod work;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;

use tirx_abi::{Param, ParamKind, Schedule, Target, trainium::Program};
use tirx_sim::{CoreArg, Gpu, Module, Names, Options, Profile, Stats};

use self::estimator::Estimator;
use self::work::{KernelLaunch, Work};
use super::{Backend, Entry, Properties, Replay};
use crate::device::lock;
use crate::raw::{Shape, TensorMap};
use crate::{Error, Timing, output};

/// Few, so that a persistent kernel goes around its loop even in a small test.
const SM_COUNT: u32 = 8;

#[derive(Clone)]
pub(crate) struct Sim(Arc<Mutex<State>>);

struct State {
    gpu: Gpu,
    options: Options,
    last_stats: Option<Stats>,
    /// The profiles that are being taken, each under a number of its own.
    profiles: BTreeMap<u64, Profile>,
    /// The GPU that times are estimated for.
    model: Option<&'static tirx_timing::Gpu>,
    /// One for each thread that is timing, and the allocations that were freed meanwhile.
    estimators: Vec<Estimator>,
    freed: Vec<u64>,
    /// While a capture is under way, what it has recorded.
    recorded: Option<Vec<Arc<Work>>>,
}

/// The name of the simulator of a target, or of another GPU than the one that represents its target.
pub(crate) fn name(target: Target, model: Option<&tirx_timing::Gpu>) -> String {
    let other = model.filter(|_| model != tirx_timing::Gpu::for_target(target));
    format!("simulator ({})", other.map_or(target.name(), |model| model.name))
}

/// Ends an estimate, even if its closure fails or panics.
struct Abandon<'a>(&'a Sim);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).end_estimate();
    }
}

impl Sim {
    pub fn new(
        target: Target,
        options: Options,
        model: Option<&'static tirx_timing::Gpu>,
    ) -> (Sim, Properties) {
        let state = State {
            gpu: Gpu::new(target),
            options,
            last_stats: None,
            profiles: BTreeMap::new(),
            model,
            estimators: Vec::new(),
            freed: Vec::new(),
            recorded: None,
        };
        let properties = Properties {
            name: name(target, model),
            target,
            sm_count: SM_COUNT,
            max_shared_bytes: target.max_shared_bytes(),
            l2_bytes: 0,
            model,
        };
        (Sim(Arc::new(Mutex::new(state))), properties)
    }

    pub fn profile(&self, launches: impl FnOnce() -> Result<(), Error>) -> Result<Profile, Error> {
        let mut state = lock(&self.0);
        let number = state.profiles.last_key_value().map_or(0, |last| last.0 + 1);
        let empty = Profile::new(state.gpu.target());
        state.profiles.insert(number, empty.clone());
        drop(state);
        let outcome = launches();
        let profile = lock(&self.0).profiles.remove(&number);
        outcome.map(|()| profile.unwrap_or(empty))
    }

    /// The timing model's estimate for what `launches` queues. It has no effect on older buffers.
    pub fn estimate(
        &self,
        launches: &mut dyn FnMut() -> Result<(), Error>,
    ) -> Result<Timing, Error> {
        let mut state = lock(&self.0);
        let estimator = Estimator::new(state.model, state.options);
        state.estimators.push(estimator);
        drop(state);
        let _abandon = Abandon(self);
        launches()?;
        Ok(lock(&self.0).end_estimate().expect("this thread has an estimator")?)
    }

    /// Whether this thread is in [`estimate`](Self::estimate).
    pub fn is_estimating(&self) -> bool {
        lock(&self.0).own_estimator().is_some()
    }

    /// Like [`Backend::allocate`], but with every bit set. An estimate is spared that cost.
    pub fn allocate_poisoned(&self, bytes: usize) -> Result<Option<u64>, Error> {
        let address = self.allocate(bytes)?;
        if let Some(address) = address.filter(|_| !self.is_estimating()) {
            let (mut state, ones) = (lock(&self.0), [u8::MAX; 4096]);
            for start in (0..bytes).step_by(ones.len()) {
                state.gpu.write(address + start as u64, &ones[..ones.len().min(bytes - start)])?;
            }
        }
        Ok(address)
    }

    /// Does `work` now, or records it for a graph.
    fn queue(&self, work: Work) -> Result<(), Error> {
        let state = &mut *lock(&self.0);
        let Some(recorded) = &mut state.recorded else { return state.submit(Arc::new(work)) };
        recorded.push(Arc::new(work));
        Ok(())
    }

    pub fn last_output(&self) -> String {
        lock(&self.0).gpu.printed().to_owned()
    }

    pub fn last_stats(&self) -> Option<Stats> {
        lock(&self.0).last_stats.clone()
    }
}

/// Encodes a map for the simulator, whose errors say which of the driver's rules it breaks.
pub(super) fn encode(map: &TensorMap) -> Result<[u8; 128], Error> {
    let map = tirx_sim::TensorMap {
        address: map.address,
        dtype: map.dtype,
        dims: map.dims.to_vec(),
        strides_bytes: map.strides_bytes.to_vec(),
        box_dims: map.box_dims.to_vec(),
        swizzle_bytes: map.swizzle_bytes,
        fill_nan: map.fill_nan,
    };
    Ok(map.encode()?)
}

impl Backend for Sim {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>, Error> {
        let mut state = lock(&self.0);
        let address = match state.gpu.allocate(bytes as u64) {
            Err(tirx_sim::Error::OutOfMemory { .. }) => return Ok(None),
            result => result?,
        };
        state.estimators.iter_mut().for_each(|it| it.made.push(address..address + bytes as u64));
        Ok(Some(address))
    }

    fn make_scratch(&self, address: u64) -> Result<(), Error> {
        Ok(lock(&self.0).gpu.make_scratch(address)?)
    }

    fn free(&self, address: u64) {
        let mut state = lock(&self.0);
        state.freed.push(address);
        state.estimators.iter_mut().for_each(|it| it.made.retain(|made| made.start != address));
        state.free_unless_estimating();
    }

    fn read(&self, address: u64, out: &mut [u8]) -> Result<(), Error> {
        let state = &mut *lock(&self.0);
        if let Some((estimator, gpu)) = state.estimator_for(Some(address)) {
            estimator.catch_up(gpu)?;
        }
        Ok(state.gpu.read(address, out)?)
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), Error> {
        let state = &mut *lock(&self.0);
        Ok(match state.estimator_for(Some(address)) {
            Some((estimator, gpu)) => {
                estimator.add(gpu, Arc::new(Work::Write { to: address, data: data.to_vec() }))
            }
            None => state.gpu.write(address, data),
        }?)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), Error> {
        self.queue(Work::Copy { to, from, bytes })
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<(), Error> {
        self.queue(Work::Zero { to: address, bytes })
    }

    fn synchronize(&self) -> Result<(), Error> {
        Ok(())
    }

    fn encode(&self, map: &TensorMap) -> Result<[u8; 128], Error> {
        encode(map)
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Entry>, Error> {
        let module = Arc::new(lock(&self.0).gpu.load(ptx)?);
        Ok(Box::new(SimEntry {
            sim: self.clone(),
            module,
            name: entry.to_owned(),
            names: Names::default(),
            outputs: None,
            is_persistent: false,
        }))
    }

    fn load_trainium(&self, program: &Program, params: &[Param]) -> Option<Box<dyn Entry>> {
        Some(Box::new(CoreEntry {
            sim: self.clone(),
            program: Arc::new(program.clone()),
            params: params.to_vec(),
        }))
    }

    fn begin_capture(&self) -> Result<(), Error> {
        lock(&self.0).recorded = Some(Vec::new());
        Ok(())
    }

    fn end_capture(&self) -> Result<Box<dyn Replay>, Error> {
        let work = lock(&self.0).recorded.take().unwrap_or_default();
        Ok(Box::new(SimGraph { sim: self.clone(), work }))
    }

    fn is_capturing(&self) -> Result<bool, Error> {
        Ok(lock(&self.0).recorded.is_some())
    }
}

struct SimGraph {
    sim: Sim,
    work: Vec<Arc<Work>>,
}

impl Replay for SimGraph {
    fn launch(&self) -> Result<(), Error> {
        let state = &mut *lock(&self.sim.0);
        self.work.iter().try_for_each(|work| state.submit(work.clone()))
    }
}

struct SimEntry {
    sim: Sim,
    module: Arc<Module>,
    name: String,
    names: Names,
    outputs: Option<Vec<Range<u64>>>,
    is_persistent: bool,
}

impl Entry for SimEntry {
    /// Launches run one after another, which a dependent launch allows.
    fn set_schedule(&mut self, schedule: Schedule) {
        self.is_persistent = schedule.persistent;
    }

    fn name_memory(&mut self, names: &dyn Fn() -> Names) {
        self.names = names();
    }

    fn set_outputs(&mut self, outputs: &mut dyn Iterator<Item = Range<u64>>) {
        self.outputs = Some(outputs.collect());
    }

    unsafe fn launch(
        &mut self,
        shape: &Shape,
        params: &mut dyn Iterator<Item = &[u8]>,
    ) -> Result<(), Error> {
        self.sim.queue(Work::Kernel(KernelLaunch {
            module: self.module.clone(),
            entry: self.name.clone(),
            shape: *shape,
            is_persistent: self.is_persistent,
            params: params.map(<[u8]>::to_vec).collect(),
            names: self.names.clone(),
            outputs: self.outputs.clone(),
        }))
    }
}

/// A Trainium kernel.
struct CoreEntry {
    sim: Sim,
    program: Arc<Program>,
    params: Vec<Param>,
}

impl Entry for CoreEntry {
    unsafe fn launch(
        &mut self,
        _: &Shape,
        values: &mut dyn Iterator<Item = &[u8]>,
    ) -> Result<(), Error> {
        let arg = |(param, bytes): (&Param, &[u8])| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            if param.kind == ParamKind::Scalar {
                CoreArg::Scalar(param.dtype, bits)
            } else {
                CoreArg::Slice(bits)
            }
        };
        let args = self.params.iter().zip(values).map(arg).collect();
        self.sim.queue(Work::Trainium { program: self.program.clone(), args })
    }
}

impl State {
    fn submit(&mut self, work: Arc<Work>) -> Result<(), Error> {
        let target = if let Work::Zero { to, .. } = *work { Some(to) } else { None };
        if let Some((estimator, gpu)) = self.estimator_for(target) {
            return Ok(estimator.add(gpu, work)?);
        }
        let mut options = self.options;
        options.profile |= !self.profiles.is_empty();
        let outcome = work.run(&mut self.gpu, &options);
        if !matches!(*work, Work::Kernel(_)) {
            return Ok(outcome.map(drop)?);
        }
        let printed = output::print(self.gpu.printed());
        self.last_stats = None;
        self.last_stats = outcome?;
        if let Some(stats) = &self.last_stats {
            self.profiles.values_mut().for_each(|profile| profile.add(stats));
        }
        printed
    }

    fn own_estimator(&self) -> Option<usize> {
        self.estimators.iter().position(|it| it.thread == thread::current().id())
    }

    /// The estimator that takes this thread's access to `address`, once memory holds nothing that
    /// another thread's has written. Scratch memory is none's business.
    fn estimator_for(&mut self, address: Option<u64>) -> Option<(&mut Estimator, &mut Gpu)> {
        if self.estimators.is_empty() || address.is_some_and(|it| self.gpu.is_scratch(it)) {
            return None;
        }
        let own = self.own_estimator();
        let others = self.estimators.iter_mut().enumerate().filter(|it| Some(it.0) != own);
        others.for_each(|(_, other)| other.roll_back(&mut self.gpu));
        Some((&mut self.estimators[own?], &mut self.gpu))
    }

    fn end_estimate(&mut self) -> Option<Result<Timing, tirx_sim::Error>> {
        self.estimator_for(None)?;
        let timing = self.estimators.swap_remove(self.own_estimator()?).finish(&mut self.gpu);
        self.free_unless_estimating();
        Some(timing)
    }

    /// Work that an estimator has put off may still need the memory.
    fn free_unless_estimating(&mut self) {
        if self.estimators.is_empty() {
            for address in self.freed.drain(..) {
                let freed = self.gpu.free(address);
                debug_assert!(freed.is_ok(), "only the owner of an allocation frees it");
            }
        }
    }
}
