//! The ceiling on unfinished tasks. Past it, new ones are refused.

use std::collections::HashMap;
use std::sync::Arc;

use as_govern::{Actor, Refusal};
use parking_lot::Mutex;

pub(super) struct Acceptance {
    most: usize,
    most_each: usize,
    /// How many places are held in all, and by each caller.
    held: Mutex<(usize, HashMap<Actor, usize>)>,
}

/// One unfinished task's place, until it is dropped.
pub(super) struct Place(Arc<Acceptance>, Actor);

impl Acceptance {
    pub(super) fn new(most: usize, most_each: usize) -> Arc<Self> {
        Arc::new(Self { most, most_each, held: Mutex::default() })
    }

    /// A place for a new task, or for one that was `accepted` before, whatever the ceiling.
    pub(super) fn enter(self: &Arc<Self>, caller: &Actor, accepted: bool) -> Result<Place, Refusal> {
        let (all, each) = &mut *self.held.lock();
        if !accepted && (*all >= self.most || each.get(caller).is_some_and(|&own| own >= self.most_each)) {
            return Err(Refusal("too many tasks are unfinished; try again once some have ended".into()));
        }
        *all += 1;
        *each.entry(caller.clone()).or_default() += 1;
        Ok(Place(self.clone(), caller.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let (all, each) = &mut *self.0.held.lock();
        *all -= 1;
        if each.get_mut(&self.1).map(|own| std::mem::replace(own, *own - 1)) == Some(1) {
            each.remove(&self.1);
        }
    }
}
