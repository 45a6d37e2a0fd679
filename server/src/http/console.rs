//! The files that are part of the binary. They hold no data, and need no credentials.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! console {
    ($($name:literal),*) => { [$((concat!("/console/", $name), include_str!(concat!("../../console/", $name)))),*] };
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let pages = [("/", include_str!("../../console/index.html")), ("/openapi.json", include_str!("openapi.json"))];
    let parts = console! {
        "activity.js", "api.js", "catalog.js", "console.css", "dom.js", "editor.js", "grid.js", "icon.svg", "main.js",
        "query.js", "rules.js", "sources.js", "syntax.js", "timeline.js"
    };
    pages.into_iter().chain(parts).fold(Router::new(), |routes, (path, text)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            Some("json") => "application/json",
            _ => "text/html; charset=utf-8",
        };
        routes.route(path, get(([(CONTENT_TYPE, media_type)], text)))
    })
}
