//! Decides which documents share a packed row.
//!
//! The rows are laid out once, as *slots* of certain sizes, so that every epoch has as many. In each epoch, documents of
//! equal size then trade slots at random. Stored states count on all of this, so it must never change.

use std::cmp::Reverse;

use crate::plan::random::{Keys, Permutation};

/// About this many rows are filled together. Only the last of them is left with much room.
pub(super) const ROWS_IN_GROUP: u64 = 256;

/// A document, or a part of one that is too long.
#[derive(Debug, Clone, Copy)]
pub(in crate::loader) struct Piece {
    /// The number of its row.
    pub(in crate::loader) row: u64,
    /// Which of that row's pieces it is.
    pub(in crate::loader) nth: usize,
}

/// Pieces in the data's order, with their sizes.
#[derive(Debug)]
pub(in crate::loader) struct Pieces {
    /// How many values a packed row has in each packed column.
    capacity: Vec<u32>,
    pieces: Vec<Piece>,
    /// For each piece, a size for each packed column.
    sizes: Vec<u32>,
}

impl Pieces {
    pub(super) fn new(capacity: Vec<u32>) -> Self {
        Self { capacity, pieces: Vec::new(), sizes: Vec::new() }
    }

    pub(super) fn push(&mut self, piece: Piece, sizes: impl Iterator<Item = u32>) {
        self.pieces.push(piece);
        self.sizes.extend(sizes);
    }

    /// How many times a piece's values would be decoded on average, if its whole row were decoded for each piece.
    pub(in crate::loader) fn repeats(&self) -> usize {
        // The odd numbers up to the nth add up to the square of a row's number of pieces.
        self.pieces.iter().map(|piece| 2 * piece.nth + 1).sum::<usize>() / self.pieces.len().max(1)
    }

    fn sizes_of(&self, piece: usize) -> &[u32] {
        &self.sizes[piece * self.capacity.len()..][..self.capacity.len()]
    }

    /// The share of a row that the piece takes in its fullest column, in units of 2⁻³².
    fn share_of(&self, piece: usize) -> u64 {
        let share = |(&size, &capacity)| (u64::from(size) << u32::BITS) / u64::from(capacity);
        self.sizes_of(piece).iter().zip(&self.capacity).map(share).max().unwrap_or(0)
    }

    /// First fit, from the largest piece down. The rows, and the pieces in each, keep the order of `group`.
    fn fill_rows(&self, group: &[usize]) -> Vec<Vec<usize>> {
        let mut by_size: Vec<_> = (0..group.len()).collect();
        by_size.sort_by_cached_key(|&place| Reverse(self.share_of(group[place])));
        let columns = self.capacity.len();
        let mut free: Vec<u32> = Vec::new();
        let mut row_of = vec![0; group.len()];
        for place in by_size {
            let sizes = self.sizes_of(group[place]);
            let has_room = |free: &[u32]| free.iter().zip(sizes).all(|(free, size)| free >= size);
            let row = free.chunks_exact(columns).position(has_room).unwrap_or_else(|| {
                free.extend(&self.capacity);
                free.len() / columns - 1
            });
            for (free, size) in free[row * columns..].iter_mut().zip(sizes) {
                *free -= size;
            }
            row_of[place] = row;
        }
        let mut rows = vec![Vec::new(); free.len() / columns];
        for (place, row) in row_of.into_iter().enumerate() {
            rows[row].push(place);
        }
        rows.sort_unstable_by_key(|places| places[0]);
        rows.into_iter().map(|places| places.into_iter().map(|place| group[place]).collect()).collect()
    }
}

/// Packed rows. It holds 24 bytes for each piece.
#[derive(Debug)]
pub(in crate::loader) struct Packing {
    /// Sorted by size. A slot is a position in this.
    pieces: Vec<Piece>,
    /// Where each run of pieces of one size starts, and where the last ends.
    bounds: Vec<usize>,
    /// The slots of one row after another, and where each row ends.
    slots: Vec<usize>,
    ends: Vec<usize>,
}

impl Packing {
    /// With `keys`, a row has pieces from anywhere. Without, it has pieces that are near each other.
    pub(in crate::loader) fn new(pieces: &Pieces, keys: Option<Keys>) -> Self {
        let count = pieces.pieces.len();
        let mut by_size: Vec<_> = (0..count).collect();
        by_size.sort_by_key(|&piece| pieces.sizes_of(piece));
        let mut bounds = vec![0];
        for alike in by_size.chunk_by(|&a, &b| pieces.sizes_of(a) == pieces.sizes_of(b)) {
            bounds.push(bounds[bounds.len() - 1] + alike.len());
        }
        let mut slot_of = vec![0; count];
        for (slot, &piece) in by_size.iter().enumerate() {
            slot_of[piece] = slot;
        }

        let order = Permutation::new(count as u64, keys);
        let mut slots = Vec::with_capacity(count);
        let mut ends = Vec::new();
        let mut group = Vec::new();
        let mut filled = 0;
        for place in 0..count {
            let piece = order.at(place as u64) as usize;
            group.push(piece);
            filled += pieces.share_of(piece);
            if filled >= ROWS_IN_GROUP << u32::BITS || place + 1 == count {
                for row in pieces.fill_rows(&group) {
                    slots.extend(row.into_iter().map(|piece| slot_of[piece]));
                    ends.push(slots.len());
                }
                group.clear();
                filled = 0;
            }
        }
        Self { pieces: by_size.into_iter().map(|piece| pieces.pieces[piece]).collect(), bounds, slots, ends }
    }

    pub(in crate::loader) fn len(&self) -> u64 {
        self.ends.len() as u64
    }

    /// The pieces of a row, in the epoch that `keys` are of.
    pub(in crate::loader) fn row(&self, row: u64, keys: Option<Keys>) -> impl Iterator<Item = Piece> {
        let row = row as usize;
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.slots[start..self.ends[row]].iter().map(move |&slot| {
            let run = self.bounds.partition_point(|&bound| bound <= slot) - 1;
            let alike = &self.pieces[self.bounds[run]..self.bounds[run + 1]];
            let trade = Permutation::new(alike.len() as u64, keys.map(|keys| keys.branch(run as u64)));
            alike[trade.at((slot - self.bounds[run]) as u64) as usize]
        })
    }
}
