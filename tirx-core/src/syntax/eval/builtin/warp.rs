//! Operations of a warp on the scalars of its lanes: reductions, shuffles and votes.

use super::prelude::*;
use super::signature::*;

builtins! { BUILTINS, |ev, call|
    "warp::sum"(value: OPERAND) -> Sum {
        let value = ev.lane_scalar(value)?;
        let value = ev.ir.cast(value, sum_type(ev.dtype(value)));
        ev.in_warp(WarpOp::Reduce(Add), value, None)
    }

    "warp::max"(value: OPERAND) -> Operand { ev.warp_extreme(call, Max)? }
    "warp::min"(value: OPERAND) -> Operand { ev.warp_extreme(call, Min)? }

    "warp::shuffle"(value: OPERAND, lane: COUNT) -> Operand { ev.shuffle(call, Shuffle::Index)? }
    "warp::shuffle_xor"(value: OPERAND, mask: COUNT) -> Operand { ev.shuffle(call, Shuffle::Xor)? }
    "warp::shuffle_up"(value: OPERAND, delta: COUNT) -> Operand { ev.shuffle(call, Shuffle::Up)? }
    "warp::shuffle_down"(value: OPERAND, delta: COUNT) -> Operand { ev.shuffle(call, Shuffle::Down)? }

    "warp::ballot"(condition) -> Exactly(U32) { ev.vote(condition, WarpOp::Ballot)? }
    "warp::any"(condition) -> Exactly(Bool) { ev.vote(condition, WarpOp::Any)? }
    "warp::all"(condition) -> Exactly(Bool) { ev.vote(condition, WarpOp::All)? }
}

impl Evaluator {
    fn warp_extreme(&mut self, call: &Call, extreme: ScalarFn) -> Eval<Value> {
        let value = self.lane_scalar(&call[0])?;
        ensure!(
            self,
            self.dtype(value) != Bool,
            call[0].span,
            "`{}` takes numbers, not `bool`",
            call.name(),
            help = "use `warp::any` or `warp::all`"
        );
        Ok(self.in_warp(WarpOp::Reduce(extreme), value, None))
    }

    /// Shuffles each scalar in the first argument.
    fn shuffle(&mut self, call: &Call, mode: Shuffle) -> Eval<Val> {
        let lane = self.any_int(&call[1], Usize)?;
        let shuffled = call[0].map_leaves(&mut |leaf| {
            if leaf.is_absent() {
                return Ok(leaf.clone());
            }
            let value = self.lane_scalar(&leaf.at(call[0].span))?;
            self.ir.span = call.span;
            Ok(Val::ir(self.in_warp(WarpOp::Shuffle(mode), value, Some(lane)), call.span))
        });
        Ok(shuffled?.at(call.span))
    }

    fn vote(&mut self, condition: &Val, op: WarpOp) -> Eval<Value> {
        self.lane_scalar(condition)?;
        let condition = self.scalar(condition, Bool)?;
        Ok(self.in_warp(op, condition, None))
    }

    fn lane_scalar(&mut self, val: &Val) -> Eval<Value> {
        let help = match val.kind {
            _ if self.is_tile(val) => Some("on a tile, use `sum`, `max`, `reduce` or `take`"),
            _ if self.is_fallible(val) => {
                Some("give a neutral value for the rest, with `unwrap_or(..)`")
            }
            Kind::Ref(_) => Some("pass the value, as with `*` or `.copied()`"),
            Kind::List(List::Tuple | List::Array | List::Struct(_), _) => {
                Some("call it on each part")
            }
            _ => None,
        };
        ensure!(
            self,
            self.is_scalar(val),
            val.span,
            "expected a scalar of each lane, found {}",
            self.describe(val),
            maybe_help = help
        );
        self.typed(val)
    }

    fn in_warp(&mut self, op: WarpOp, value: Value, lane: Option<Value>) -> Value {
        let dtype = if op == WarpOp::Ballot { U32 } else { self.dtype(value) };
        self.ir.emit(Op::Warp { op, value, lane }, Type::Scalar(dtype))
    }
}
