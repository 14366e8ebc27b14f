//! The Consul clusters that workspaces can write to.

use futures_util::future::try_join_all;
use maud::{Markup, html};

use super::json::NewCluster;
use crate::domain::Settings;
use crate::domain::workspace::desired::Expected;
use crate::features::clusters;
use crate::model::{DEFAULT_FENCE_PREFIX, TransactionLimits};
use crate::registry;
use crate::store::records::{Cluster, Probe};
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, one_line};
use crate::ui::resources::{self, StoredSecret};
use crate::ui::visit::Visit;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let clusters = registry::list::<Cluster>(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let edited = edited(visit).await?;
    let checks = clusters::of_clusters(&visit.app, &visit.caller).await?;
    let aliases = try_join_all(clusters.items.iter().map(|cluster| clusters::aliases(&visit.app, cluster))).await?;
    let body = html! {
        (resources::saved_but_failing(visit, &checks))
        (resources::heading("Clusters", "Each workspace writes to one Consul cluster."))
        .with-side.wide.editing[edited.is_some()] {
            section {
                ul.card.rows {
                    @for (cluster, same_as) in clusters.items.iter().zip(&aliases) { (row(visit, cluster, same_as, &checks)) }
                }
                (visit.pager(&clusters))
            }
            (editor(visit, form.of("save"), edited.as_ref()))
        }
    };
    Ok(Page::new("Clusters", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    match form.action() {
        "delete" => Ok(registry::delete::<Cluster>(app, caller, form.get("target"), &Expected::Anything)
            .await
            .map(|()| Done::GoTo(visit.saved()))?),
        "check" => {
            Ok(clusters::check_cluster(app, caller, form.get("target")).await.map(|_| Done::GoTo(visit.here()))?)
        }
        _ => save(visit, form, edited(visit).await?.as_ref()).await,
    }
}

async fn save(visit: &Visit, form: &Form, old: Option<&Cluster>) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    let [token, client_key] = secrets(visit, old);
    let mut fields = Vec::from(fields(form, old));
    fields.extend([token.line(form, "ACL token"), client_key.area(form, "Client key")]);
    let has_moved = fields[0].is_changed();
    let form = form.merged(&fields)?;
    let input = NewCluster {
        address: form.get("address").trim().to_owned(),
        token: token.read(&form, has_moved)?,
        datacenter: form.owned("datacenter"),
        namespace: form.owned("namespace"),
        partition: form.owned("partition"),
        ca_cert: Some(form.text("ca_cert")),
        client_cert: Some(form.text("client_cert")),
        client_key: client_key.read(&form, has_moved)?,
        tls_server_name: form.owned("tls_server_name"),
        tls_verify: Some(form.has("tls_verify")),
        fence_prefix: form.owned("fence_prefix"),
        txn_max_ops: form.parsed("txn_max_ops")?,
        txn_max_req_len: form.parsed("txn_max_req_len")?,
        txn_max_in_flight: form.parsed("txn_max_in_flight")?,
    };
    let name = old.map_or(form.get("name").trim(), |old| &old.name);
    registry::put::<Cluster>(app, caller, name, input, &registry::unchanged(app, old)).await?;
    Ok(resources::saved(visit, clusters::check_cluster(app, caller, name).await?))
}

async fn edited(visit: &Visit) -> Result<Option<Cluster>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn row(visit: &Visit, cluster: &Cluster, same_as: &[String], checks: &[Probe]) -> Markup {
    let is_default = cluster.name == Settings::DEFAULT_CLUSTER;
    html! {
        li.row {
            .grow {
                b { (cluster.name) }
                @if cluster.token.is_some() { " " (parts::tag(Tone::Neutral, "ACL token")) }
                @if cluster.client_cert.is_some() { " " (parts::tag(Tone::Neutral, "client certificate")) }
                @if !cluster.tls_verify { " " (parts::tag(Tone::Warning, "TLS not verified")) }
                p.meta {
                    code { (one_line(&cluster.address, 200)) }
                    @if let Some(datacenter) = &cluster.datacenter { span { (one_line(datacenter, 100)) } }
                    @if is_default { span { "From the server's environment" } }
                    @if !same_as.is_empty() { span { "The same Consul as " (same_as.join(", ")) } }
                }
                (resources::state(checks.iter().find(|check| check.name == cluster.name)))
            }
            (resources::buttons(visit, "cluster", &cluster.name, !is_default))
        }
    }
}

fn fields<'a>(form: &'a Form, old: Option<&Cluster>) -> [Field<'a>; 12] {
    let text = |field: fn(&Cluster) -> Option<&String>| old.and_then(field).cloned().unwrap_or_default();
    let pem = |name, label, stored| resources::pem(form, name, label, stored);
    let address = form.line("address", "Address").stored(text(|old| Some(&old.address))).required();
    let limits = TransactionLimits::default();
    [
        resources::secret_if_it_has_a_user(address.placeholder("https://consul.example.com:8501"), form.get("address")),
        form.line("datacenter", "Datacenter")
            .stored(text(|old| old.datacenter.as_ref()))
            .placeholder("The agent's own"),
        pem("ca_cert", "CA certificate, as PEM", text(|old| old.ca_cert.as_ref())),
        pem("client_cert", "Client certificate", text(|old| old.client_cert.as_ref())),
        form.line("tls_server_name", "Server name").stored(text(|old| old.tls_server_name.as_ref())),
        form.check("tls_verify", "Verify the server's certificate").stored(old.is_none_or(|old| old.tls_verify)),
        (form.line("namespace", "Namespace").stored(text(|old| old.namespace.as_ref())))
            .hint("For kvplan's markers, and for the keys of a configuration that names none."),
        form.line("partition", "Partition").stored(text(|old| old.partition.as_ref())),
        form.line("fence_prefix", "Prefix of kvplan's markers")
            .stored(old.map_or(DEFAULT_FENCE_PREFIX, |old| &old.fence_prefix)),
        form.input("number", "txn_max_ops", "Operations in a transaction")
            .stored(old.map_or(limits.operations, |old| old.txn_max_ops)),
        form.input("number", "txn_max_req_len", "Bytes in a transaction")
            .stored(old.map_or(limits.bytes, |old| old.txn_max_req_len)),
        form.input("number", "txn_max_in_flight", "Transactions of an apply at once")
            .stored(old.map_or(limits.in_flight, |old| old.txn_max_in_flight)),
    ]
}

fn secrets(visit: &Visit, old: Option<&Cluster>) -> [StoredSecret; 2] {
    [
        StoredSecret::new(visit, "token", "ACL token", old.and_then(|old| old.token.as_ref())),
        StoredSecret::new(visit, "client_key", "client key", old.and_then(|old| old.client_key.as_ref())),
    ]
}

fn editor(visit: &Visit, form: &Form, old: Option<&Cluster>) -> Markup {
    let [
        address,
        datacenter,
        ca_cert,
        client_cert,
        server_name,
        verify,
        namespace,
        partition,
        fence,
        operations,
        bytes,
        in_flight,
    ] = fields(form, old);
    let [token, key] = secrets(visit, old);
    let name = old.map(|old| &*old.name);
    let folded = [
        (
            "TLS",
            html! {
                (ca_cert) (client_cert)
                (key.area(form, "Client key")) (key.removal(form))
                (server_name) (verify)
            },
        ),
        ("Consul Enterprise", html! { (namespace) (partition) }),
        ("Transactions", html! { (fence) (operations) (bytes) (in_flight) }),
    ];
    html! {
        form.card.padded.stack id=(resources::form_id(name)) method="post" {
            (resources::naming(form, "cluster", name))
            (address)
            (token.line(form, "ACL token")) (token.removal(form))
            (datacenter)
            @for (title, fields) in folded { details.more open[form.is_posted()] { summary { (title) } .stack { (fields) } } }
            button.primary #do-save name="do" value="save" { "Check and save" }
        }
    }
}
