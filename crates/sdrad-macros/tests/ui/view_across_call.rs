fn main() -> Result<(), sdrad::Error> {
    let mut domain = sdrad::Domain::new();
    let buffer = domain.buffer(16)?;
    let view = domain.view(&buffer)?;
    domain.call(|| ())?;
    println!("{view:?}");
    Ok(())
}
