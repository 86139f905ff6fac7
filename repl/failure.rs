//! Why the command gives up.

use std::fmt::Display;
use std::io::Write;

pub struct Failure {
    status: u8,
    pub message: String,
}

impl Failure {
    pub fn usage(message: impl Display) -> Self {
        Self {
            status: 2,
            message: message.to_string(),
        }
    }

    pub fn error(message: impl Display) -> Self {
        Self {
            status: 1,
            message: message.to_string(),
        }
    }

    /// Prints it, and gives the exit status.
    pub fn report(self) -> u8 {
        let _ = std::io::stderr().write_all(&crate::console::diagnostic(&self.message));
        self.status
    }
}

impl From<tracelua_engine::Error> for Failure {
    fn from(error: tracelua_engine::Error) -> Self {
        Self::error(error)
    }
}
