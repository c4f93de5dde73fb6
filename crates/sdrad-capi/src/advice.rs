//! Host or domain: puts an error's advice in the terms of C.

/// Words by which to know a piece of advice, and what takes its place.
/// cbindgen:ignore
const WHOLE: [(&str, &str); 3] = [
    (
        "`Domain::call_mut`",
        "the caller's memory is read-only, its `FILE`s and heap blocks too; return output with \
         `sdrad_call_mut` or `sdrad_call_filter`, or keep the object inside, as from `sdrad_malloc`",
    ),
    (
        "`sdrad::translate`",
        "the host's copy of the code ran, through a function pointer or a virtual function; name the \
         function inside the domain, or make the object there",
    ),
    (
        "`move` closure",
        "with `SDRAD_NO_HOST_ACCESS` a pointer of the caller's leads nowhere; copy input in with \
         `sdrad_call_with`, `sdrad_call_mut` or `sdrad_call_filter`, or use a data domain",
    ),
];

/// Rust's names, and C's. The first that matches counts.
/// cbindgen:ignore
const NAMES: [(&str, &str); 14] = [
    ("; `Policy::learning` finds all rules at once", ""),
    ("`Builder::timeout`", "`timeout_ms`"),
    ("`Builder::cpu_limit`", "`cpu_limit_ms`"),
    ("`Builder::", "`"),
    ("`Backend::Process`", "`SDRAD_BACKEND_PROCESS`"),
    ("`Backend::Pku`", "`SDRAD_BACKEND_PKU`"),
    ("`Backend::Auto`", "`SDRAD_BACKEND_AUTO`"),
    ("`HostAccess::None`", "`SDRAD_NO_HOST_ACCESS`"),
    ("`hardened`", "`SDRAD_HARDENED`"),
    ("`private`", "`SDRAD_PRIVATE`"),
    ("`Grant::pass_on`", "`sdrad_grant_pass_on`"),
    ("`Domain::read_slice`", "`sdrad_read`"),
    ("`sdrad::configure`", "`sdrad_configure`"),
    ("`sdrad::allow_difference", "`sdrad_allow_difference"),
];

/// `text` is an error's, in which a line may have advice.
pub fn for_c(text: &str) -> String {
    let reword = |line: &str| {
        let Some(advice) = line.strip_prefix("  help: ") else { return line.to_owned() };
        let whole = WHOLE.iter().find(|it| advice.contains(it.0)).map_or(advice, |it| it.1);
        NAMES.iter().fold(format!("  help: {whole}"), |line, (rust, c)| line.replace(rust, c))
    };
    text.lines().map(reword).collect::<Vec<_>>().join("\n")
}
