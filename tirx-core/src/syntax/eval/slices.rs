//! The elements and the parts of arrays and slices.
//!
//! A part of a slice in memory is a slice of the IR. A part of an array is a [`List::Part`].

use super::prelude::*;
use crate::analysis::Integers;

impl Evaluator {
    /// The number of elements of an array, a slice or a range.
    pub fn length_of(&mut self, val: &Val) -> Eval<Option<Value>> {
        let val = self.looked_at(val)?;
        Ok(Some(match &val.kind {
            Kind::List(List::Array, items) => self.ir.int(Usize, items.len() as i128),
            Kind::List(List::Part, parts) => self.typed(&parts[2])?,
            Kind::List(List::Range { .. }, _) => self.count_positions(&val)?,
            _ => match self.in_ir(&val) {
                Some((slice, Type::Slice(_) | Type::List(_))) => match self.ir.function.op(slice) {
                    Some(&Op::Subslice { len, .. }) if self.int_const(len).is_some() => len,
                    Some(Op::Member(..)) => self.member_lengths[&slice],
                    _ => self.ir.emit(Op::Len(slice), Type::Scalar(Usize)),
                },
                _ => return Ok(None),
            },
        }))
    }

    /// The slice at `at` in a list of slices.
    pub fn member(&mut self, list: Value, at: Value, span: Span) -> Value {
        let member = self.at(span).member(list, at);
        let length = self.ir.emit(Op::Len(member), Type::Scalar(Usize));
        self.member_lengths.insert(member, length);
        member
    }

    /// What `source` is a part of, and where it starts there. A whole starts at zero.
    pub fn whole_of(&mut self, source: &Val) -> Eval<(Val, Value)> {
        let held = self.looked_at(source)?;
        let (whole, start) = match &held.kind {
            Kind::List(List::Part, parts) => (parts[0].clone(), self.typed(&parts[1])?),
            &Kind::Ir(slice) => match self.ir.function.op(slice) {
                Some(&Op::Subslice { slice, start, .. }) => (Val::ir(slice, source.span), start),
                _ => (held.clone(), self.ir.int(Usize, 0)),
            },
            _ => (source.clone(), self.ir.int(Usize, 0)),
        };
        let is_read_only = whole.is_read_only || held.is_read_only || source.is_read_only;
        Ok((Val { is_read_only, ..whole }, start))
    }

    /// `length` elements of `source` from `start` on, which lie inside it.
    pub fn part_of(&mut self, source: &Val, start: Value, length: Value, span: Span) -> Eval<Val> {
        let (whole, first) = self.whole_of(source)?;
        let start = self.at(span).map(Add, &[first, start]);
        let kind = match whole.kind {
            Kind::Ir(slice) => Kind::Ir(self.ir.subslice(slice, start, length)),
            _ => Kind::List(
                List::Part,
                Rc::new(vec![whole.clone(), Val::ir(start, span), Val::ir(length, span)]),
            ),
        };
        Ok(Val { kind, span, ..whole })
    }

    /// `source[range]`. After a failed check it is empty.
    pub fn checked_part(&mut self, source: &Val, range: &Val, span: Span) -> Eval<Val> {
        self.ir.span = span;
        let Some(whole) = self.length_of(source)? else {
            let held = self.looked_at(source)?;
            let help = "use offsets into a view, or `.slice` with a range for each dimension, as in `x.slice((a..b, ..))`";
            bail!(self, span, "{} cannot be indexed by a range", self.describe(&held), help = help);
        };
        let Range { ends: [start, last], inclusive, .. } = self.range(range).ok_or(Stop::Error)?;
        let [zero, extra] = [0, inclusive.into()].map(|it| self.ir.int(Usize, it));
        let start = start.map_or(Ok(zero), |it| self.scalar(&it, Usize))?;
        let last = last.map_or(Ok(whole), |it| self.scalar(&it, Usize))?;
        let end = self.at(span).map(Add, &[last, extra]);
        let is_ordered =
            if start == zero { self.ir.int(Bool, 1) } else { self.ir.map(Le, &[start, end]) };
        let fits = match inclusive {
            true => self.ir.map(Lt, &[last, whole]),
            false if end == whole => self.ir.int(Bool, 1),
            false => self.ir.map(Le, &[end, whole]),
        };
        let is_inside = self.ir.map(And, &[is_ordered, fits]);
        ensure!(
            self,
            self.int_const(is_inside) != Some(0) || self.in_unrolled && !self.in_const,
            range.span,
            "this range is not inside what it indexes"
        );
        self.ir.assert(is_inside, "range out of bounds for a slice");
        let length = match Integers::unfinished(&self.ir.function, self.integers.clone())
            .difference(end, start)
        {
            Some(known @ 0..) => self.ir.int(Usize, known),
            _ => self.ir.map(Sub, &[end, start]),
        };
        // No index leads outside an array, so only a part of memory needs to be emptied.
        let is_memory = self.looked_at(source).is_ok_and(|it| self.is_memory(&it));
        let [start, length] = [start, length]
            .map(|it| if is_memory { self.ir.map(Select, &[is_inside, it, zero]) } else { it });
        self.part_of(source, start, length, span)
    }

    /// The element of the array or the slice `source` at `at`. Only a load or a store checks that.
    pub fn element_place(&mut self, source: &Val, at: Value, span: Span) -> Eval<Place> {
        let held = self.looked_at(source)?;
        if self.is_memory(&held) {
            let is_read_only = held.is_read_only || source.is_read_only;
            if let Some((list, Type::List(_))) = self.in_ir(&held) {
                let member = Val::ir(self.member(list, at, span), span);
                return Ok(Place::Temporary(Val { is_read_only, ..member }));
            }
            return self.index_memory(&Val { is_read_only, ..held }, &Val::ir(at, span), span);
        }
        let (whole, start) = self.whole_of(source)?;
        let at = self.at(span).map(Add, &[start, at]);
        let (place, array) = self.referent(Place::Temporary(whole), span)?;
        let length = array.map_or(Ok(0), |it| self.array(&it).map(|items| items.len()))?;
        if length == 0 {
            return Ok(Place::Temporary(Kind::Absent.at(span)));
        }
        self.part(place, self.step_to(at, length), span)
    }

    /// The whole slice and the index there, for an element of a part that is known to have it. There
    /// it can merge with its neighbours.
    pub fn in_whole(&mut self, part: Value, index: Value) -> Option<[Value; 2]> {
        let &Op::Subslice { slice, start, len } = self.ir.function.op(part)? else { return None };
        let is_inside = self.int_const(len).is_some_and(|len| match self.int_const(index) {
            Some(index) => index < len,
            None => self.ir.function.values[index].intent == Some(Intent::InRange),
        });
        let index = is_inside.then(|| self.ir.map(Add, &[start, index]))?;
        Some([slice, self.ir.in_range(index)])
    }

    /// The step to the element `at` of an array of this length.
    pub fn step_to(&self, at: Value, length: usize) -> Step {
        match self.int_const(at) {
            Some(at) if at < length as i128 => Step::Known(at as usize),
            _ => Step::Chosen(at),
        }
    }

    /// That element, behind the kind of reference that `source` is, if it is one.
    pub fn element_of(&mut self, source: &Val, at: Value, span: Span) -> Eval<Val> {
        match self.element_place(source, at, span)? {
            Place::Temporary(val) => Ok(val),
            place @ Place::Element { .. } => Ok(self.element_reference(place, span)),
            place => self.borrow_place(place, span),
        }
    }
}
