//! What one peer knows of one key: its elements, and which of them the steps so far have dealt with.

use std::collections::{BTreeMap, BTreeSet};

use as_space::EntryId;
use as_wire::Millis;

use crate::wire::{Folded, Setback};

#[derive(Default)]
pub(super) struct Fold {
    pub(super) key: String,
    elements: BTreeSet<EntryId>,
    /// The last step that is known, and what it and those before it have dealt with.
    head: Option<EntryId>,
    folded: BTreeSet<EntryId>,
    /// The elements that are not in `folded`.
    pending: BTreeSet<EntryId>,
    setbacks: BTreeMap<EntryId, Setback>,
}

impl Fold {
    pub(super) fn new(key: String) -> Self {
        Self { key, ..Self::default() }
    }

    pub(super) fn add(&mut self, element: EntryId) {
        if self.elements.insert(element) && !self.folded.contains(&element) {
            self.pending.insert(element);
        }
    }

    pub(super) fn forget(&mut self, element: EntryId) {
        for set in [&mut self.elements, &mut self.folded, &mut self.pending] {
            set.remove(&element);
        }
        self.setbacks.remove(&element);
    }

    pub(super) fn elements(&self) -> Vec<EntryId> {
        self.elements.iter().copied().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    pub(super) fn head(&self) -> Option<EntryId> {
        self.head
    }

    /// Takes in the `steps` that lead from `base` to `head`, oldest first. Unless `base` was the head until now, that
    /// was on a branch which has lost, or has expired, and only these steps count.
    pub(super) fn advance(
        &mut self,
        base: Option<EntryId>,
        steps: impl Iterator<Item = Folded>,
        head: Option<EntryId>,
    ) {
        if base != self.head {
            self.pending = self.elements.clone();
            self.folded.clear();
            self.setbacks.clear();
        }
        for step in steps {
            self.setbacks.extend(step.setbacks.into_iter().map(|setback| (setback.element, setback)));
            for element in step.elements {
                self.pending.remove(&element);
                self.setbacks.remove(&element);
                self.folded.insert(element);
            }
        }
        self.head = head;
    }

    /// The elements that can be folded now, oldest first.
    pub(super) fn due(&self, now: Millis) -> impl Iterator<Item = Setback> {
        self.waiting().filter(move |it| it.due <= now)
    }

    /// When there will be one, which may be `now`.
    pub(super) fn next_due(&self, now: Millis) -> Option<Millis> {
        self.due(now).next().map(|_| now).or_else(|| self.waiting().map(|it| it.due).min())
    }

    fn waiting(&self) -> impl Iterator<Item = Setback> {
        let untried = |element| Setback { element, spent: 0, tries: 0, due: Millis::MIN };
        self.pending.iter().map(move |&element| self.setbacks.get(&element).copied().unwrap_or(untried(element)))
    }
}
