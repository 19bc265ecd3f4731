//! The console's files. They are built from `console/`, hold no data, and may load nothing from anywhere else.

use crate::owner::Doorway;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use std::sync::Arc;
use weir_engine::{Gate, Peer, Principal};

/// With Trusted Types and no policy to make one, the browser itself refuses to take a string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const PAGE: &str = include_str!("../assets/index.html");
const FILES: [(&str, &str, &str); 3] = [
    ("/console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

pub fn router(gate: Arc<Gate>) -> Router {
    let with_file = |router: Router, (path, kind, text)| router.route(path, get(async move || file(kind, text)));
    FILES.into_iter().fold(Router::new().route("/", get(page)).with_state(gate), with_file)
}

/// It says how this visitor is to log in.
async fn page(
    State(gate): State<Arc<Gate>>,
    Extension(peer): Extension<Peer>,
    doorway: Option<Extension<Doorway>>,
) -> Response {
    let way = match gate.admit(None, &peer).map(|caller| caller.principal) {
        _ if doorway.is_some() => "link",
        Ok(Principal::Anonymous) => "anonymous",
        Ok(_) => "certificate",
        Err(_) => "password",
    };
    file("text/html; charset=utf-8", PAGE.replace("{way-in}", way))
}

fn file(kind: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        ("content-type", kind),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    (headers, body).into_response()
}
