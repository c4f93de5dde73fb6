//! Runs on the host.

fn main() {
    consumer::consumer_main();
}
