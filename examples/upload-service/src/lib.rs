//! Host: a service that inspects uploaded archives, and outlives whatever they do to its libraries.

mod inspect;

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::{Json, Router, routing};
use sdrad::{AnyError, Domain, HostStream, Pool, Serde, Stream};
use tokio_stream::StreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tracing::Instrument;

pub use inspect::{Summary, inspect};

/// How long a client may send nothing. It holds a domain meanwhile.
const SILENCE: Duration = Duration::from_secs(30);

/// What runs on each upload, such as [`inspect`].
pub trait Inspector:
    Fn(HostStream) -> Result<Vec<Summary>, Box<dyn Error>> + Copy + Send + Sync + 'static
{
}

impl<F> Inspector for F where
    F: Fn(HostStream) -> Result<Vec<Summary>, Box<dyn Error>> + Copy + Send + Sync + 'static
{
}

/// The domains for [`router`]. A slow client uses no CPU time, so only a hung parser meets the limit.
///
/// # Errors
/// If this machine cannot run domains.
pub fn pool(cpu_limit: Duration) -> Result<Pool, sdrad::Error> {
    let limited = Domain::builder().cpu_limit(cpu_limit).memory_limit(256 << 20);
    limited.max_domains(64).reset_on_return(true).build_pool()
}

/// Answers `POST /upload`.
pub fn router(pool: Arc<Pool>, inspect: impl Inspector) -> Router {
    let handler = move |State(pool): State<Arc<Pool>>, body: Body| {
        upload(pool, inspect, body).instrument(tracing::info_span!("upload"))
    };
    Router::new().route("/upload", routing::post(handler)).with_state(pool)
}

/// If the client leaves, axum drops this future, and that cancels the call.
async fn upload(
    pool: Arc<Pool>,
    inspect: impl Inspector,
    body: Body,
) -> Result<Json<Vec<Summary>>, (StatusCode, String)> {
    let chunks = body.into_data_stream().timeout(SILENCE).map(|it| it?.map_err(io::Error::other));
    let reader = SyncIoBridge::new(StreamReader::new(Box::pin(chunks)));

    let isolated = move |upload: HostStream| Ok::<_, AnyError>(Serde(inspect(upload)?));
    match pool.call_using_async(Stream::reader(reader), isolated).await {
        Ok(Ok(Serde(summaries))) => Ok(Json(summaries)),
        Ok(Err(malformed)) => Err((StatusCode::BAD_REQUEST, format!("{malformed:#}"))),
        Err(failure) => Err((StatusCode::UNPROCESSABLE_ENTITY, format!("{:?}", failure.kind()))),
    }
}
