use sdrad::isolate;

#[isolate]
async fn asynchronous() {}

#[isolate]
const fn constant() {}

struct Parser;

impl Parser {
    #[isolate]
    fn method(&mut self) {}
}

#[isolate]
fn borrowed(text: &str) -> Option<&str> {
    text.get(1..)
}

#[isolate]
fn hidden() -> impl Iterator<Item = u8> {
    0..1
}

#[isolate]
fn dynamic(_: &dyn std::fmt::Display) {}

#[isolate(timeout)]
fn no_value() {}

#[isolate(time_out = 1)]
fn no_such_method() {}

#[isolate(host_access = sdrad::HostAccess::None)]
fn optional(_: Option<&str>) {}

#[isolate]
fn nested(_: Vec<&str>) {}

#[isolate]
fn uncopyable(_: Parser) {}

fn main() {}
