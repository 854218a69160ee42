//! Times the stages of a run.

use std::time::{Duration, Instant};

use crate::model::Stage;

/// How long each stage took that was begun, in their order.
#[derive(Default)]
pub struct StageTimer(pub Vec<(Stage, Duration)>);

impl StageTimer {
    pub fn time<T>(
        &mut self,
        stage: Stage,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = T> {
        // Boxed, since the stages' futures are large.
        let work = Box::pin(work);
        async move {
            let start = Instant::now();
            let result = work.await;
            self.0.push((stage, start.elapsed()));
            result
        }
    }

    pub fn total(&self) -> Duration {
        self.0.iter().map(|(_, took)| *took).sum()
    }
}
