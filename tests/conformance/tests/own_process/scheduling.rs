//! The affinity, priority and NUMA policy of its threads.

use std::mem::zeroed;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use common::{crash, eventually, inside};
use libc::*;
use sdrad::{Domain, ErrorKind, Policy};
use sdrad_fixtures::in_child;

use crate::threads::beside;
use crate::{error, outcome, same};

fn cpus() -> Vec<usize> {
    unsafe {
        let mut set = zeroed();
        assert_eq!(sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set), 0);
        (0..CPU_SETSIZE as usize).filter(|cpu| CPU_ISSET(*cpu, &set)).collect()
    }
}

fn pin(tid: i32, cpu: usize) -> i64 {
    unsafe {
        let mut set = zeroed();
        CPU_SET(cpu, &mut set);
        outcome(sched_setaffinity(tid, size_of::<cpu_set_t>(), &set))
    }
}

#[test]
fn affinity_holds_for_its_thread_and_is_inherited() {
    let last = *cpus().last().unwrap();
    same((0, vec![last], vec![last], error(EINVAL)), || {
        (pin(0, last), cpus(), thread::spawn(cpus).join().unwrap(), pin(0, 1023))
    });
}

#[test]
fn affinity_lasts_from_call_to_call_and_ends_with_a_reset() {
    let (all, mut domain) = (cpus(), Domain::new());
    for &cpu in all.iter().take(4) {
        domain.call(|| pin(0, cpu)).unwrap();
        assert_eq!(cpus(), all);
        assert_eq!(domain.call(|| unsafe { sched_getcpu() }).unwrap(), cpu as i32);
    }
    domain.reset().unwrap();
    assert_eq!(domain.call(cpus).unwrap(), all);
}

#[test]
fn priority_and_policy_are_each_threads_own() {
    same([19, 19, SCHED_BATCH, SCHED_OTHER, 0], || unsafe {
        let nice = || getpriority(PRIO_PROCESS, 0);
        assert_eq!(setpriority(PRIO_PROCESS, gettid() as u32, 19), 0);
        let batch = |other| assert_eq!(pthread_setschedparam(other, SCHED_BATCH, &zeroed()), 0);
        let (mut attributes, mut explicit) = zeroed();
        pthread_attr_init(&mut attributes);
        pthread_attr_setinheritsched(&mut attributes, PTHREAD_EXPLICIT_SCHED);
        pthread_attr_setschedpolicy(&mut attributes, SCHED_OTHER);
        extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
            null_mut()
        }
        let created = pthread_create(&mut explicit, &attributes, nothing, null_mut());
        let others = beside(batch, || sched_getscheduler(0)).1;
        [nice(), thread::spawn(nice).join().unwrap(), others, sched_getscheduler(0), created]
    });
}

#[test]
fn scheduling_of_the_hosts_threads_is_out_of_reach() {
    let change = |tid: i32| unsafe {
        [
            pin(tid, cpus()[0]),
            outcome(setpriority(PRIO_PROCESS, tid as u32, 19)),
            outcome(sched_setscheduler(tid, SCHED_BATCH, &zeroed())),
        ]
    };
    in_child(|| {
        let attempt = move || {
            let tid = unsafe { gettid() };
            assert_eq!(inside(|| change(tid)), [error(EPERM); 3]);
            assert_eq!(inside(|| outcome(unsafe { setpriority(PRIO_PGRP, 0, 19) })), error(EPERM));
            assert_eq!(change(tid), [0; 3]);
        };
        thread::spawn(attempt).join().unwrap();
    })
    .assert_finished();
}

#[test]
fn narrow_policy_gives_no_thread_a_higher_priority() {
    let rise = || unsafe {
        [
            outcome(setpriority(PRIO_PROCESS, 0, -20)),
            outcome(sched_setscheduler(0, SCHED_FIFO, &sched_param { sched_priority: 1 })),
        ]
    };
    let mut domain = Domain::builder().policy(Policy::deny_all().allow_threads()).build().unwrap();
    let results = domain.call(|| thread::spawn(rise).join().unwrap()).unwrap();
    assert_eq!(results, [error(EACCES), error(EPERM)]);
}

#[test]
fn numa_calls_work_on_its_own_memory_only() {
    let bind =
        |page: usize| outcome(unsafe { syscall(SYS_mbind, page, 4096, MPOL_DEFAULT, 0, 0, 0) });
    let ask = || unsafe {
        let (mut mode, mut nodes) = (-1, [0_u64; 16]);
        let got = outcome(syscall(SYS_get_mempolicy, &mut mode, &mut nodes, 1024, 0, 0));
        (got, mode, bind(common::map_private(4096)))
    };
    assert_eq!(inside(ask), ask());
    let hosts = common::map_private(4096);
    let read = || outcome(unsafe { syscall(SYS_get_mempolicy, 0, hosts, 1024, 0, 0) });
    assert_eq!(inside(|| [bind(hosts), read()]), [error(EFAULT); 2]);
}

#[test]
fn runtimes_own_thread_does_not_inherit_a_domains_scheduling() {
    in_child(|| unsafe {
        let (all, mut domain) = (cpus(), Domain::new());
        let start_timer =
            || (pin(0, cpus()[0]), sched_setscheduler(0, SCHED_IDLE, &zeroed()), alarm(1000));
        domain.call(|| thread::spawn(start_timer).join().unwrap()).unwrap();
        let is_timers = |task: &std::path::PathBuf| {
            std::fs::read(task.join("comm")).is_ok_and(|it| it == b"sdrad-timers\n")
        };
        let find = || {
            std::fs::read_dir("/proc/self/task")
                .unwrap()
                .map(|it| it.unwrap().path())
                .find(is_timers)
        };
        common::eventually(|| find().is_some());
        let tid = find().unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap();
        let mut set = zeroed();
        sched_getaffinity(tid, size_of::<cpu_set_t>(), &mut set);
        assert_eq!((CPU_COUNT(&set) as usize, sched_getscheduler(tid)), (all.len(), SCHED_OTHER));
    })
    .assert_finished();
}

/// The folders in `/proc` of the running threads of this process and its children that have `nice`.
fn running_at(nice: &str) -> Vec<PathBuf> {
    let list =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let own = std::process::id().to_string();
    let fits = |task: &PathBuf| {
        let stat = fs::read_to_string(task.join("stat")).unwrap_or_default();
        let fields: Vec<_> = stat.rsplit(") ").next().unwrap().split(' ').collect();
        let is_ours = task.starts_with(format!("/proc/{own}")) || fields.get(1) == Some(&&*own);
        // It has used a tenth of a second, as no thread does that only waits for another.
        is_ours && fields[0] == "R" && fields[16] == nice && fields[11].parse::<u32>().unwrap() > 10
    };
    list("/proc".into()).flat_map(|process| list(process.join("task"))).filter(fits).collect()
}

fn prefer_node_0() -> i64 {
    outcome(unsafe { syscall(SYS_set_mempolicy, MPOL_PREFERRED, &1_u64, 64) })
}

fn memory_policy() -> i32 {
    let mut mode = -1;
    unsafe { syscall(SYS_get_mempolicy, &mut mode, 0, 0, 0, 0) };
    mode
}

#[test]
fn kernel_runs_the_code_at_the_priority_that_it_set_until_a_reset() {
    in_child(|| {
        // Nobody may raise a priority again.
        unsafe {
            _ = (setrlimit(RLIMIT_NICE, &zeroed()), setuid(65534), prctl(PR_SET_DUMPABLE, 1))
        };
        let (mut domain, is_seen) = (Domain::new(), AtomicBool::new(false));
        let spin = || {
            while !is_seen.load(SeqCst) {
                std::hint::spin_loop()
            }
        };
        let lower = || (unsafe { nice(1) }, prefer_node_0());
        let own = unsafe { getpriority(PRIO_PROCESS, 0) };
        let watch = |domain: &mut Domain, call: &(dyn Fn(&mut Domain) + Sync), nice: i32| {
            is_seen.store(false, SeqCst);
            thread::scope(|scope| {
                let look = scope.spawn(|| {
                    let mut found = Vec::new();
                    let is_other =
                        |task: &PathBuf| !task.ends_with(unsafe { gettid() }.to_string());
                    eventually(|| {
                        found =
                            running_at(&nice.to_string()).into_iter().filter(is_other).collect();
                        !found.is_empty()
                    });
                    // A kernel without NUMA has no such file.
                    let maps = fs::read_to_string(found[0].join("numa_maps"));
                    is_seen.store(true, SeqCst);
                    maps.map_or(nice != own, |it| it.lines().next().unwrap().contains("prefer"))
                });
                call(domain);
                assert_eq!(look.join().unwrap(), nice != own);
            });
        };
        let in_thread = || thread::scope(|scope| scope.spawn(|| (lower(), spin())).join().unwrap());
        watch(&mut domain, &|it| _ = it.call(in_thread).unwrap(), own + 1);
        watch(
            &mut domain,
            &|it| it.call(|| thread::scope(|it| drop(it.spawn(spin)))).unwrap(),
            own,
        );
        watch(&mut domain, &|it| _ = it.call(|| (lower(), spin())).unwrap(), own + 1);
        watch(&mut domain, &|it| it.call(spin).unwrap(), own + 1);
        assert_eq!(unsafe { getpriority(PRIO_PROCESS, 0) }, own);
        crash(&mut domain);
        watch(&mut domain, &|it| it.call(spin).unwrap(), own);
    })
    .assert_finished();
}

#[test]
fn numa_policy_is_inherited_and_is_part_of_a_snapshot() {
    let natively = thread::spawn(|| (prefer_node_0(), memory_policy())).join().unwrap();
    same((natively, natively.1), || {
        ((prefer_node_0(), memory_policy()), thread::spawn(memory_policy).join().unwrap())
    });
    let (mut domain, hosts) = (Domain::new(), memory_policy());
    domain.call(prefer_node_0).unwrap();
    crash(&mut domain);
    assert_eq!(domain.call(memory_policy).unwrap(), hosts);
    domain.call(prefer_node_0).unwrap();
    domain.checkpoint().unwrap();
    crash(&mut domain);
    assert_eq!((domain.call(memory_policy).unwrap(), memory_policy()), (natively.1, hosts));
}

#[test]
fn caller_with_a_priority_of_its_own_has_callbacks_children_and_a_timeout() {
    let timeout = std::time::Duration::from_secs(if common::is_emulated() { 10 } else { 1 });
    let mut domain = Domain::builder().timeout(timeout).build().unwrap();
    let own = thread::current().id();
    sdrad::with_callback(
        |()| thread::current().id() == own,
        |callback| {
            let body = || {
                assert_eq!(unsafe { setpriority(PRIO_PROCESS, 0, 19) }, 0);
                (callback.call(()), inside(|| 7), unsafe { getpriority(PRIO_PROCESS, 0) })
            };
            assert_eq!(domain.call(body).unwrap(), (true, 7, 19));
            assert_eq!(domain.call(body).unwrap(), (true, 7, 19));
        },
    );
    assert_eq!(domain.call(|| unsafe { pause() }).unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn caller_with_a_priority_of_its_own_still_knows_the_hosts_stack_and_locks() {
    let (mut domain, data) = (Domain::new(), sdrad::DataDomain::new(4096).unwrap());
    let grant = data.grant(&mut domain, sdrad::Access::Write).unwrap();
    let _held = data.lock(0).unwrap();
    let lower = || unsafe { setpriority(PRIO_PROCESS, 0, 19) };
    let locked = domain.call(|| (lower(), grant.lock(0).map(drop)).1).unwrap();
    assert_eq!(locked.unwrap_err().kind(), ErrorKind::Busy);
    let local = 0_u8;
    let store = || unsafe { sdrad_fixtures::fx_store(&raw const local as usize, 1) };
    assert_eq!(domain.call(store).unwrap_err().place(), Some(sdrad::Place::HostStack));
}
