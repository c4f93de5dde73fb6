fn main() {
    let mut domain = sdrad::Domain::new();
    let _ = domain.call_using(7_u8, |_| ());
}
