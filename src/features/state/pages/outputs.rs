//! The outputs that the last apply left.

use maud::{Markup, html};

use crate::domain::Permission;
use crate::features::state::{self, ShownOutput};
use crate::features::workspaces::pages::frame;
use crate::planner::text::printable;
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, indent, prose};
use crate::ui::visit::Visit;

pub async fn show(visit: &Visit, _: &Form) -> Result<Page> {
    let outputs = state::list_outputs(&visit.app, &visit.workspace().await?).await?;
    let body = html! {
        section #outputs .stack data-live {
            (table(&outputs))
            @if outputs.iter().any(|output| output.sensitive) {
                form method="post" {
                    (parts::once())
                    (parts::action("reveal", "Reveal the sensitive outputs", "", visit.caller.may(Permission::Administer, &visit.name)))
                    p.hint { "The audit log records who reveals them." }
                }
            }
        }
    };
    Ok(frame::frame(visit, &frame::load(visit).await?, "Outputs", body))
}

pub async fn act(visit: &Visit, _: &Form) -> Result<Done> {
    let outputs = state::reveal_outputs(&visit.app, &visit.workspace().await?).await?;
    Ok(Done::Show(frame::frame(visit, &frame::load(visit).await?, "Outputs", table(&outputs))))
}

fn table(outputs: &[ShownOutput]) -> Markup {
    if outputs.is_empty() {
        let advice = html! { p { "The " code { "output" } " blocks of a Terraform configuration show here once it is applied." } };
        return parts::empty("No outputs", advice);
    }
    html! {
        .card {
            table {
                thead { tr { th { "Output" } th { "Value" } } }
                tbody {
                    @for output in outputs {
                        tr {
                            td { code.name { (printable(&output.name)) } }
                            td { @match &output.json { Some(json) => pre { (prose(&indent(json))) }, None => (parts::preview(None)) } }
                        }
                    }
                }
            }
        }
    }
}
