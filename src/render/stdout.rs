//! Standard output. A reader that goes away is no error: the command finishes, and keeps its verdict.

use std::cell::Cell;
use std::io::{self, ErrorKind, Write};
use std::rc::Rc;

use netdoc_linux::signals;

pub(super) struct Stdout {
    pub(super) is_closed: Rc<Cell<bool>>,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_closed.get() {
            return Ok(bytes.len());
        }
        match nix::unistd::write(io::stdout(), bytes).map_err(io::Error::from) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.is_closed.set(true);
                signals::note_output_closed();
                Ok(bytes.len())
            }
            written => written.inspect(|_| signals::note_output_written()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
