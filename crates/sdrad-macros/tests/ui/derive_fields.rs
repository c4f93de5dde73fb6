use sdrad::Transfer;

#[derive(Transfer)]
pub union Either {
    pub number: u8,
    pub flag: bool,
}

#[derive(Transfer)]
pub struct Borrowing<'a> {
    pub names: Vec<&'a str>,
}

#[derive(Transfer)]
pub struct Calling {
    pub function: extern "C" fn(),
}

fn main() {}
