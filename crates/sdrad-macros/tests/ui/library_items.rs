#[sdrad::library]
mod unnamed {}

#[sdrad::library(Library)]
fn function() {}

macro_rules! computed {
    () => {
        "/dev/null"
    };
}

#[sdrad::library(Library)]
mod hidden_path {
    include!(computed!());
}

fn main() {}
