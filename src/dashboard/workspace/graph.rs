//! The configuration's dependency graph as a picture, read from left to right.

use std::collections::BTreeSet;

use maud::{Markup, html};
use rust_sugiyama::configure::Config;

use crate::dashboard::parts::{self, changes, count, one_line};
use crate::dashboard::{Page, Result, Visit};
use crate::service::Graph;

/// Past these a picture tells nothing, and its layout takes seconds.
const MOST_NODES: usize = 200;
const MOST_EDGES: usize = 500;
const MOST_CHARACTERS: usize = 44;
const NODE_HEIGHT: f64 = 46.0;
const CHARACTER_WIDTH: f64 = 7.3;
const PADDING: f64 = 12.0;
const ROW_GAP: f64 = 14.0;
const COLUMN_GAP: f64 = 56.0;

#[derive(Clone, Copy, Default)]
struct Spot {
    column: usize,
    top: f64,
}

pub async fn show(visit: &Visit) -> Result<Page> {
    let view = super::load(visit).await?;
    let graph = visit.service.graph(&visit.caller, &visit.name).await?;
    let body = if graph.nodes.is_empty() {
        parts::empty("Nothing to draw", super::first_step(visit, &view))
    } else if graph.nodes.len() > MOST_NODES || graph.edges.len() > MOST_EDGES {
        let route = format!("GET /v1/workspaces/{}/graph", view.workspace.name);
        parts::empty(
            "Too large to draw",
            html! { p { "It has " (count(graph.nodes.len(), "node")) ". " code { (route) } " lists them." } },
        )
    } else {
        html! {
            p.muted { "Each box depends on those to its left that lead to it." }
            .card.graph tabindex="0" { (changes::compute(move |_| picture(&graph)).await?) }
        }
    };
    Ok(super::frame(visit, &view, "Graph", body))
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
        let (from, to, bend) = (from.top + NODE_HEIGHT / 2.0, to.top + NODE_HEIGHT / 2.0, end - COLUMN_GAP / 2.0);
        format!("M{start} {from}H{}C{bend} {from} {bend} {to} {end} {to}m-6 -4l6 4l-6 4", end - COLUMN_GAP)
    };
    html! {
        svg width=(width) height=(height) role="group" aria-label="Dependency graph" {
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

/// The library stacks ranks downwards, so its x is our y. Parts that are not connected go one below another.
fn lay_out(nodes: usize, edges: &BTreeSet<(usize, usize)>) -> Vec<Spot> {
    let vertices: Vec<_> = (0..nodes as u32).map(|node| (node, (NODE_HEIGHT, 1.0))).collect();
    let edges: Vec<_> = edges.iter().map(|&(from, to)| (from as u32, to as u32)).collect();
    let config = Config { vertex_spacing: ROW_GAP, ..Config::default() };
    let mut components = rust_sugiyama::from_vertices_and_edges(&vertices, &edges, &config);
    components.sort_by_key(|(members, ..)| std::cmp::Reverse(members.len()));

    let (mut spots, mut top) = (vec![Spot::default(); nodes], 0.0);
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
