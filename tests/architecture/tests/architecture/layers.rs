//! Dependencies point down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use toml::de::DeTable;

use crate::source::{self, File};

/// What each crate may depend on, lowest first, without the prefix `sdrad-`.
const ALLOWED: &[(&str, &[&str])] = &[
    ("sys", &[]),
    ("scan", &[]),
    ("macros", &[]),
    ("base", &["sys", "scan"]),
    ("abi", &["sys", "base"]),
    // Of `sys`, this and `sdrad` use only its word that the target has a back end.
    ("policy", &["sys", "base", "abi"]),
    // What runs inside a domain cannot name the platform or the monitor.
    ("guest", &["sys", "base", "abi", "policy"]),
    ("platform", &["sys", "scan", "base", "abi"]),
    ("monitor", &["sys", "scan", "base", "abi", "policy", "guest", "platform"]),
    ("sdrad", &["sys", "macros", "base", "abi", "policy", "guest", "platform", "monitor"]),
    ("capi", &["base", "sdrad"]),
    ("cli", &["scan", "base", "sdrad"]),
];

fn short(name: &str) -> &str {
    name.strip_prefix("sdrad-").unwrap_or(name)
}

#[test]
fn crates_depend_only_on_what_is_allowed() {
    for (name, folder) in source::crates() {
        let place = ALLOWED.iter().position(|row| row.0 == short(&name));
        let place = place.unwrap_or_else(|| panic!("{name} has no row"));
        let text = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let manifest = DeTable::parse(&text).unwrap().into_inner();
        let targets = manifest.get("target").and_then(|it| it.get_ref().as_table());
        let targets =
            targets.into_iter().flat_map(|it| it.values()).filter_map(|it| it.get_ref().as_table());
        let own = (targets.chain([&manifest]))
            .filter_map(|part| part.get("dependencies")?.get_ref().as_table())
            .flat_map(|table| table.keys())
            .map(|key| &**key.get_ref())
            .filter(|it| it.starts_with("sdrad"));
        for used in own.map(short) {
            assert!(ALLOWED[place].1.contains(&used), "{name} may not depend on {used}");
            assert!(ALLOWED[..place].iter().any(|row| row.0 == used), "{used} lies above {name}");
        }
    }
}

type Graph = BTreeMap<String, BTreeSet<String>>;

fn leading_word(text: &str) -> &str {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
}

/// The first segment of each path that `tree`, which is what follows a `::`, stands for.
fn first_segments(tree: &str) -> Vec<&str> {
    if !tree.starts_with('{') {
        return vec![leading_word(tree)];
    }
    let (mut segments, mut depth) = (Vec::new(), 0);
    for (at, character) in tree.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (character, depth) {
            (_, 0) => break,
            ('{' | ',', 1) => segments.push(leading_word(tree[at + 1..].trim_start())),
            _ => {}
        }
    }
    segments
}

/// Which top-level modules of one crate name which others. A name that `lib.rs` exports counts for
/// the module that it comes from.
fn module_graph(files: &[&File]) -> Graph {
    let joined = |file: &File| file.code().collect::<Vec<_>>().join(" ");
    let modules: BTreeSet<_> = files.iter().map(|file| leading_word(&file.path)).collect();
    let exports = files
        .iter()
        .find(|file| file.path == "lib.rs")
        .map(|file| joined(file))
        .unwrap_or_default();
    let origin = |name: &str| {
        let has_name =
            |tree: &&str| tree.split(|it: char| " {},:".contains(it)).any(|it| it == name);
        let trees = exports.split(';').filter_map(|it| Some(it.split_once("pub use ")?.1));
        let exported = trees
            .filter(has_name)
            .map(|tree| leading_word(tree.trim_start_matches("crate::")))
            .next();
        modules.get(name).or_else(|| modules.get(exported?)).map(|it| it.to_string())
    };
    let mut graph = Graph::new();
    for file in files.iter().filter(|file| !["lib.rs", "main.rs"].contains(&&*file.path)) {
        let (module, code) = (leading_word(&file.path), joined(file));
        let depth = file.path.trim_end_matches("/mod.rs").split('/').count();
        for root in ["crate::".to_owned(), "super::".repeat(depth)] {
            let named = code.split(&root).skip(1).flat_map(first_segments).filter_map(origin);
            graph.entry(module.to_owned()).or_default().extend(named.filter(|it| it != module));
        }
    }
    graph
}

/// What is left when modules that lie on no circle have been taken away.
fn circles(mut graph: Graph) -> Graph {
    let is_outside = |graph: &Graph, name: &String| {
        graph[name].is_empty() || !graph.values().any(|used| used.contains(name))
    };
    while let Some(name) = graph.keys().find(|name| is_outside(&graph, name)).cloned() {
        graph.remove(&name);
        graph.values_mut().for_each(|used| _ = used.remove(&name));
    }
    graph
}

#[test]
fn no_crate_has_a_circle_of_modules() {
    let all = source::files();
    let mut found = BTreeMap::new();
    for (name, _) in source::crates() {
        let files: Vec<_> = all.iter().filter(|file| file.package == name).collect();
        found.insert(name, circles(module_graph(&files)));
    }
    found.retain(|_, graph| !graph.is_empty());
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn circle_is_found_however_it_is_spelt() {
    let file = |path: &str, text: &str| File {
        package: String::new(),
        path: path.into(),
        text: text.into(),
    };
    let (lib, low) = (file("lib.rs", "pub use high::{Other, Thing};"), file("low/mod.rs", ""));
    let high = file("high.rs", "use crate::low;");
    for (text, is_circle) in [
        ("use crate::high::Thing;", true),
        ("use crate::{low::{a, b},\n high};", true),
        ("fn f(_: crate::Thing) {}", true),
        ("use super::super::high;", true),
        ("use super::high; // crate::high", false),
    ] {
        let graph = module_graph(&[&lib, &low, &high, &file("low/part.rs", text)]);
        assert_eq!(!circles(graph).is_empty(), is_circle, "{text}");
    }
}
