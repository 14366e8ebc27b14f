//! The `verify.canary` setting: which jobs take a change in steps, and how large those are.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::readers::JobName;

const MOST_JOBS: usize = 20;
const MOST_STEPS: usize = 10;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    /// Each is `JOB`, `NAMESPACE/JOB` or `SOURCE/NAMESPACE/JOB`.
    pub jobs: Vec<String>,
    /// A last step for all the rest follows these.
    pub steps: Vec<StepSize>,
}

/// How many of a group's instances have the change once a step is over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum StepSize {
    Count(u32),
    Percent(u32),
}

impl Canary {
    pub const DEFAULT_STEPS: [StepSize; 2] = [StepSize::Count(1), StepSize::Percent(50)];

    pub fn lists(&self, job: &JobName) -> bool {
        self.jobs.iter().any(|entry| job.is_named_by(entry))
    }

    /// The first field that is wrong, and what is wrong with it.
    pub(super) fn problem(&self) -> Option<(&'static str, &'static str)> {
        let is_name = |name: &String| {
            (1..=400).contains(&name.len()) && !name.contains(|c: char| c.is_whitespace() || c.is_control())
        };
        let shrinks = |pair: &[StepSize]| match (pair[0], pair[1]) {
            (StepSize::Count(earlier), StepSize::Count(later))
            | (StepSize::Percent(earlier), StepSize::Percent(later)) => later <= earlier,
            _ => false,
        };
        if !(1..=MOST_JOBS).contains(&self.jobs.len()) || !self.jobs.iter().all(is_name) {
            Some((".canary.jobs", "it must name 1 to 20 jobs of Nomad's"))
        } else if self.jobs.iter().any(|name| name.contains('*')) {
            Some((".canary.jobs", "each is the name of one job, and no glob"))
        } else if !(1..=MOST_STEPS).contains(&self.steps.len()) {
            Some((".canary.steps", "it must have 1 to 10 steps"))
        } else if self.steps.windows(2).any(shrinks) {
            Some((".canary.steps", "each step counts the instances of those before it, so it must be larger"))
        } else {
            None
        }
    }
}

impl StepSize {
    /// A share is rounded up, so that no step is empty.
    pub fn of(self, instances: u32) -> u32 {
        match self {
            Self::Count(count) => count.min(instances),
            Self::Percent(percent) => instances.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl FromStr for StepSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = match text.trim().strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|percent| (1..=100).contains(percent)).map(Self::Percent)
            }
            None => text.trim().parse().ok().filter(|count| *count > 0).map(Self::Count),
        };
        size.ok_or_else(|| format!("{text:.40} is no step; give a count from 1 up, or a share from \"1%\" to \"100%\""))
    }
}

impl fmt::Display for StepSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl TryFrom<Value> for StepSize {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}

impl From<StepSize> for Value {
    fn from(size: StepSize) -> Self {
        match size {
            StepSize::Count(count) => count.into(),
            StepSize::Percent(_) => size.to_string().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_step_is_a_count_or_a_share_that_is_rounded_up() {
        for (given, of_five) in [(json!(1), 1), (json!("2"), 2), (json!(9), 5), (json!("50%"), 3), (json!(" 1 %"), 1)] {
            assert_eq!(StepSize::try_from(given.clone()).map(|step| step.of(5)), Ok(of_five), "{given}");
        }
        for given in [json!(0), json!(-1), json!(0.5), json!("0%"), json!("101%"), json!("half"), json!(null)] {
            assert!(StepSize::try_from(given.clone()).is_err(), "{given}");
        }
    }
}
