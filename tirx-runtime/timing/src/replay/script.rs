//! The machine code and the traces, in the form that a replay steps through quickly.

use std::ops::Range;

use tirx_sim::trace::{Event, Kind};

use crate::gpu::Gpu;
use crate::machine::{Class, Cost, Pipe, Program, block_at};
use crate::report::Stall;

/// A machine instruction.
pub struct Step {
    pub instruction: u32,
    pub class: Class,
    pub cost: Cost,
    /// Positions in [`Listing::operands`]: the reads, and then from `first_write` the writes.
    pub operands: Range<u32>,
    pub first_write: u32,
    /// For a step of the class `Other`, its position among those of its block.
    pub slot: u32,
}

pub struct ListedBlock {
    pub steps: Range<u32>,
    /// Its PTX instructions, in which progress is counted.
    pub instructions: u32,
    slots: u32,
}

/// All machine instructions, block after block.
pub struct Listing {
    pub steps: Vec<Step>,
    pub blocks: Vec<ListedBlock>,
    pub operands: Vec<u32>,
    /// By register: what a warp waits for if that is not ready.
    pub producers: Vec<Stall>,
    /// By PTX instruction: its block, and its slot unless it is arithmetic.
    places: Vec<(u32, Option<u32>)>,
}

/// One pass of a warp through a basic block.
#[derive(Clone, Copy)]
pub struct Visit {
    pub block: u32,
    /// Where the block's slots start in [`Script::effects`].
    pub first_slot: u32,
}

/// What one warp does.
pub struct Script<'a> {
    pub visits: Vec<Visit>,
    /// The positions in `events` of each slot's effects. They start at 0 if it has no record.
    effects: Vec<Range<u32>>,
    events: &'a [Event],
}

impl Listing {
    pub fn of(program: &Program, gpu: &Gpu) -> Listing {
        let instructions = &program.code.instructions;
        let places = (0..instructions.len()).map(|at| (block_at(&program.blocks, at) as u32, None));
        let mut listing = Listing {
            steps: Vec::new(),
            blocks: Vec::new(),
            operands: Vec::new(),
            producers: vec![Stall::Dependency; program.values],
            places: places.collect(),
        };
        for block in &program.blocks {
            let (first_step, mut slots) = (listing.steps.len() as u32, 0);
            for op in &block.ops {
                let instruction = &instructions[op.instruction];
                let cost = Cost::of(op.class, instruction, gpu);
                // Only a wait tells when the accumulators of a `wgmma` are ready.
                let is_async =
                    op.class == Class::Other && matches!(instruction.kind, Kind::Wgmma(_));
                let writes = if is_async { &[][..] } else { &op.writes };
                let first_read = listing.operands.len() as u32;
                listing.operands.extend(op.reads.iter().chain(writes));
                for &reg in writes {
                    let producer = &mut listing.producers[reg as usize];
                    *producer = (*producer).max(match cost.pipe {
                        Pipe::Global => Stall::GlobalLoad,
                        Pipe::LoadStore => Stall::SharedLoad,
                        _ => Stall::Dependency,
                    });
                }
                listing.steps.push(Step {
                    instruction: op.instruction as u32,
                    class: op.class,
                    cost,
                    operands: first_read..listing.operands.len() as u32,
                    first_write: first_read + op.reads.len() as u32,
                    slot: slots,
                });
                if op.class == Class::Other {
                    listing.places[op.instruction].1 = Some(slots);
                    slots += 1;
                }
            }
            let steps = first_step..listing.steps.len() as u32;
            listing.blocks.push(ListedBlock {
                steps,
                instructions: block.instructions.len() as u32,
                slots,
            });
        }
        listing
    }

    pub fn operands(&self, positions: Range<u32>) -> &[u32] {
        &self.operands[positions.start as usize..positions.end as usize]
    }

    pub fn script<'a>(&self, events: &'a [Event]) -> Script<'a> {
        let (mut visits, mut effects) = (Vec::new(), Vec::new());
        // Divergent lanes take turns, so an instruction may belong to an earlier visit than the last.
        let (mut first_slots, mut open) = (vec![None; self.blocks.len()], None);
        for (position, event) in (1..).zip(events) {
            match *event {
                Event::Enter(instruction) => {
                    let (block, first_slot) =
                        (self.places[instruction as usize].0, effects.len() as u32);
                    visits.push(Visit { block, first_slot });
                    first_slots[block as usize] = Some(first_slot);
                    effects.resize((first_slot + self.blocks[block as usize].slots) as usize, 0..0);
                }
                Event::Execute(instruction) => {
                    let (block, slot) = self.places[instruction as usize];
                    open = first_slots[block as usize]
                        .zip(slot)
                        .map(|(first, slot)| (first + slot) as usize);
                    open.inspect(|&slot| effects[slot] = position..position);
                }
                _ => _ = open.inspect(|&slot| effects[slot].end = position),
            }
        }
        Script { visits, effects, events }
    }
}

impl<'a> Script<'a> {
    /// The effects of a step in a visit, if the trace has a record of it.
    pub fn effects(&self, visit: Visit, step: &Step) -> Option<&'a [Event]> {
        let Range { start, end } = self.effects[(visit.first_slot + step.slot) as usize];
        (start > 0).then(|| &self.events[start as usize..end as usize])
    }
}
