//! The page's files, which are compiled into the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! asset {
    ($name:literal, $media:expr) => {
        (concat!("/console/", $name), $media, include_str!(concat!("../../console/", $name)))
    };
}

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

/// Each one's path, media type and text.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("drawing.css", STYLE),
    asset!("style.css", STYLE),
    asset!("api.js", SCRIPT),
    asset!("chart.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("editor.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("graph.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("pages.js", SCRIPT),
    asset!("pipeline.js", SCRIPT),
    asset!("result.js", SCRIPT),
    asset!("syntax.js", SCRIPT),
];

pub fn routes() -> Router {
    ASSETS.iter().fold(Router::new(), |routes, &(path, media, text)| {
        routes.route(path, get(move || std::future::ready(([(CONTENT_TYPE, media)], text))))
    })
}
