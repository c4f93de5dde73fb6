//! `AnyError` carries any error out, with its sources.

use super::*;

#[derive(Debug)]
struct Layer(&'static str, Option<Box<Layer>>);

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Error for Layer {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self.0 {
            "circle" => Some(self),
            _ => self.1.as_deref().map(|source| source as _),
        }
    }
}

fn layers() -> Layer {
    Layer("upload", Some(Layer("archive", Some(Layer("header\x1b", None).into())).into()))
}

#[test]
fn question_mark_carries_any_error_out_with_its_sources() {
    /// Like `anyhow::Error`, it is no `Error` itself.
    struct Report(Layer);
    impl From<Report> for Box<dyn Error> {
        fn from(report: Report) -> Self {
            report.0.into()
        }
    }
    let mut domain = Domain::new();
    let mut run = |case| {
        let call = || -> Result<u8, AnyError> {
            match case {
                0 => Err(layers())?,
                1 => Err(Box::<dyn Error>::from(layers()))?,
                2 => Err(Report(layers()))?,
                3 => Err(AnyError::from_boxed(layers().into())),
                4 => Err(format!("case {case}"))?,
                5 => Err(Layer("circle", None))?,
                _ => Ok("x".parse()?),
            }
        };
        domain.call(call).unwrap().unwrap_err()
    };
    for case in 0..4 {
        let error = run(case);
        assert_eq!(error.to_string(), "upload");
        assert_eq!(error.source().unwrap().to_string(), "archive");
        assert_eq!(format!("{error:#}"), "upload: archive: header\u{fffd}");
    }
    assert_eq!(run(4).message(), "case 4");
    assert_eq!(run(5).chain().count(), 64);
    assert_eq!(run(6).message(), "invalid digit found in string");
}

#[test]
fn question_mark_passes_the_error_on_in_the_host() {
    let call = || Domain::new().call(|| Err::<(), AnyError>(layers().into()));
    let boxed = || -> Result<(), Box<dyn Error + Send + Sync>> { Ok(call()??) };
    assert_eq!(boxed().unwrap_err().source().unwrap().to_string(), "archive");
    let same = || -> Result<(), AnyError> { call()? };
    assert_eq!(same().unwrap_err().chain().count(), 3);
}

#[test]
fn write_back_that_would_lose_part_of_an_error_is_refused() {
    let domain = &mut Domain::new();
    let mut wrapped = io::Error::other(fmt::Error);
    assert_eq!(domain.call_mut(&mut wrapped, |_| ()).unwrap_err().kind(), InvalidValue);
    assert!(wrapped.get_ref().unwrap().is::<fmt::Error>());

    let mut crash = domain.call(|| -> () { std::process::abort() }).unwrap_err();
    assert_eq!(domain.call_mut(&mut crash, |_| ()).unwrap_err().kind(), InvalidValue);
    assert!(crash.backtrace().is_some());

    let mut plain = [
        domain.call(|| io::Error::other("text")).unwrap(),
        io::Error::from_raw_os_error(libc::EIO),
    ];
    let before = format!("{plain:?}");
    (0..2).for_each(|_| domain.call_mut(&mut plain, |_| ()).unwrap());
    assert_eq!(format!("{plain:?}"), before);
}
