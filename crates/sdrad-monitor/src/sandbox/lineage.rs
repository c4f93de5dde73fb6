//! Host: makes a child domain's sandbox, with no more rights or resources than its parent has.

use std::sync::Arc;

use sdrad_abi::mode::HostAccess;
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::Options;

use crate::instance::Lineage;
use crate::sandbox::Sandbox;
use crate::task::Task;

/// How many levels of children there can be below a domain of the host's.
const MAX_DEPTH: usize = 16;
/// How many descendants a domain of the host's can have at once, at all levels together.
const MAX_DESCENDANTS: usize = 64;

pub fn child_of(task: &Task, asked: Options) -> Result<Sandbox, Error> {
    let (parent, own) = (Arc::clone(&task.instance), task.instance.family.config());
    let outer = own.lineage.clone();
    if outer.as_ref().is_some_and(|it| it.ancestors().count() >= MAX_DEPTH) {
        let what = format!("domains are nested more than {MAX_DEPTH} deep");
        return Err(Error::new(ErrorKind::ResourceLimit, what).help("bound the recursion"));
    }
    let census = Arc::clone(outer.as_ref().map_or(&parent.family.census, |it| &it.census));
    if Arc::strong_count(&census) > MAX_DESCENDANTS + 1 {
        let what = format!("a domain has more than {MAX_DESCENDANTS} live descendants");
        return Err(Error::new(ErrorKind::ResourceLimit, what).help("drop those that are done"));
    }
    let mode = sdrad_platform::mode_for_child(&own.shape.isolation, asked.mode)?;
    let mut visible = Vec::new();
    if asked.mode.host_access == HostAccess::ReadOnly {
        visible.extend(parent.discloses().then(|| Arc::clone(parent.space())));
        visible.extend(outer.iter().flat_map(|it| it.visible.iter().cloned()));
    }
    let rules = match (asked.policy, &task.rules) {
        (None, None) => None,
        (policy, outer) => Some(Arc::new(policy.unwrap_or_default().within(outer.clone())?)),
    };
    let (meters, address_space) = (parent.mappings().meters.list.clone(), own.shape.address_space);
    let stack_size = asked.stack_size.min(own.shape.stack_size.max(Options::DEFAULT.stack_size));
    let options = Options {
        mode,
        stack_size,
        limits: asked.limits.within(own.limits),
        policy: None,
        forwards_logs: if own.shape.forwards_logs { asked.forwards_logs } else { Some(false) },
        ..asked
    };
    let lineage = Lineage { parent, outer, visible, rules, meters, address_space, census };
    let mut child =
        Sandbox { lineage: Some(Arc::new(lineage)), ..Sandbox::new(options, Vec::new()) };
    child.terms.get_or_insert_default().streams = own.streams;
    Ok(child)
}
