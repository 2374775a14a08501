//! Turns the outcome of a request into a status code and the words that go with it.

use std::borrow::Cow;
use std::io;

use rustix::io::Errno;

pub const OK: u32 = 0;
pub const EOF: u32 = 1;
pub const NO_SUCH_FILE: u32 = 2;
pub const PERMISSION_DENIED: u32 = 3;
pub const FAILURE: u32 = 4;
pub const BAD_MESSAGE: u32 = 5;
pub const UNSUPPORTED: u32 = 8;

pub struct Status {
    pub code: u32,
    pub message: Cow<'static, str>,
}

impl Status {
    pub const SUCCESS: Self = Self::new(OK, "Success");
    pub const END_OF_FILE: Self = Self::new(EOF, "End of file");

    pub const fn new(code: u32, message: &'static str) -> Self {
        Self {
            code,
            message: Cow::Borrowed(message),
        }
    }
}

impl From<io::Error> for Status {
    fn from(error: io::Error) -> Self {
        let code = match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::NOTDIR | Errno::BADF | Errno::LOOP) => NO_SUCH_FILE,
            Some(Errno::PERM | Errno::ACCESS | Errno::FAULT) => PERMISSION_DENIED,
            Some(Errno::NAMETOOLONG | Errno::INVAL) => BAD_MESSAGE,
            Some(Errno::NOSYS) => UNSUPPORTED,
            // std refuses a name with a NUL in it before the kernel is asked.
            None if error.kind() == io::ErrorKind::InvalidInput => BAD_MESSAGE,
            _ => FAILURE,
        };
        let mut message = error.to_string();
        if let Some(suffix) = message.rfind(" (os error") {
            message.truncate(suffix);
        }
        Self {
            code,
            message: message.into(),
        }
    }
}

impl From<Errno> for Status {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}
