//! Host: finds a file's libraries by the rules of `ld.so`. Nothing is run, as it can be by `ldd`.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sdrad_base::os::FileId;
use sdrad_scan::{Error, Needs, Source};

use super::file;
use super::report::Report;
use super::search_path::{self, System};

/// A file in the list that `ld.so` would build.
struct Object {
    path: PathBuf,
    id: FileId,
    needs: Rc<Needs>,
    /// What `$ORIGIN` stands for in this file's paths.
    origin: PathBuf,
    /// The object that needed it first.
    parent: Option<usize>,
}

pub struct Loader {
    system: System,
    needs: HashMap<FileId, Rc<Needs>>,
    /// The errors reported so far, since many files may need the same broken library.
    reported: HashSet<(PathBuf, String)>,
}

impl Loader {
    pub fn new() -> Loader {
        Loader { system: System::new(), needs: HashMap::new(), reported: HashSet::new() }
    }

    /// Everything that is loaded along with `root`, directly or not.
    pub fn libraries(&mut self, root: &Path, report: &mut Report) -> Vec<(PathBuf, FileId)> {
        let mut objects = match self.load(root, None) {
            Ok(object) => vec![object],
            Err(error) => {
                report.error(root.display(), format_args!("cannot list its libraries: {error}"));
                return Vec::new();
            }
        };
        // A name that is loaded is not searched for again, whoever needs it.
        let mut names = HashSet::new();
        if let Some(interpreter) = objects[0].needs.interpreter.clone() {
            // A program's origin comes from /proc/self/exe, in which links are resolved.
            objects[0].origin = folder_of(&fs::canonicalize(root).unwrap_or_else(|_| root.into()));
            names.extend(interpreter.file_name().map(OsString::from));
            match self.load(&interpreter, None) {
                Ok(object) => objects.push(object),
                Err(error) => {
                    let what = format!("its interpreter {}: {error}", interpreter.display());
                    report.error(root.display(), what);
                }
            }
        } else {
            names.extend(root.file_name().map(OsString::from));
        }

        let mut index: usize = 0;
        while let Some(needs) = objects.get(index).map(|object| Rc::clone(&object.needs)) {
            for name in &needs.libraries {
                let name = self.system.expand(name, &objects[index].origin);
                if !names.insert(name.clone()) {
                    continue;
                }
                match self.find(&name, index, &objects) {
                    Ok(found) if objects.iter().any(|object| object.id == found.id) => {}
                    Ok(found) => objects.push(found),
                    Err(what) => {
                        if self.reported.insert((objects[index].path.clone(), what.clone())) {
                            report.error(objects[index].path.display(), what);
                        }
                    }
                }
            }
            index += 1;
        }
        objects.into_iter().skip(1).map(|object| (object.path, object.id)).collect()
    }

    fn find(&mut self, name: &OsStr, parent: usize, objects: &[Object]) -> Result<Object, String> {
        let mut denied = None;
        for path in self.candidates(name, &objects[parent], objects) {
            let failure = |error: &Error| format!("needs {}: {error}", path.display());
            match self.load(&path, Some(parent)) {
                Ok(object) => return Ok(object),
                // `ld.so` skips foreign files, and stops at any other that it cannot use.
                Err(Error::Foreign(_)) => {}
                Err(ref error @ Error::Io(ref cause)) => match cause.raw_os_error() {
                    Some(libc::ENOENT | libc::ENOTDIR) => {}
                    Some(libc::EACCES) => denied = denied.or_else(|| Some(failure(error))),
                    _ => return Err(failure(error)),
                },
                Err(error) => return Err(failure(&error)),
            }
        }
        Err(denied.unwrap_or_else(|| {
            let name = name.display();
            format!("needs {name}, which was not found; install it, or set LD_LIBRARY_PATH")
        }))
    }

    /// The paths that `ld.so` would try for a library of `object`, in order.
    fn candidates(&self, name: &OsStr, object: &Object, objects: &[Object]) -> Vec<PathBuf> {
        if name.as_encoded_bytes().contains(&b'/') {
            return vec![name.into()];
        }
        let mut folders = Vec::new();
        // DT_RPATH is inherited. DT_RUNPATH is not, and cancels it.
        if object.needs.runpath.is_empty() {
            let chain = std::iter::successors(Some(object), |child| Some(&objects[child.parent?]));
            for ancestor in chain.filter(|ancestor| ancestor.needs.runpath.is_empty()) {
                folders.extend(self.system.folders(&ancestor.needs.rpath, &ancestor.origin));
            }
        }
        folders.extend(self.system.folders(&search_path::environment(), &objects[0].origin));
        folders.extend(self.system.folders(&object.needs.runpath, &object.origin));
        self.system.candidates(name, &folders)
    }

    fn load(&mut self, path: &Path, parent: Option<usize>) -> Result<Object, Error> {
        let file = file::open(path)?;
        let id = FileId::from(&file.metadata().map_err(Error::Io)?);
        let needs = match self.needs.get(&id) {
            Some(needs) => Rc::clone(needs),
            None => Rc::new(sdrad_scan::needs(Source::File(&file))?),
        };
        self.needs.insert(id, Rc::clone(&needs));
        Ok(Object { path: path.into(), id, needs, origin: folder_of(path), parent })
    }
}

fn folder_of(path: &Path) -> PathBuf {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")).into()
}
