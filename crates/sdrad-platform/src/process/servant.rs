//! Host: gives orders to a thread of the child that makes system calls for the host.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use sdrad_base::os::{self, Errno};
use sdrad_sys::child::{Orders, TURN_CHILD};
use sdrad_sys::layout::{ORDERS_DATA, ORDERS_MOST, ORDERS_SIZE, RECEIPT_BIAS, RECEIPT_SHIFT};

use super::channel::Channel;
use crate::arch::features;

/// A system call's number and arguments.
pub type Order = [usize; 7];

pub const MOST: usize = ORDERS_MOST;
/// How many numbers an order can have.
pub const NUMBERS: u32 = (1 << 15) - 1;
/// The second half of the data holds the filter.
const DATA: usize = (ORDERS_SIZE - ORDERS_DATA) / 2;

/// Missing arguments are zero.
pub fn order(number: c_long, arguments: &[usize]) -> Order {
    let mut order = [number as usize, 0, 0, 0, 0, 0, 0];
    order[1..=arguments.len()].copy_from_slice(arguments);
    order
}

/// The result that a receipt tells, if it is for the order `number`.
pub fn read_receipt(offset: i64, number: u32) -> Option<Result<usize, Errno>> {
    let result = (offset & ((1 << RECEIPT_SHIFT) - 1)) as isize - RECEIPT_BIAS as isize;
    (offset >> RECEIPT_SHIFT == number.into()).then(|| os::check(result))
}

#[derive(Clone)]
pub struct Servant {
    orders: usize,
    pub reply: Channel,
}

impl Servant {
    /// # Safety
    /// The page at `orders` is mapped for as long as `reply` is, under the same key.
    pub unsafe fn new(orders: usize, reply: Channel) -> Servant {
        Servant { orders, reply }
    }

    pub fn address(&self) -> usize {
        self.orders
    }

    fn pointer(&self) -> *mut Orders {
        ptr::with_exposed_provenance_mut(self.orders)
    }

    /// Makes the page ready for a new thread. The first of a process `watches_host`.
    pub fn open(&self, watches_host: bool, filter: Option<&[u64]>) {
        let filter = filter.map_or(0, |steps| {
            let at = self.data() + DATA;
            self.put(at, &super::filter::program(at, steps));
            at
        });
        // SAFETY: the page is mapped, and no thread serves it.
        unsafe {
            let orders = &mut *self.pointer();
            (orders.reply, orders.filter, orders.receipt) = (self.reply.address(), filter, -1);
            orders.host = if watches_host { os::pid() } else { 0 };
            (orders.scrub, orders.patience) = (features::registers_to_scrub(), [1, 0]);
            orders.number.store(0, SeqCst);
        }
    }

    pub fn last_number(&self) -> u32 {
        // SAFETY: the page is mapped.
        unsafe { (*self.pointer()).number.load(SeqCst) }
    }

    /// Where [`Servant::post`] puts its data.
    pub fn data(&self) -> usize {
        self.orders + ORDERS_DATA
    }

    fn put(&self, address: usize, words: &[u64]) {
        assert!(size_of_val(words) <= DATA);
        // SAFETY: they fit, and no reference points into the page.
        unsafe { os::copy(address, os::address_of(words), size_of_val(words)) };
    }

    /// `number` differs from that of the last order, which has been carried out. `receipt` is the
    /// servant's number for the file that is to tell the result, if any.
    pub fn post(&self, number: u32, calls: &[Order], data: &[u64], receipt: Option<c_int>) {
        assert!((1..=MOST).contains(&calls.len()));
        self.put(self.data(), data);
        self.reply.turn().store(TURN_CHILD, SeqCst);
        // SAFETY: the page is mapped, and the calls fit.
        unsafe {
            let orders = self.pointer();
            (&raw mut (*orders).calls).cast::<Order>().copy_from(calls.as_ptr(), calls.len());
            (&raw mut (*orders).count).write_volatile(calls.len() as u32);
            (&raw mut (*orders).receipt).write_volatile(receipt.unwrap_or(-1));
            (*orders).number.store(number, SeqCst);
        }
        self.wake();
    }

    /// A thread of the domain may wait on the same word, so this wakes all.
    pub fn wake(&self) {
        os::wake_futex(self.orders, i32::MAX as _);
    }
}
