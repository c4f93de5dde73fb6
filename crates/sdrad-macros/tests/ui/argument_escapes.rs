fn main() {
    let mut domain = sdrad::Domain::new();
    let _ = domain.create_using("copied", |text| text);
}
