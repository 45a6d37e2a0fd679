//! A user's running and recent queries.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Html;
use serde_json::{Value, json};
use tukwila_engine::analyze::Analysis;

use super::problem::{Problem, Result};
use crate::core::{Activity, Client, ErrorKind};
use crate::web::Remarks;

pub async fn list(client: Client) -> Json<Vec<Value>> {
    Json(client.activities().iter().map(|activity| summary(activity)).collect())
}

pub async fn show(client: Client, Path(id): Path<String>) -> Result<Json<Value>> {
    let activity = find(&client, &id)?;
    let mut shown = summary(&activity);
    if let Ok(analysis) = analysis(&activity) {
        (shown["trace"], shown["analysis"]) = (json!(activity.monitor.records()), json!(analysis));
    }
    Ok(Json(shown))
}

pub async fn timeline(client: Client, Path(id): Path<String>) -> Result<Html<String>> {
    Ok(Html(analysis(&*find(&client, &id)?)?.html()))
}

pub async fn cancel(client: Client, Path(id): Path<String>) -> Result<StatusCode> {
    find(&client, &id)?.cancel();
    Ok(StatusCode::NO_CONTENT)
}

fn find(client: &Client, id: &str) -> Result<Arc<Activity>> {
    let found = id.parse().ok().and_then(|id| client.activity(id));
    found.ok_or_else(|| Problem::new(ErrorKind::NotFound, "you have no running or recent query of that id"))
}

/// It would show what a view is made of, and how many rows it hides.
fn analysis(activity: &Activity) -> Result<Analysis> {
    let analysis = Analysis::of(&activity.monitor);
    if activity.monitor.is_veiled() {
        let message = "a trace needs the right to read all that the query's views are made of";
        return Err(Problem::new(ErrorKind::Forbidden, message));
    }
    Ok(analysis)
}

fn summary(activity: &Activity) -> Value {
    let status = activity.status();
    Remarks::of(&activity.monitor).beside(json!({
        "id": activity.id,
        "user": activity.user,
        "door": activity.door,
        "sql": activity.sql,
        "started": activity.began.to_rfc3339_opts(chrono::SecondsFormat::Millis, true),
        "state": status.state,
        "took_ms": status.elapsed.as_micros() as f64 / 1e3,
        "rows": status.rows,
        "error": status.error,
    }))
}
