use sdrad::Transfer;

#[derive(Transfer)]
pub struct Private {
    pub start: *const u8,
    pub(crate) length: usize,
}

#[derive(Transfer)]
#[non_exhaustive]
pub struct Token;

#[derive(Transfer)]
#[transfer(no_invariants)]
pub struct NotUnsafe(u8);

#[derive(Transfer)]
pub struct Owner<T>(pub *mut T);

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {}
}

#[derive(Transfer)]
pub enum Descriptor {
    Open(i32),
    Closed,
}

impl Drop for Descriptor {
    fn drop(&mut self) {}
}

fn main() {}
