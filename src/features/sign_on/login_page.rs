//! Where a person lets `kvplan login` act as them.

use maud::html;

use super::logins;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::visit::Visit;
use crate::ui::{Result, parts};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let body = html! {
        @if visit.query.has("done") {
            #confirmed { (parts::empty("Confirmed", html! { p { "You can close this page, and go back to the terminal." } })) }
        } @else {
            form.card.padded.stack.narrow method="post" {
                (parts::once())
                h1 { "Sign in a terminal" }
                @if visit.query.has("unclaimed") && !form.is_posted() {
                    #unclaimed role="alert" {
                        (parts::notice(parts::Tone::Bad, "No terminal waits for that code.", html! {
                            " It is mistyped, or has been used. Unless your terminal says that it is signed in, run kvplan login again."
                        }))
                    }
                }
                p { "It will act as " b { (visit.caller.subject) } " for 12 hours at most." }
                p.caution { "Go on only if you have just run kvplan login yourself. Never confirm a code that someone sent you." }
                (form.line("code", "Code").initial(visit.query.get("code")).required().hint("It must be the one that your terminal shows."))
                button.primary #do-confirm name="do" value="confirm" { "Confirm" }
            }
        }
    };
    Ok(Page::new("Sign in a terminal", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let is_collected = logins::confirm(&visit.app, &visit.caller, form.get("code")).await?;
    Ok(Done::GoTo(if is_collected { "/login?done=true" } else { "/login?unclaimed=true" }.to_owned()))
}
