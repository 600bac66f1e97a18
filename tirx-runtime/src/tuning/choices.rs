//! The configs that were chosen for a device, and how a launch finds its own without allocating.

use std::collections::BTreeMap;

use tirx_abi::Generic;

use super::Tuning;
use super::key::{self, Key, Named};
use crate::Kernel;
use crate::launch::{Request, grown};

#[derive(Default)]
pub(crate) struct Choices {
    all: BTreeMap<Key, Named>,
    /// By kernel: those that apply to it here, found at its first launch since they changed.
    resolved: Vec<Option<Vec<Resolved>>>,
    pub(super) last: Option<Tuning>,
}

struct Resolved {
    /// A variant that has the choice's generic parameters.
    variant: usize,
    /// The positions of arguments, with their size classes.
    sizes: Vec<(usize, u64)>,
}

impl Choices {
    pub(super) fn all(&self) -> BTreeMap<Key, Named> {
        self.all.clone()
    }

    pub(super) fn extend(&mut self, choices: impl IntoIterator<Item = (Key, Named)>) {
        self.all.extend(choices);
        self.resolved.clear();
    }

    pub(super) fn choose(&mut self, kernel: &Kernel, request: &Request, tuning: Tuning) {
        let config = key::named(&tuning.names, &tuning.trials[tuning.best].config);
        self.extend([(Key::of(kernel, request), config)]);
        self.last = Some(tuning);
    }

    /// The config that was chosen for launches like this one, whose arguments have been checked.
    pub fn config<'a>(
        &mut self,
        kernel: &Kernel,
        request: &Request<'a, '_>,
    ) -> Option<&'a [Generic]> {
        if self.all.is_empty() {
            return None;
        }
        let resolved = grown(&mut self.resolved, kernel.id()).get_or_insert_with(|| {
            let gpus = key::gpus(request.device);
            let choices = gpus.iter().flat_map(|gpu| self.all.iter().filter(|it| it.0.gpu == *gpu));
            choices.filter_map(|(key, to)| resolve(key, to, kernel, request)).collect()
        });
        resolved.iter().find_map(|Resolved { variant, sizes }| {
            let variant = &request.spec.variants[*variant];
            let is_alike = variant.with == request.with
                && sizes.iter().all(|&(at, class)| key::class(&request.args[at]) == class);
            is_alike.then_some(&*variant.config)
        })
    }
}

fn resolve(key: &Key, config: &Named, kernel: &Kernel, request: &Request) -> Option<Resolved> {
    let spec = request.spec;
    if key.kernel != spec.name || key.contents != kernel.fingerprint() {
        return None;
    }
    let variant = spec.variants.iter().position(|variant| {
        key::named(&spec.with, &variant.with) == key.with
            && key::named(&spec.config, &variant.config) == *config
    })?;
    let sizes = key::sizes(spec, &spec.variants[variant].with);
    let classes = sizes.into_iter().map(|(name, at)| Some((at, *key.sizes.get(&name)?)));
    Some(Resolved { variant, sizes: classes.collect::<Option<_>>()? })
}
