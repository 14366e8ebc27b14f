//! Line icons on a grid of 16. Each stands beside words that say the same.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub enum Icon {
    Check,
    Clock,
    Commit,
    Cross,
    Drift,
    Folder,
    Info,
    Lock,
    Spinner,
    Warning,
}

impl Render for Icon {
    fn render(&self) -> Markup {
        let outline = match self {
            Self::Check => "M3 8.5l3.5 3.5 6.5-7.5",
            Self::Clock => "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3.2l2 1.3",
            Self::Commit => "M8 5.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5zM1.5 8h4M10.5 8h4",
            Self::Cross => "M4 4l8 8M12 4l-8 8",
            Self::Drift => "M2.5 6h11M2.5 10h11M10.5 2.5l-5 11",
            Self::Folder => "M2 3.5h4l1.5 2H14v7H2z",
            Self::Info => "M8 2a6 6 0 100 12A6 6 0 008 2zM8 7.5V11M8 5v.1",
            Self::Lock => "M3.5 7.5h9v6h-9zM5.5 7.5V5a2.5 2.5 0 015 0v2.5",
            Self::Spinner => "M8 2.5A5.5 5.5 0 1013.5 8",
            Self::Warning => "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
        };
        html! { svg.icon.spins[matches!(self, Self::Spinner)] viewBox="0 0 16 16" aria-hidden="true" { path d=(outline) {} } }
    }
}
