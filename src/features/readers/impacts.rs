//! The readers that a plan affects, as they are shown.

use crate::app::App;
use crate::app::access::checked::{CheckedPlan, may};
use crate::app::consul::secrecy::Secrecy;
use crate::app::error::Result;
use crate::app::paging::{Page, PageRequest};
use crate::domain::{Plan, Refusal};
use crate::planner::text::printable;
use crate::readers::Impact;

pub const NO_KNOWN_READER: &str = "No known reader is affected.";
/// A text and a page name this many, and count the rest.
pub const MOST_SHOWN: usize = 50;

pub async fn list(app: &App, checked: &CheckedPlan<may::View>, page: &PageRequest) -> Result<Page<Impact>> {
    let plan = app.store.read().plan(checked.id()).await?.ok_or(Refusal::NoPlan(checked.id()))?;
    Ok(page.of(of_plan(app, &plan).await?.unwrap_or_default()))
}

/// The worst come first. `None` if the plan writes nothing, or no source of readers was asked.
pub async fn of_plan(app: &App, plan: &Plan) -> Result<Option<Vec<Impact>>> {
    let Some(blob) = plan.readers.impacts else { return Ok(None) };
    let mut db = app.store.read();
    let mut impacts = Vec::clone(&*db.blob(plan.workspace_id, blob).await?);
    if impacts.is_empty() && plan.summary().writes() == 0 {
        return Ok(None);
    }
    if impacts.iter().any(|impact| impact.quotes_value) {
        let workspace = db.workspace_on_record(plan.workspace_id).await?.ok_or(Refusal::NoPlan(plan.id))?;
        let secrecy = Secrecy::of(&app.store, &workspace).await?;
        let hides = secrecy.hider_of_paths();
        for impact in impacts.iter_mut().filter(|impact| impact.quotes_value) {
            if impact.paths.iter().any(|path| hides(path)) {
                impact.reason = "the reason is not shown, since it may quote a value that is sensitive".to_owned();
            }
        }
    }
    Ok(Some(impacts))
}

/// Two lines for each reader, as a plan's text, a rollout's and a pull request's comment have them.
pub async fn lines(app: &App, plan: &Plan) -> Result<Vec<String>> {
    let Some(impacts) = of_plan(app, plan).await? else { return Ok(Vec::new()) };
    if impacts.is_empty() {
        return Ok(vec![NO_KNOWN_READER.to_owned()]);
    }
    let mut lines = Vec::new();
    for impact in impacts.iter().take(MOST_SHOWN) {
        lines.push(format!("{:<8} {}", impact.effect.to_string(), printable(&impact.who())));
        lines.push(format!("{:<8} {}", "", printable(&impact.reason)));
    }
    if impacts.len() > MOST_SHOWN {
        lines.push(format!("and {} more readers", impacts.len() - MOST_SHOWN));
    }
    Ok(lines)
}
