//! A scan that reads first the units that may lead a race, and then only those that still can.

use super::race::{Place, Race};
use super::{Plan, Races, coded};
use crate::operator::{plain_operator, shown_in_plans};
use crate::query::{Share, Unit};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use itertools::Itertools;
use std::collections::VecDeque;
use std::sync::Arc;
use weir_store::Reader;

pub struct BestFirst {
    scan: Plan,
    races: Races,
    properties: Arc<PlanProperties>,
}

impl BestFirst {
    pub(super) fn new(scan: Plan, races: Races) -> Self {
        Self { properties: scan.properties().clone(), scan, races }
    }

    pub fn share(&self, partition: usize, context: &TaskContext) -> Result<Option<Share>> {
        let Some(Share { units, reader, .. }) = coded::share_of(&self.scan, partition, context)? else {
            return Ok(None);
        };
        let mut units = units.collect_vec();
        // A wait for the network at each unit would cost more than reading a few in vain.
        let is_adaptive = !units.iter().filter_map(Unit::segment).any(|name| reader.segments().is_far(name));
        // The best unit is often all that has to be read, and then one block of it will do.
        for race in &self.races {
            if let Some(at) = units.iter().map(|unit| best(race, unit, &reader)).position_min() {
                let blocks = units.swap_remove(at).into_blocks();
                units.extend(blocks);
            }
        }
        let queue = |race| units.iter().map(|unit| best(race, unit, &reader)).zip(0..).sorted_unstable();
        let mut queues: VecDeque<_> = self.races.iter().map(|own| (own.1.clone(), queue(own))).collect();
        let mut unread = units.into_iter().map(Some).collect_vec();
        let in_turns = std::iter::from_fn(move || {
            while let Some((race, mut queue)) = queues.pop_front() {
                let mut hopeful = queue.by_ref().take_while(|(place, _)| race.may_lead(*place));
                if let Some(unit) = hopeful.find_map(|(_, at): (_, usize)| unread[at].take()) {
                    queues.push_back((race, queue));
                    return Some(unit);
                }
            }
            None
        });
        let (races, own_reader) = (self.races.clone(), reader.clone());
        let narrowed = in_turns.flat_map(move |unit| {
            let may_lead = |block: &Unit| races.iter().any(|race| race.1.may_lead(best(race, block, &own_reader)));
            let (hopeful, others): (Vec<_>, Vec<_>) = unit.clone().into_blocks().into_iter().partition(may_lead);
            // Blocks are quicker to decode together.
            if others.len() < hopeful.len() { vec![unit] } else { hopeful }
        });
        Ok(Some(Share { units: Box::new(narrowed), reader, is_adaptive }))
    }
}

fn best((column, race): &(usize, Arc<Race>), unit: &Unit, reader: &Reader) -> Place {
    race.best_of(unit.statistics(reader, *column))
}

shown_in_plans!(BestFirst, as scan);

impl ExecutionPlan for BestFirst {
    plain_operator!("BestFirst");

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        match self.share(partition, &context)? {
            Some(share) => Ok(share.plain(self.schema(), &context)),
            None => self.scan.execute(partition, context),
        }
    }
}
