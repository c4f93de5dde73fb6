fn main() {
    let mut domain = sdrad::Domain::new();
    let text = String::from("borrowed");
    let _ = domain.call(|| text.as_str());
    let _ = domain.call(|| main as fn());
}
