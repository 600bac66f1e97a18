//! What each warp and each asynchronous unit does when, and its file in Chrome's trace event format.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};
use tirx_sim::Site;
use tirx_sim::trace::Code;

use crate::machine::{Cost, PIPES, Pipe};
use crate::report::{Stall, line_name};

/// A launch's timeline ends once it has this many slices, and later launches then get none.
pub const MAX_SLICES: usize = 200_000;
/// A shorter wait, in cycles, counts as part of the work around it.
const SHORTEST_WAIT: f64 = 40.0;

/// A unit that works while its warp goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    TensorCore(usize),
    Tma,
    CopyAsync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Unit(Unit),
    Warp { slot: usize, number: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Activity {
    /// Instructions, of which those on this pipe take the longest.
    Work(Pipe),
    Wait(Stall),
    Asynchronous,
}

#[derive(Clone, Debug)]
struct Slice {
    sm: usize,
    track: Track,
    activity: Activity,
    line: u32,
    cycles: Range<f64>,
}

/// The instructions that a warp has issued since its last long wait.
#[derive(Clone)]
struct Run {
    sm: usize,
    track: Track,
    cycles: Option<Range<f64>>,
    /// The cycles of each pipe, and of each line.
    pipes: [(Pipe, f64); PIPES],
    lines: Vec<(u32, f64)>,
}

/// Gathers a timeline during a replay.
pub struct Recorder {
    /// By PTX instruction, its position in `names`. A kernel without source lines has one for each.
    lines: Vec<u32>,
    names: Vec<String>,
    runs: Vec<Run>,
    slices: Vec<Slice>,
}

impl Recorder {
    pub fn new(code: &Code, warps: usize) -> Recorder {
        let (mut numbers, mut names) = (BTreeMap::new(), Vec::new());
        let mut number = |site: &Site| {
            *numbers.entry(line_name(site)).or_insert_with_key(|name| {
                names.push(name.rsplit(['/', '\\']).next().unwrap_or_default().to_owned());
                names.len() as u32 - 1
            })
        };
        let lines = code.instructions.iter().map(|it| number(&it.site)).collect();
        let track = Track::Warp { slot: 0, number: 0 };
        let run = Run {
            sm: 0,
            track,
            cycles: None,
            pipes: [(Pipe::None, 0.0); PIPES],
            lines: Vec::new(),
        };
        Recorder { lines, names, runs: vec![run; warps], slices: Vec::new() }
    }

    pub fn start(&mut self, warp: usize, sm: usize, slot: usize, number: usize) {
        (self.runs[warp].sm, self.runs[warp].track) = (sm, Track::Warp { slot, number });
    }

    /// Notes an instruction, and the wait for `stall` at some instruction that came before it.
    pub fn issue(
        &mut self,
        warp: usize,
        (stall, at): (Stall, u32),
        waited: Range<f64>,
        instruction: u32,
        cost: Cost,
        now: f64,
    ) {
        if self.slices.len() >= MAX_SLICES {
            return;
        }
        // What comes after the wait for a `wgmma` is other work, however short the wait is.
        let is_long = waited.end - waited.start >= SHORTEST_WAIT && stall != Stall::Dependency;
        if is_long || stall == Stall::Wgmma {
            self.end_run(warp);
            let Run { sm, track, .. } = self.runs[warp];
            let (activity, line) = (Activity::Wait(stall), self.lines[at as usize]);
            self.slices.push(Slice { sm, track, activity, line, cycles: waited });
        }
        let (run, line) = (&mut self.runs[warp], self.lines[instruction as usize]);
        run.cycles.get_or_insert(now..now).end = now + 1.0;
        run.pipes[cost.pipe as usize] =
            (cost.pipe, run.pipes[cost.pipe as usize].1 + cost.occupancy);
        // Only the latest few lines are searched, so that a long run takes linear time.
        let has_room = run.lines.len() < 256;
        match run.lines.iter_mut().rev().take(8).find(|it| it.0 == line) {
            Some((_, cycles)) => *cycles += cost.occupancy,
            None if has_room => run.lines.push((line, cost.occupancy)),
            None => {}
        }
    }

    /// Ends a warp's run of instructions.
    pub fn end_run(&mut self, warp: usize) {
        let run = &mut self.runs[warp];
        let pipe = longest(std::mem::replace(&mut run.pipes, [(Pipe::None, 0.0); PIPES]));
        if let (Some(cycles), Some(pipe), Some(line)) =
            (run.cycles.take(), pipe, longest(run.lines.drain(..)))
        {
            self.slices.push(Slice {
                sm: run.sm,
                track: run.track,
                activity: Activity::Work(pipe),
                line,
                cycles,
            });
        }
    }

    pub fn unit(&mut self, sm: usize, unit: Unit, instruction: u32, cycles: Range<f64>) {
        if self.slices.len() < MAX_SLICES {
            let (track, line) = (Track::Unit(unit), self.lines[instruction as usize]);
            self.slices.push(Slice { sm, track, activity: Activity::Asynchronous, line, cycles });
        }
    }

    pub fn finish(self, clock: f64) -> Timeline {
        Timeline { names: self.names, slices: self.slices, clock }
    }
}

fn longest<T>(times: impl IntoIterator<Item = (T, f64)>) -> Option<T> {
    times.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0)
}

/// The replayed part of one launch.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    names: Vec<String>,
    slices: Vec<Slice>,
    clock: f64,
}

impl Timeline {
    pub fn len(&self) -> usize {
        self.slices.len()
    }

    /// Its trace events, from `start` seconds on. Each SM is a process, numbered on from `processes`.
    pub fn events(&self, kernel: &str, start: f64, processes: &mut usize) -> Vec<Value> {
        let mut by_track = BTreeMap::<_, Vec<&Slice>>::new();
        self.slices
            .iter()
            .for_each(|slice| by_track.entry((slice.sm, slice.track)).or_default().push(slice));
        let (mut events, first_process, mut threads) = (Vec::new(), *processes + 1, 0);
        for ((sm, track), slices) in by_track {
            let process = first_process + sm;
            if process > *processes {
                *processes = process;
                let name = format!("{kernel}, SM {sm} (estimate)");
                events.push(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}));
            }
            for lane in lanes(slices) {
                threads += 1;
                let thread = 10_000 * process + threads;
                let name = json!({"name": track.name()});
                events.push(json!({"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": name}));
                // Whole nanoseconds keep neighbours from overlapping in a viewer.
                let nanoseconds = |cycles: f64| ((start + cycles / self.clock) * 1e9).round();
                let is_visible =
                    |it: &&Slice| nanoseconds(it.cycles.start) < nanoseconds(it.cycles.end);
                events.extend(lane.iter().filter(is_visible).map(|slice| {
                    let [from, to] = [slice.cycles.start, slice.cycles.end].map(nanoseconds);
                    let name = format!("{}, {}", slice.title(), self.names[slice.line as usize]);
                    json!({"ph": "X", "name": name, "pid": process, "tid": thread, "ts": from / 1e3, "dur": (to - from) / 1e3})
                }));
            }
        }
        events
    }
}

/// Deals the slices of a track out to rows in which none overlap, and joins equal ones that touch.
fn lanes(mut slices: Vec<&Slice>) -> Vec<Vec<Slice>> {
    slices.sort_by(|a, b| a.cycles.start.total_cmp(&b.cycles.start));
    let mut lanes: Vec<Vec<Slice>> = Vec::new();
    for slice in slices {
        let free = lanes.iter_mut().find(|lane| {
            lane.iter().rev().take(1).all(|last| last.cycles.end <= slice.cycles.start)
        });
        match free {
            Some(lane) => match lane.last_mut() {
                Some(last)
                    if (last.activity, last.line, last.cycles.end)
                        == (slice.activity, slice.line, slice.cycles.start) =>
                {
                    last.cycles.end = slice.cycles.end;
                }
                _ => lane.push(slice.clone()),
            },
            None => lanes.push(vec![slice.clone()]),
        }
    }
    lanes
}

impl Track {
    fn name(self) -> String {
        match self {
            Track::Unit(Unit::TensorCore(number)) => format!("tensor core {number}"),
            Track::Unit(Unit::Tma) => "TMA".into(),
            Track::Unit(Unit::CopyAsync) => "cp.async".into(),
            Track::Warp { slot, number } => format!("block slot {slot}, warp {number}"),
        }
    }
}

impl Slice {
    fn title(&self) -> String {
        match (self.activity, self.track) {
            (Activity::Wait(stall), _) => format!("waits for {}", stall.name()),
            (Activity::Work(Pipe::Special), _) => "special functions".into(),
            (Activity::Work(Pipe::Tensor), _) => "mma.sync".into(),
            (Activity::Work(Pipe::LoadStore), _) => "shared memory".into(),
            (Activity::Work(Pipe::Global), _) => "global memory".into(),
            (Activity::Work(Pipe::None), _) => "issues".into(),
            (Activity::Work(_), _) => "arithmetic".into(),
            (Activity::Asynchronous, Track::Unit(Unit::TensorCore(_))) => "MMA".into(),
            (Activity::Asynchronous, _) => "copy".into(),
        }
    }
}
