//! The example rollout of `kvplan dev`: a shop in three stages, whose health follows one of its keys.

use crate::app::App;
use crate::app::access::Caller;
use crate::app::configs::compiler::Upload;
use crate::domain::SettingsPatch;
use crate::domain::verification::verify::Verify;
use crate::features::rollouts::{self, decisions, making};
use crate::features::workspaces::{self, settings};
use crate::model::{OnFailure, RolloutStatus};
use anyhow::{Result, ensure};
use serde_json::json;
use std::time::Duration;

const CONFIGURATION: &str = include_str!("../../../examples/shop/main.tf");
const STAGES: [&str; 3] = ["shop-dev", "shop-staging", "shop-prod"];
/// The connections that each stage's database takes. A pool between the first two passes in dev, and fails in staging.
const LARGEST_POOLS: [u32; 3] = [1000, 100, 100];
const INSTANCES: usize = 3;

/// Applies the shop, and only then has its applies verified, since a service that is not up yet proves nothing.
pub async fn set_up(app: &App, admin: &Caller) -> Result<()> {
    let config = json!({"format": "terraform", "files": {"main.tf": CONFIGURATION}}).to_string();
    for (number, name) in STAGES.into_iter().enumerate() {
        let after = Some(STAGES[..number].last().map(|name| (*name).to_owned()).into_iter().collect());
        workspaces::create(
            app,
            admin,
            name,
            SettingsPatch { after, ..SettingsPatch::default() },
            Some(Upload::json(config.clone())),
        )
        .await?;
    }
    let request = making::RolloutRequest {
        workspaces: vec!["shop-*".to_owned()],
        comment: "Open the shop".to_owned(),
        ..Default::default()
    };
    let rollout = making::create(app, admin, request).await?;
    rollouts::get(app, admin, rollout, Duration::from_secs(60)).await?;
    decisions::approve(app, admin, rollout, None, String::new()).await?;
    decisions::start(app, admin, rollout, None, String::new(), None).await?;
    let status = rollouts::get(app, admin, rollout, Duration::from_secs(60)).await?.status;
    ensure!(status == RolloutStatus::Done, "the example's rollout is {status}");
    for name in STAGES {
        let services = vec![name.to_owned()];
        let verify =
            Verify { services, seconds: 15, grace_seconds: 3, on_failure: OnFailure::Revert, ..Verify::default() };
        let patch = SettingsPatch { verify: Some(Some(verify)), ..SettingsPatch::default() };
        settings::update(app, &app.access.workspace(admin, name).await?, patch, &Default::default()).await?;
    }
    Ok(())
}

/// Stands in for the shop's instances. Each reads its pool size from Consul, and tells Consul whether it is well.
pub async fn keep_running(consul: String) -> Result<()> {
    let client = crate::clients::outbound::builder().build()?;
    let instances =
        || STAGES.into_iter().zip(LARGEST_POOLS).flat_map(|stage| (1..=INSTANCES).map(move |number| (stage, number)));
    for ((name, _), number) in instances() {
        let instance = json!({"ID": format!("{name}-{number}"), "Name": name, "Check": {"TTL": "30s"}});
        client.put(format!("http://{consul}/v1/agent/service/register")).json(&instance).send().await?;
    }
    loop {
        for ((name, largest), number) in instances() {
            let pool =
                client.get(format!("http://{consul}/v1/kv/{name}/db/pool_size?raw")).send().await?.text().await?;
            let verdict = if pool.parse().is_ok_and(|size| (1..=largest).contains(&size)) { "pass" } else { "fail" };
            client.put(format!("http://{consul}/v1/agent/check/{verdict}/service:{name}-{number}")).send().await?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
