//! Host: what a program finds on its stack when it starts.

use std::os::unix::ffi::OsStringExt;

use sdrad_base::os::{self, VdsoWithoutRandom, page_size};
use sdrad_platform::arch::{self, PLATFORM};
use sdrad_platform::program::Program;

const AT_MINSIGSTKSZ: u64 = 51;

/// The entries of the auxiliary vector that an instance gets unchanged from the host.
const INHERITED: [u64; 11] = [
    AT_MINSIGSTKSZ,
    libc::AT_HWCAP,
    libc::AT_HWCAP2,
    libc::AT_PAGESZ,
    libc::AT_CLKTCK,
    libc::AT_PHENT,
    libc::AT_UID,
    libc::AT_EUID,
    libc::AT_GID,
    libc::AT_EGID,
    libc::AT_SECURE,
];

/// The arguments, environment and auxiliary vector that a program starts with.
pub struct StartUp {
    arguments: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
    /// Seeds the stack canary and the pointer guard, which must not be the host's.
    pub(super) random: [u8; 16],
    /// The vDSO and its data have key 0. Without them, libc reads the clock by system calls.
    vdso: Option<usize>,
    /// What the instance is shown in its place. It lies above the strings, at the start of a page.
    vdso_copy: Option<&'static VdsoWithoutRandom>,
}

impl StartUp {
    /// The count, two terminators, and the auxiliary vector with our nine entries.
    const FIXED_WORDS: usize = 3 + 2 * (INHERITED.len() + 9);

    pub fn new(program: &Program, reads_host: bool, variables: Vec<Vec<u8>>) -> StartUp {
        let mut arguments: Vec<Vec<u8>> = std::env::args_os().map(OsStringExt::into_vec).collect();
        arguments.resize(arguments.len().max(1), Vec::new());
        StartUp {
            arguments,
            environment: program.environment(variables),
            random: [0; 16],
            vdso: reads_host.then(|| os::auxiliary(libc::AT_SYSINFO_EHDR)),
            vdso_copy: VdsoWithoutRandom::get().filter(|_| reads_host),
        }
    }

    fn table_size(&self) -> usize {
        8 * (StartUp::FIXED_WORDS + self.arguments.len() + self.environment.len())
    }

    pub(super) fn size(&self) -> usize {
        let strings: usize =
            self.arguments.iter().chain(&self.environment).map(|s| s.len() + 1).sum();
        let vdso = self.vdso_copy.map_or(0, |copy| page_size() + copy.size());
        self.table_size() + self.random.len() + PLATFORM.len() + strings + vdso
    }

    /// The bytes that belong at `sp`.
    pub(super) fn lay_out(&self, sp: usize, placed: &[(u64, usize); 4]) -> Vec<u8> {
        let data_start = sp + self.table_size();
        let mut data: Vec<u8> = [&self.random[..], PLATFORM].concat();
        let mut table = vec![self.arguments.len()];
        for list in [&self.arguments, &self.environment] {
            for string in list {
                table.push(data_start + data.len());
                data.extend(string.iter().chain(&[0]));
            }
            table.push(0);
        }
        let inherited =
            INHERITED.into_iter().map(|key| (key, arch::for_instance(key, os::auxiliary(key))));
        let ours: [(u64, usize); 3] = [
            (libc::AT_RANDOM, data_start),
            (libc::AT_PLATFORM, data_start + self.random.len()),
            (libc::AT_EXECFN, table[1]),
        ];
        let copy = self.vdso_copy.map(|copy| {
            let address = os::page_up(data_start + data.len());
            data.resize(address - data_start, 0);
            data.extend(copy.placed_at(address));
            address
        });
        let vdso = copy.or(self.vdso).map(|address| (libc::AT_SYSINFO_EHDR, address));
        let known = inherited.filter(|&(key, value)| value != 0 || key != AT_MINSIGSTKSZ);
        table.extend(
            known
                .chain(vdso)
                .chain(ours)
                .chain(*placed)
                .flat_map(|(key, value)| [key as usize, value]),
        );
        table.resize(self.table_size() / 8, 0);
        table.into_iter().flat_map(usize::to_ne_bytes).chain(data).collect()
    }
}
