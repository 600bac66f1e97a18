// The iterators that wrap others.

/// The access of `inner` after a call of `f` on each item.
fn access_through(inner: _, f: _) -> u8 {
    access(inner).min(if intrinsic!(has_effects(f)) { EXACT } else { PURE })
}

/// The access of an adaptor that has positions only if `inner` has at least the access `needed`.
fn access_given(inner: _, needed: u8) -> u8 {
    let given = access(inner);
    if given >= needed { given } else { SEQUENTIAL }
}

/// The item of an exact iterator that comes after `ordinal` others.
fn item_at(items: _, ordinal: usize) -> _ {
    items.__at(intrinsic!(nth(items.__positions(), ordinal)))
}

/// How many items an exact iterator has left.
fn remaining(items: _) -> usize {
    if access(*items) >= EXACT { intrinsic!(count(items.__positions())) } else { items.len() }
}

/// Drops items from the back until `kept` are left.
fn truncate(items: &mut _, kept: usize) {
    for _ in kept..remaining(items) { items.next_back(); }
}

struct Map<I, F> { inner: I, f: F }

impl<I: Iterator, F> Iterator for Map<I, F> {
    fn next(&mut self) -> _ { Some((self.f)(self.inner.next()?)) }
    fn __access(&self) -> u8 { access_through(self.inner, self.f) }
    fn __positions(&self) -> _ { self.inner.__positions() }
    fn __at(&self, position: _) -> _ { Some((self.f)(self.inner.__at(position)?)) }
}

impl<I, F> DoubleEndedIterator for Map<I, F> {
    fn next_back(&mut self) -> _ { Some((self.f)(self.inner.next_back()?)) }
}

struct FilterMap<I, F> { inner: I, f: F }

impl<I: Iterator, F> Iterator for FilterMap<I, F> {
    fn next(&mut self) -> _ {
        loop {
            if let Some(item) = (self.f)(self.inner.next()?) { return Some(item); }
        }
    }

    fn __access(&self) -> u8 { access(self.inner).min(FILTERED) }
    fn __positions(&self) -> _ { self.inner.__positions() }
    fn __at(&self, position: _) -> Option<_> { (self.f)(self.inner.__at(position)?) }
}

impl<I, F> DoubleEndedIterator for FilterMap<I, F> {
    fn next_back(&mut self) -> _ {
        loop {
            if let Some(item) = (self.f)(self.inner.next_back()?) { return Some(item); }
        }
    }
}

struct Enumerate<I> { inner: I, count: usize }

impl<I: Iterator> Iterator for Enumerate<I> {
    fn next(&mut self) -> _ {
        let item = (self.count, self.inner.next()?);
        self.count += 1;
        Some(item)
    }

    fn __access(&self) -> u8 { access_given(self.inner, EXACT) }
    fn __positions(&self) -> _ { intrinsic!(ordinals(self.inner.__positions())) }
    fn __at(&self, ordinal: _) -> _ { Some((self.count + ordinal, item_at(&self.inner, ordinal)?)) }
}

impl<I> DoubleEndedIterator for Enumerate<I> {
    fn next_back(&mut self) -> _ {
        let item = self.inner.next_back()?;
        Some((self.count + remaining(&self.inner), item))
    }
}

struct Zip<A, B> { a: A, b: B }

impl<A: Iterator, B: Iterator> Iterator for Zip<A, B> {
    fn next(&mut self) -> _ { Some((self.a.next()?, self.b.next()?)) }
    fn __access(&self) -> u8 { access_given(self.a, EXACT).min(access_given(self.b, EXACT)) }
    fn __positions(&self) -> _ { intrinsic!(ordinals(self.a.__positions(), self.b.__positions())) }
    fn __at(&self, ordinal: _) -> _ { Some((item_at(&self.a, ordinal)?, item_at(&self.b, ordinal)?)) }
}

impl<A, B> DoubleEndedIterator for Zip<A, B> {
    fn next_back(&mut self) -> _ {
        truncate(&mut self.a, remaining(&self.b));
        truncate(&mut self.b, remaining(&self.a));
        Some((self.a.next_back()?, self.b.next_back()?))
    }
}

struct Rev<I> { inner: I }

impl<I: Iterator> Iterator for Rev<I> {
    fn next(&mut self) -> _ { self.inner.next_back() }
    fn __access(&self) -> u8 { access(self.inner) }
    fn __positions(&self) -> _ { intrinsic!(rev(self.inner.__positions())) }
    fn __at(&self, position: _) -> _ { self.inner.__at(position) }
}

impl<I> DoubleEndedIterator for Rev<I> {
    fn next_back(&mut self) -> _ { self.inner.next() }
}

/// Leaves out `gap` items, and then takes one in `step`.
struct StepBy<I> { inner: I, gap: usize, step: usize }

impl<I: Iterator> Iterator for StepBy<I> {
    fn next(&mut self) -> _ {
        loop {
            let item = self.inner.next()?;
            if self.gap == 0 {
                self.gap = self.step - 1;
                return Some(item);
            }
            self.gap -= 1;
        }
    }

    fn __access(&self) -> u8 { access_given(self.inner, PURE) }
    fn __at(&self, position: _) -> _ { self.inner.__at(position) }

    fn __positions(&self) -> _ {
        intrinsic!(step_by(intrinsic!(skip(self.inner.__positions(), self.gap)), self.step))
    }
}

impl<I> DoubleEndedIterator for StepBy<I> {
    fn next_back(&mut self) -> _ {
        let last = remaining(&self.inner).checked_sub(self.gap)?.checked_sub(1)?;
        truncate(&mut self.inner, self.gap + last - last % self.step + 1);
        self.inner.next_back()
    }
}

struct Take<I> { inner: I, left: usize }

impl<I: Iterator> Iterator for Take<I> {
    fn next(&mut self) -> _ {
        if self.left == 0 { return None; }
        self.left -= 1;
        self.inner.next()
    }

    fn __access(&self) -> u8 { access_given(self.inner, EXACT) }
    fn __positions(&self) -> _ { intrinsic!(take(self.inner.__positions(), self.left)) }
    fn __at(&self, position: _) -> _ { self.inner.__at(position) }
}

impl<I> DoubleEndedIterator for Take<I> {
    fn next_back(&mut self) -> _ {
        if self.left == 0 { return None; }
        truncate(&mut self.inner, self.left);
        self.left -= 1;
        self.inner.next_back()
    }
}

struct TakeWhile<I, F> { inner: I, test: F, is_done: bool }

impl<I: Iterator, F> Iterator for TakeWhile<I, F> {
    fn next(&mut self) -> _ {
        if self.is_done { return None; }
        let item = self.inner.next()?;
        let passes: bool = (self.test)(&item);
        self.is_done = !passes;
        intrinsic!(optional(!self.is_done, item))
    }
}

struct SkipWhile<I, F> { inner: I, test: F, is_skipping: bool }

impl<I: Iterator, F> Iterator for SkipWhile<I, F> {
    fn next(&mut self) -> _ {
        loop {
            let item = self.inner.next()?;
            self.is_skipping = self.is_skipping && (self.test)(&item);
            if !self.is_skipping { return Some(item); }
        }
    }
}

/// `front` and `back` are the iterators that have been taken from the two ends of `outer`.
struct Flatten<I, J> { outer: I, front: Option<J>, back: Option<J> }

impl<I, J> Flatten<I, J> {
    /// As a method, it has its errors reported at the call that made `self`.
    fn __open(&self, items: _) -> _ { IntoIterator::into_iter(items) }
}

impl<I: Iterator, J: Iterator> Iterator for Flatten<I, J> {
    fn next(&mut self) -> _ {
        loop {
            if let Some(front) = &mut self.front && let Some(item) = front.next() { return Some(item); }
            let Some(items) = self.outer.next() else { return self.back.as_mut()?.next() };
            self.front = Some(IntoIterator::into_iter(items));
        }
    }

    fn fold(self: impl Iterator, mut total: _, f: _) -> _ {
        if intrinsic!(is_reference(self)) { return fold_items(self, total, f); }
        if let Some(front) = self.front { total = fold_items(front, total, |a, b| f(a, b)); }
        total = self.outer.fold(total, |total, items| self.__open(items).fold(total, |a, b| f(a, b)));
        match self.back { Some(back) => fold_items(back, total, f), None => total }
    }
}

impl<I, J> DoubleEndedIterator for Flatten<I, J> {
    fn next_back(&mut self) -> _ {
        loop {
            if let Some(back) = &mut self.back && let Some(item) = back.next_back() { return Some(item); }
            let Some(items) = self.outer.next_back() else { return self.front.as_mut()?.next_back() };
            self.back = Some(IntoIterator::into_iter(items));
        }
    }
}

/// An iterator that has ended is not asked again, since one of the kernel's own may then go on.
struct Chain<A, B> { a: A, b: B, has_a: bool, has_b: bool }

impl<A: Iterator, B: Iterator> Iterator for Chain<A, B> {
    fn next(&mut self) -> _ {
        if self.has_a && let Some(item) = self.a.next() { return Some(item); }
        self.has_a = false;
        if self.has_b { self.b.next() } else { None }
    }

    fn fold(self: impl Iterator, mut total: _, f: _) -> _ {
        if intrinsic!(is_reference(self)) { return fold_items(self, total, f); }
        if self.has_a { total = self.a.fold(total, |a, b| f(a, b)); }
        if self.has_b { self.b.fold(total, f) } else { total }
    }
}

impl<A, B> DoubleEndedIterator for Chain<A, B> {
    fn next_back(&mut self) -> _ {
        if self.has_b && let Some(item) = self.b.next_back() { return Some(item); }
        self.has_b = false;
        if self.has_a { self.a.next_back() } else { None }
    }
}
