//! Reads a timeline.

use std::sync::mpsc;
use std::{io, thread};

use super::{BLOCK, Batch, Block, DROPPED, Rank, Renumbering, TimedSample, Timeline, sort};
use crate::Recording;

/// At least so many samples are unpacked for each batch.
const BATCH: usize = 4 * BLOCK;

impl Recording {
    /// Hands over the samples of its timeline in batches, while another thread prepares the next.
    pub fn read_timeline(&self, mut take: impl FnMut(&Batch) -> io::Result<()>) -> io::Result<()> {
        thread::scope(|scope| {
            let (sender, batches) = mpsc::sync_channel(2);
            let merge = move || Merge::new(self).try_for_each(|batch| sender.send(batch).ok());
            thread::Builder::new().spawn_scoped(scope, merge)?;
            batches.into_iter().try_for_each(|batch| take(&batch?))
        })
    }
}

struct Merge<'a> {
    recording: &'a Recording,
    /// Those that are still packed, the earliest last.
    blocks: Vec<(&'a (Rank, Block), Option<&'a Renumbering>)>,
    /// Unpacked samples that some block may yet come before.
    waiting: Batch,
}

impl<'a> Merge<'a> {
    fn new(recording: &'a Recording) -> Self {
        let Timeline { blocks, renumbered, .. } = &recording.timeline;
        let mut all: Vec<_> = blocks.iter().map(|block| (block, None)).collect();
        for (ids, blocks) in renumbered {
            all.extend(blocks.iter().map(|block| (block, Some(ids))));
        }
        all.sort_by_key(|((first, _), _)| first);
        all.reverse();
        Self { recording, blocks: all, waiting: Batch::default() }
    }

    fn batch(&mut self) -> io::Result<Batch> {
        let Recording { samples: sums, tasks, timeline, .. } = self.recording;
        // Unpacking as many as are waiting keeps the cost of sorting those again in proportion.
        let enough = self.waiting.len() + self.waiting.len().max(BATCH);
        let mut batch = std::mem::replace(&mut self.waiting, Batch::with_capacity(enough + BLOCK));
        while batch.len() < enough
            && let Some(((_, block), ids)) = self.blocks.pop()
        {
            let start = batch.len();
            block.unpack(&mut batch)?;
            if let Some(ids) = ids {
                renumber(&mut batch.samples, start, ids);
            }
            batch[start..].iter_mut().for_each(|it| it.sample.stack = sums[it.sum as usize].stack);
        }
        if !timeline.is_unordered {
            sort(&mut batch, tasks);
            if let Some(((next, _), _)) = self.blocks.last() {
                let due = batch.partition_point(|it| it.rank(tasks) <= *next);
                batch.move_to(&mut self.waiting, due);
            }
        }
        Ok(batch)
    }
}

impl Iterator for Merge<'_> {
    type Item = io::Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.blocks.is_empty()).then(|| self.batch())
    }
}

fn renumber(samples: &mut Vec<TimedSample>, start: usize, ids: &Renumbering) {
    for TimedSample { sample, sum, payload, .. } in &mut samples[start..] {
        *sum = ids.sums[*sum as usize];
        sample.task = ids.tasks[sample.task.index()];
        *payload = ids.payloads[payload.index()];
    }
    samples.extract_if(start.., |it| it.sum == DROPPED).for_each(drop);
}
