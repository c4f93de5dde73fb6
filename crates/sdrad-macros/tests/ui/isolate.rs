use sdrad::isolate;

#[isolate]
async fn asynchronous() {}

#[isolate]
const fn constant() {}

struct Parser;

impl Parser {
    #[isolate]
    fn method(&self) {}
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

#[isolate]
fn two(_: &mut u8, _: &mut u8) {}

#[isolate]
fn nested(_: Vec<&str>) {}

#[isolate]
fn uncopyable(_: Parser) {}

fn main() {}
