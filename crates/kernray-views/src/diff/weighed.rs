use std::borrow::Borrow;
use std::io;

use kernray_model::{EventId, Recording, Sample, TimedSample};

use super::statistics::Moments;

/// A sum, with the moments of the samples in it.
pub struct Weighed {
    pub(super) sum: Sample,
    pub(super) moments: Moments,
}

impl Weighed {
    /// An event's sums in the order of their first samples, so that rounding is the same in each run.
    pub fn all(recording: &Recording, event: EventId) -> io::Result<Vec<Self>> {
        let by_period = recording.samples_of(event).any(|sum| sum.period > 0);
        let (mut all, mut indices) = (Vec::new(), vec![None; recording.samples.len()]);
        recording.read_timeline(|batch| {
            for &TimedSample { sample, sum, .. } in
                batch.iter().filter(|it| it.sample.event == event)
            {
                let index = *indices[sum as usize].get_or_insert_with(|| {
                    all.push(Self {
                        sum: recording.samples[sum as usize],
                        moments: Moments::default(),
                    });
                    all.len() - 1
                });
                all[index].moments += Moments::of(&sample, by_period);
            }
            Ok(())
        })?;
        Ok(all)
    }
}

impl Borrow<Sample> for Weighed {
    fn borrow(&self) -> &Sample {
        &self.sum
    }
}
