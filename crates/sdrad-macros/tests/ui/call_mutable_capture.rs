fn main() {
    let mut output = Vec::new();
    let _ = sdrad::Domain::new().call(|| output.push(1));
}
