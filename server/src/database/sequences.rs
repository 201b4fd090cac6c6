//! Where each sequence is.
//!
//! Values are handed out from the memory of the coordinator's node. The catalog has a position at or
//! beyond every value that has been let out of a statement, and each formation starts from there.
//! It is moved a block at a time, so a crash skips values and never repeats one.
//!
//! Whoever has drawn a value beyond that position moves it, and must do so in the same formation.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_dataflow::Request;
use weir_planner::bind::Amendment;
use weir_planner::catalog::{Position, RelationId, Sequence};
use weir_types::{Result, SqlState};

use super::{Database, Held, Office, patiently};

/// How many values are reserved at first, and at most: each block is twice the one before.
const FIRST_BLOCK: u32 = 32;
const LARGEST_BLOCK: u32 = 1 << 14;

/// A position, and how many times the sequence had been moved by then, other than by a value.
pub type Mark = (Position, u64);
pub type Marks = Vec<(RelationId, Mark)>;

/// After one, the catalog is to have exactly the new position, even if that is a step back.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Move {
    To(Position),
    /// Unless it is there already, or beyond.
    OnTo(Position),
    InPlace,
}

/// Values for a statement on another node.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    /// There is at least one.
    pub values: Vec<i64>,
    pub end: Mark,
    /// The catalog has them all.
    pub is_saved: bool,
}

struct Counter {
    position: Position,
    moves: u64,
    saved: Mark,
    block: u32,
}

impl Counter {
    /// What the catalog must be told, if anything.
    fn unsaved(&self, sequence: &Sequence) -> Option<Mark> {
        if self.moves != self.saved.1 {
            return Some((self.position, self.moves));
        }
        let is_past = sequence.is_beyond(self.position, self.saved.0);
        is_past.then(|| (sequence.ahead(self.position, self.block), self.moves))
    }
}

#[derive(Default)]
pub struct Counters(HashMap<RelationId, Counter>);

impl Counters {
    /// `position` is from any catalog of the formation, as it changes only once there is a counter.
    fn counter(&mut self, id: RelationId, position: Position) -> &mut Counter {
        let stored = Counter { position, moves: 0, saved: (position, 0), block: FIRST_BLOCK };
        self.0.entry(id).or_insert(stored)
    }

    /// The next value, and whether the catalog has it.
    pub fn next(&mut self, id: RelationId, name: &str, sequence: &Sequence) -> Result<(i64, bool)> {
        let counter = self.counter(id, sequence.reserved);
        let value = sequence.advance(name, &mut counter.position)?;
        Ok((value, counter.unsaved(sequence).is_none()))
    }

    pub fn draw(
        &mut self,
        id: RelationId,
        name: String,
        sequence: Sequence,
        most: usize,
    ) -> Result<Batch> {
        let counter = self.counter(id, sequence.reserved);
        let mut values = vec![sequence.advance(&name, &mut counter.position)?];
        values.extend((1..most).map_while(|_| sequence.advance(&name, &mut counter.position).ok()));
        let is_saved = counter.unsaved(&sequence).is_none();
        Ok(Batch { values, end: (counter.position, counter.moves), is_saved })
    }

    /// Takes back the values of a batch that follow `used`, if it is still the last.
    pub fn give_back(&mut self, id: RelationId, (end, moves): Mark, used: i64) -> Result<()> {
        if let Some(counter) = self.0.get_mut(&id)
            && (counter.position.value, counter.moves) == (end.value, moves)
        {
            counter.position.value = used;
        }
        Ok(())
    }

    pub fn locate(&mut self, id: RelationId, reserved: Position) -> Result<Position> {
        Ok(self.counter(id, reserved).position)
    }

    pub fn shift(&mut self, id: RelationId, sequence: Sequence, change: Move) -> Result<()> {
        let counter = self.counter(id, sequence.reserved);
        counter.position = match change {
            Move::OnTo(position) if !sequence.is_beyond(position, counter.position) => {
                return Ok(());
            }
            Move::To(position) | Move::OnTo(position) => position,
            Move::InPlace => counter.position,
        };
        counter.moves += 1;
        Ok(())
    }

    pub fn unsaved(&self, sequences: Vec<(RelationId, Sequence)>) -> Result<Marks> {
        let mark = |(id, sequence): (RelationId, Sequence)| {
            Some((id, self.0.get(&id)?.unsaved(&sequence)?))
        };
        Ok(sequences.into_iter().filter_map(mark).collect())
    }

    /// `live` are all the sequences that the caller's node knows.
    pub fn note_saved(&mut self, marks: Marks, live: BTreeSet<RelationId>) -> Result<()> {
        for (id, mark) in marks {
            if let Some(counter) = self.0.get_mut(&id) {
                let growth = if mark.1 == counter.saved.1 { 2 } else { 1 };
                (counter.saved, counter.block) = (mark, LARGEST_BLOCK.min(counter.block * growth));
            }
        }
        // Ids only grow, and another node may know of newer ones.
        self.0.retain(|id, _| live.contains(id) || Some(id) > live.last());
        Ok(())
    }
}

impl Database {
    fn reservations(
        &self,
        office: &Office,
        ids: &BTreeSet<RelationId>,
    ) -> Result<Vec<(Amendment, (RelationId, Mark))>> {
        let catalog = self.hub.catalog();
        office.check()?;
        let sequence = |id: RelationId| catalog.get(id)?.sequence().cloned();
        let marks =
            office.unsaved(ids.iter().filter_map(|&id| Some((id, sequence(id)?))).collect())?;
        let reservation = |(id, mark): (RelationId, Mark)| {
            let relation = catalog.get(id)?;
            let new = relation.with_sequence(Sequence { reserved: mark.0, ..sequence(id)? });
            Some(((relation.clone(), new), (id, mark)))
        };
        Ok(marks.into_iter().filter_map(reservation).collect())
    }

    /// Returns once no crash can make these sequences repeat a value that `office` has given.
    pub async fn save_sequences(
        &self,
        office: &Arc<Office>,
        ids: &BTreeSet<RelationId>,
    ) -> Result<()> {
        const OVERTAKEN: [SqlState; 2] =
            [SqlState::SERIALIZATION_FAILURE, SqlState::UNDEFINED_TABLE];
        if self.reservations(office, ids)?.is_empty() {
            return Ok(());
        }
        // Those who wait for it mostly find that its holder has reserved their values too.
        let _turn = Held::turn(office, "sequences").await?;
        loop {
            let (changes, marks): (Vec<_>, Vec<_>) =
                self.reservations(office, ids)?.into_iter().unzip();
            if changes.is_empty() {
                return Ok(());
            }
            let outcome = self.submit(Request::Amend(changes), None).await;
            // A later formation may have given the same values before it took this.
            office.check()?;
            match outcome {
                Err(error) if OVERTAKEN.contains(&error.code) => self.tick().await?,
                outcome => return outcome.and_then(|_| office.note_saved(marks, self.sequences())),
            }
        }
    }

    fn sequences(&self) -> BTreeSet<RelationId> {
        let catalog = self.hub.catalog();
        catalog.iter().filter(|it| it.sequence().is_some()).map(|it| it.id).collect()
    }

    /// Makes and saves moves, in whichever formation lasts until that is done.
    pub async fn move_sequences(&self, moves: &[(RelationId, Move)]) -> Result<()> {
        patiently(move || self.move_once(moves)).await
    }

    async fn move_once(&self, moves: &[(RelationId, Move)]) -> Result<()> {
        let (office, catalog, mut ids) = (self.hub.office()?, self.hub.catalog(), BTreeSet::new());
        for &(id, change) in moves {
            if let Some(sequence) = catalog.get(id).and_then(|it| it.sequence()) {
                office.shift(id, sequence.clone(), change)?;
                ids.insert(id);
            }
        }
        self.save_sequences(&office, &ids).await
    }

    /// Gives back what is reserved and unused, so that an orderly stop skips no values.
    pub(super) async fn release_sequences(&self) -> Result<()> {
        let (office, mut ids) = (self.hub.office()?, BTreeSet::new());
        if let Some(counters) = office.counters() {
            for (&id, counter) in counters.lock().0.iter_mut() {
                counter.moves += 1;
                ids.insert(id);
            }
        }
        self.save_sequences(&office, &ids).await
    }
}

#[cfg(test)]
mod tests {
    use weir_planner::catalog::Numbering;
    use weir_types::Type;

    use super::*;

    const ID: RelationId = RelationId(20);

    fn draw(counters: &mut Counters, most: usize) -> Batch {
        let sequence = Sequence {
            ty: Type::Int8,
            start: 1,
            increment: 1,
            min: 1,
            max: 10,
            reserved: Position::before(1),
            owned_by: None,
            role: Numbering::Unused,
        };
        counters.draw(ID, "ten".to_owned(), sequence, most).unwrap()
    }

    #[test]
    fn unused_values_go_back_only_if_none_has_been_drawn_after_them() {
        let counters = &mut Counters::default();
        let first = draw(counters, 4);
        counters.give_back(ID, first.end, 2).unwrap();
        let second = draw(counters, 3);
        assert_eq!(second.values, [3, 4, 5]);
        assert_eq!(draw(counters, 1).values, [6]);
        counters.give_back(ID, second.end, 3).unwrap();
        assert_eq!(draw(counters, 100).values, [7, 8, 9, 10]);
    }

    #[test]
    fn a_batch_is_saved_only_if_all_of_it_is_reserved() {
        let counters = &mut Counters::default();
        assert!(!draw(counters, 1).is_saved);
        let mark = (Position { value: 4, taken: true }, 0);
        counters.note_saved(vec![(ID, mark)], BTreeSet::from([ID])).unwrap();
        assert!(draw(counters, 2).is_saved);
        assert!(!draw(counters, 2).is_saved);
    }
}
