//! The configuration's dependency graph as a picture, read from left to right.

use std::collections::BTreeSet;

use maud::{Markup, html};
use rust_sugiyama::configure::Config;

use crate::config::Graph;
use crate::features::configs;
use crate::features::workspaces::pages::frame;
use crate::ui::layout::Page;
use crate::ui::parts::{self, count, one_line};
use crate::ui::visit::Visit;
use crate::ui::{Result, changes};

/// Past these a picture tells nothing, and its layout takes seconds.
const MOST_NODES: usize = 200;
const MOST_EDGES: usize = 500;
const MOST_CHARACTERS: usize = 44;
const NODE_HEIGHT: f64 = 46.0;
const CHARACTER_WIDTH: f64 = 7.3;
const PADDING: f64 = 12.0;
const ROW_GAP: f64 = 14.0;
const COLUMN_GAP: f64 = 56.0;
/// Up to this width a picture shrinks to the page and stays legible. A wider one scrolls.
const FITTED_WIDTH: f64 = 1500.0;

#[derive(Clone, Copy, Default)]
struct Spot {
    column: usize,
    top: f64,
}

pub async fn show(visit: &Visit) -> Result<Page> {
    let view = frame::load(visit).await?;
    let whole = configs::graph_of(&visit.app, &visit.workspace().await?).await?;
    let shows_all = visit.query.has("all");
    let all_nodes = whole.nodes.len();
    let graph = if shows_all { whole } else { changes::compute(move |_| outline(whole)).await? };
    let body = if graph.nodes.is_empty() {
        parts::empty("Nothing to draw", frame::first_step(visit, &view))
    } else if graph.nodes.len() > MOST_NODES || graph.edges.len() > MOST_EDGES {
        let route = format!("GET /v1/workspaces/{}/graph", view.workspace.name);
        parts::empty(
            "Too large to draw",
            html! { p { "It has " (count(graph.nodes.len(), "node")) ". " code { (route) } " lists them." } },
        )
    } else {
        html! {
            p.muted {
                "Each box depends on those that point to it. "
                @if shows_all {
                    a href=(visit.path) { "Leave out locals and what modules pass on" }
                } @else if graph.nodes.len() < all_nodes {
                    a href=(visit.address_with(&[("all", "true")])) { "Show locals and what modules pass on" }
                }
            }
            .card.graph tabindex="0" { (changes::compute(move |_| picture(&graph)).await?) }
        }
    };
    Ok(frame::frame(visit, &view, "Graph", body))
}

/// Keeps what reads or writes Consul, and the root's variables and outputs. An edge stands for a path through the rest.
fn outline(graph: Graph) -> Graph {
    let is_kept = |index: &usize| match graph.nodes[*index].kind {
        "variable" | "output" => !graph.nodes[*index].id.starts_with("module."),
        "local" | "check" | "provider" | "module_expand" | "module_close" => false,
        _ => true,
    };
    let kept: Vec<usize> = (0..graph.nodes.len()).filter(is_kept).collect();
    if kept.is_empty() || kept.len() > MOST_NODES {
        return graph;
    }
    let mut uses = vec![Vec::new(); graph.nodes.len()];
    graph.edges.iter().for_each(|&(user, used)| uses[user].push(used));
    let mut edges = Vec::new();
    for (user, &start) in kept.iter().enumerate() {
        let mut pending = uses[start].clone();
        let mut seen = BTreeSet::new();
        while let Some(node) = pending.pop() {
            match kept.binary_search(&node) {
                _ if !seen.insert(node) => {}
                Ok(used) => edges.push((user, used)),
                Err(_) => pending.extend(&uses[node]),
            }
        }
    }
    Graph { nodes: kept.iter().map(|&index| graph.nodes[index].clone()).collect(), edges, ..Graph::default() }
}

fn picture(graph: &Graph) -> Markup {
    let edges: BTreeSet<(usize, usize)> =
        graph.edges.iter().filter(|(a, b)| a != b).map(|&(user, used)| (used, user)).collect();
    let spots = lay_out(graph.nodes.len(), &edges);
    let labels: Vec<String> = graph.nodes.iter().map(|node| one_line(&node.id, MOST_CHARACTERS)).collect();

    let mut widths = vec![110.0_f64; spots.iter().map(|spot| spot.column + 1).max().unwrap_or(0)];
    for (spot, label) in spots.iter().zip(&labels) {
        let needed = (label.chars().count() as f64 * CHARACTER_WIDTH + 2.0 * PADDING).ceil();
        widths[spot.column] = widths[spot.column].max(needed);
    }
    let left = |column: usize| widths[..column].iter().map(|width| width + COLUMN_GAP).sum::<f64>();
    let width = left(widths.len()) - COLUMN_GAP;
    let height = spots.iter().map(|spot| spot.top).fold(0.0, f64::max) + NODE_HEIGHT;
    let curve = |from: Spot, to: Spot| {
        let (start, end) = (left(from.column) + widths[from.column], left(to.column));
        let bend =
            |x: f64, from: f64, to: f64| format!("C{0} {from} {0} {to} {1} {to}", x + COLUMN_GAP / 2.0, x + COLUMN_GAP);
        let lane = lane(&spots, from, to);
        let last = end - COLUMN_GAP;
        let out = if to.column > from.column + 1 { bend(start, from.middle(), lane) } else { String::new() };
        format!("M{start} {}{out}H{last}{}m-6 -4l6 4l-6 4", from.middle(), bend(last, lane, to.middle()))
    };
    html! {
        svg.fits[width < FITTED_WIDTH] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) }
            role="group" aria-label="Dependency graph" {
            @for &(used, user) in &edges {
                path.edge d=(curve(spots[used], spots[user])) {
                    title { (labels[user]) " depends on " (labels[used]) }
                }
            }
            @for ((node, label), spot) in graph.nodes.iter().zip(&labels).zip(&spots) {
                g.node.(node.kind) transform={ "translate(" (left(spot.column)) " " (spot.top) ")" } {
                    title { (one_line(&node.id, 1000)) }
                    rect width=(widths[spot.column]) height=(NODE_HEIGHT) rx="8" {}
                    text.kind x=(PADDING) y="18" { (node.kind.split('_').next().unwrap_or_default()) }
                    text x=(PADDING) y="35" { (label) }
                }
            }
        }
    }
}

/// The height at which an edge crosses the columns between its ends. Behind a box it would seem to start there.
fn lane(spots: &[Spot], from: Spot, to: Spot) -> f64 {
    let between = || spots.iter().filter(|spot| from.column < spot.column && spot.column < to.column);
    let clearance = (NODE_HEIGHT + ROW_GAP) / 2.0;
    let beside = between().flat_map(|spot| [spot.middle() - clearance, spot.middle() + clearance]);
    let is_free = |height: &f64| between().all(|spot| (spot.middle() - height).abs() > clearance - 2.0);
    let detour = |height: &f64| (height - from.middle()).abs() + (height - to.middle()).abs();
    let free = [from.middle(), to.middle()].into_iter().chain(beside).filter(is_free);
    free.min_by(|a, b| detour(a).total_cmp(&detour(b))).unwrap_or(from.middle())
}

impl Spot {
    fn middle(self) -> f64 {
        self.top + NODE_HEIGHT / 2.0
    }
}

/// The library stacks ranks downwards, so its x is our y. Parts that are not connected go one below another.
fn lay_out(nodes: usize, edges: &BTreeSet<(usize, usize)>) -> Vec<Spot> {
    let vertices: Vec<_> = (0..nodes as u32).map(|node| (node, (NODE_HEIGHT, 1.0))).collect();
    let edges: Vec<_> = edges.iter().map(|&(from, to)| (from as u32, to as u32)).collect();
    let config = Config { vertex_spacing: ROW_GAP, ..Config::default() };
    let mut components = rust_sugiyama::from_vertices_and_edges(&vertices, &edges, &config);
    components.sort_by_key(|(members, ..)| std::cmp::Reverse(members.len()));

    let mut spots = vec![Spot::default(); nodes];
    let mut top = 0.0;
    for (members, ..) in components {
        let ranks: BTreeSet<i64> = members.iter().map(|(_, (_, rank))| *rank as i64).collect();
        let first = members.iter().map(|(_, (across, _))| *across).fold(f64::INFINITY, f64::min);
        for &(node, (across, rank)) in &members {
            spots[node] = Spot { column: ranks.range(..rank as i64).count(), top: top + (across - first).round() };
        }
        top = members.iter().map(|(node, _)| spots[*node].top).fold(top, f64::max) + NODE_HEIGHT + ROW_GAP;
    }
    spots
}
