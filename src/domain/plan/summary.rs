//! How many changes of each kind a plan has.

use serde::{Deserialize, Serialize};

use crate::model::{Action, Change};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Summary {
    pub create: usize,
    pub update: usize,
    pub delete: usize,
    pub adopt: usize,
    pub r#move: usize,
    pub forget: usize,
    /// Only a preview has any, so a notification leaves it out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub not_compared: usize,
    pub drift: usize,
}

impl Summary {
    pub fn of(changes: &[Change]) -> Self {
        let mut summary = Self::default();
        for change in changes {
            *match change.action {
                Action::Create => &mut summary.create,
                Action::Update => &mut summary.update,
                Action::Delete => &mut summary.delete,
                Action::Adopt => &mut summary.adopt,
                Action::Move => &mut summary.r#move,
                Action::Forget => &mut summary.forget,
                Action::NotCompared => &mut summary.not_compared,
            } += 1;
            summary.drift += usize::from(change.drift);
        }
        summary
    }

    pub fn by_action(&self) -> [(Action, usize); 7] {
        [
            (Action::Create, self.create),
            (Action::Update, self.update),
            (Action::Delete, self.delete),
            (Action::Adopt, self.adopt),
            (Action::Move, self.r#move),
            (Action::Forget, self.forget),
            (Action::NotCompared, self.not_compared),
        ]
    }

    /// "2 to create, 1 to delete", or the like.
    pub fn in_words(&self) -> String {
        let counts = self.by_action().into_iter().filter(|(_, count)| *count > 0);
        let counts: Vec<String> = counts.map(|(action, count)| format!("{count} {}", action.after_a_count())).collect();
        if counts.is_empty() { "no key changes".to_owned() } else { counts.join(", ") }
    }

    pub fn writes(&self) -> usize {
        self.create + self.update + self.delete
    }
}

pub fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl std::iter::Sum for Summary {
    fn sum<I: Iterator<Item = Self>>(summaries: I) -> Self {
        summaries.fold(Self::default(), |sum, one| Self {
            create: sum.create + one.create,
            update: sum.update + one.update,
            delete: sum.delete + one.delete,
            adopt: sum.adopt + one.adopt,
            r#move: sum.r#move + one.r#move,
            forget: sum.forget + one.forget,
            not_compared: sum.not_compared + one.not_compared,
            drift: sum.drift + one.drift,
        })
    }
}
