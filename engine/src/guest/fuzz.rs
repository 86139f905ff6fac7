//! A stub that says what a fuzzer tells it to.

use std::io::{self, Cursor, Read, Write};
use std::time::Duration;

use super::cpu;
use super::image::{Image, Symbols};
use super::link::{Fault, Link, Socket, frame};
use super::stub::Stub;
use crate::symbols::kernel::KernelSymbols;

/// Each line is one packet, after a receipt.
pub(crate) fn converse(lines: &[u8]) {
    let packets = lines.split(|&byte| byte == b'\n').map(frame);
    let script = packets.flat_map(|packet| [b"+".to_vec(), packet]).flatten();
    let socket = Box::new(Script(Cursor::new(script.collect())));
    let _ = sample(Stub::new(Link::new(socket, Duration::from_secs(10))));
}

fn sample(mut stub: Stub) -> Result<(), Fault> {
    let map = KernelSymbols::parse("1000 T code\n3000 T _etext".into()).expect("a valid map");
    let image = Image {
        symbols: Symbols::Map(map),
        slide: 0,
    };
    stub.greet()?;
    for cpu in 0..stub.cpus() {
        let deadline = stub.deadline();
        cpu::sample(&mut stub, cpu, None, &image, deadline)?;
    }
    stub.detach()
}

struct Script(Cursor<Vec<u8>>);

impl Read for Script {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Script {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Script {
    fn limit_waits(&self, _: Duration) -> io::Result<()> {
        Ok(())
    }

    fn never_wait(&self, _: bool) -> io::Result<()> {
        Ok(())
    }
}
