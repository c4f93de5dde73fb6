pub struct Canceller;
impl Canceller { pub fn cancel(&self) {} }
impl super::Domain { pub fn canceller(&self)->Canceller{Canceller} pub(crate) fn stopper(&self)->Canceller{Canceller} pub(crate) fn end_loan(&mut self){} }
