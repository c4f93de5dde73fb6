//! What a pool adds to a call, and what it costs to await one.

use sdrad::{Domain, Pool};
use sdrad_bench::{Side, Suite};

fn main() {
    let suite = &mut Suite::new("calls");
    let pool = Pool::new();
    let call = || pool.call(|| ()).expect("this machine runs domains");
    suite.compare("`Pool::call`", Side::empty_call(Domain::new()), Side::of("pool", call));

    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("tokio starts");
    let blocking = Side::looping("tokio's `spawn_blocking`", |rounds| {
        runtime.block_on(async {
            for _ in 0..rounds {
                tokio::task::spawn_blocking(|| ()).await.expect("it succeeds");
            }
        })
    });
    let awaited = Side::looping("pool", |rounds| {
        runtime.block_on(async {
            for _ in 0..rounds {
                pool.call_async(|| ()).await.expect("it succeeds");
            }
        })
    });
    suite.compare("`Pool::call_async`", blocking, awaited);
}
