//! Host: serves uploads on a port of the loopback interface.
//!
//! ```sh
//! cargo run --release -p sdrad-upload-service 8080 &
//! tar cz *.xml | curl --data-binary @- http://127.0.0.1:8080/upload
//! ```

use std::error::Error;
use std::net::Ipv4Addr;
use std::time::Duration;

use sdrad_upload_service::{inspect, pool, router};
use tokio::net::TcpListener;

fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().init();
    let port = std::env::args().nth(1).and_then(|it| it.parse::<u16>().ok());
    let port = port.ok_or("usage: upload-service PORT")?;
    let service = router(pool(Duration::from_secs(5))?.into(), inspect);
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        tracing::info!("listening on {}", listener.local_addr()?);
        Ok(axum::serve(listener, service).await?)
    })
}
