//! A session with a hypervisor's GDB stub. It only ever reads, and leaves the guest running.

use std::time::{Duration, Instant};

use super::link::{Fault, Link, frame, hex_byte, is_exit};
use crate::binary::Machine;

const INTERRUPT: &[u8] = b"\x03";
const MOST_CPUS: usize = 4096;
/// GDB's own assumption about a stub that does not state its packet size.
const DEFAULT_PACKET_SIZE: usize = 400;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Paused,
    /// An exchange is under way, or was cut short.
    Unknown,
    /// The guest is off, or is another's to resume.
    NotOurs,
}

pub(super) struct Stub {
    link: Link,
    state: State,
    /// The stub's names for the vCPUs. Empty if it knows of no threads.
    threads: Vec<String>,
    packet_size: usize,
}

impl Stub {
    /// Connecting has paused the guest.
    pub fn new(link: Link) -> Self {
        Self {
            link,
            state: State::Unknown,
            threads: Vec::new(),
            packet_size: DEFAULT_PACKET_SIZE,
        }
    }

    /// Learns what the stub offers, and what the guest is if the stub says. The guest stays paused.
    pub fn greet(&mut self) -> Result<Option<Machine>, Fault> {
        let features = self.ask_text("qSupported:xmlRegisters=i386")?;
        let size = features
            .split(';')
            .find_map(|it| it.strip_prefix("PacketSize="));
        if let Some(size) = size.and_then(|size| usize::from_str_radix(size, 16).ok()) {
            self.packet_size = size;
        }
        let deadline = self.deadline();
        let mut reply = self.ask_text("qfThreadInfo")?;
        while let Some(list) = reply.strip_prefix('m') {
            let is_id = |id: &str| {
                id.len() < 40 && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.')
            };
            self.threads.extend(list.split(',').map(String::from));
            if self.threads.len() > MOST_CPUS
                || Instant::now() > deadline
                || !list.split(',').all(is_id)
            {
                return Err(Fault::BadReply("a malformed list of vCPUs"));
            }
            reply = self.ask_text("qsThreadInfo")?;
        }
        if !features.contains("qXfer:features:read+") {
            return Ok(None);
        }
        let length = (self.packet_size / 2).min(2000);
        let target = self.ask_text(&format!("qXfer:features:read:target.xml:0,{length:x}"))?;
        let name = target
            .split("<architecture>")
            .nth(1)
            .and_then(|rest| rest.split('<').next());
        Ok(name.map(|name| match name {
            "i386:x86-64" => Machine::X86_64,
            "aarch64" => Machine::Aarch64,
            _ => Machine::Other(0),
        }))
    }

    pub fn cpus(&self) -> usize {
        self.threads.len().max(1)
    }

    /// When a pause that begins now has lasted too long.
    pub fn deadline(&self) -> Instant {
        self.link.deadline()
    }

    pub fn pause(&mut self) -> Result<(), Fault> {
        if self.state == State::Paused {
            return Ok(());
        }
        self.state = State::Unknown;
        self.link.write(INTERRUPT)?;
        let deadline = self.deadline();
        loop {
            let packet = self.packet(deadline)?;
            if stop_signal(&packet).is_some() {
                self.state = State::Paused;
                return Ok(());
            }
        }
    }

    pub fn resume(&mut self) -> Result<(), Fault> {
        self.state = State::Unknown;
        self.link.send("c")?;
        self.state = State::Running;
        Ok(())
    }

    /// Takes in what the stub has said unasked.
    pub fn listen(&mut self) -> Result<(), Fault> {
        const SIGINT: u8 = 2;
        let deadline = self.deadline();
        while self.link.has_packet()? {
            match stop_signal(&self.packet(deadline)?) {
                Some(SIGINT) => {
                    self.state = State::NotOurs;
                    return Err(Fault::PausedByOther);
                }
                // A trap that stops the guest only because a debugger is there.
                Some(_) => return self.resume(),
                None if Instant::now() > deadline => return Err(Fault::Timeout),
                None => {}
            }
        }
        Ok(())
    }

    /// The bytes of a vCPU's registers, each `None` if unavailable. This also selects
    /// the address space that `memory` reads. `None` if the stub refuses this vCPU.
    pub fn registers(&mut self, cpu: usize) -> Result<Option<Vec<Option<u8>>>, Fault> {
        if let Some(thread) = self.threads.get(cpu).filter(|_| self.threads.len() > 1)
            && self.ask(&format!("Hg{thread}"))? != b"OK"
        {
            return Ok(None);
        }
        let reply = self.ask("g")?;
        if is_error(&reply) {
            return Ok(None);
        }
        let bytes = reply.chunks(2).map(|pair| match pair {
            b"xx" => Some(None),
            _ => hex_byte(pair).map(Some),
        });
        let bytes = bytes.collect::<Option<_>>();
        bytes
            .ok_or(Fault::BadReply("malformed registers"))
            .map(Some)
    }

    /// Guest memory: fewer bytes than asked for where the rest is unmapped.
    pub fn memory(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Fault> {
        let most = (self.packet_size.saturating_sub(8) / 2).max(16);
        let mut bytes = Vec::with_capacity(length);
        let deadline = self.deadline();
        while bytes.len() < length {
            let (at, count) = (address + bytes.len() as u64, most.min(length - bytes.len()));
            let reply = self.ask(&format!("m{at:x},{count:x}"))?;
            if is_error(&reply) {
                break;
            }
            let more: Option<Vec<_>> = reply.chunks(2).map(hex_byte).collect();
            let more = more.filter(|more| more.len() <= count);
            bytes.extend(more.ok_or(Fault::BadReply("malformed memory"))?);
            if Instant::now() > deadline {
                return Err(Fault::Timeout);
            }
        }
        Ok(bytes)
    }

    /// Ends a healthy session as a debugger does.
    pub fn detach(&mut self) -> Result<(), Fault> {
        self.listen()?;
        self.pause()?;
        if self.ask("D")? != b"OK" {
            return self.resume();
        }
        self.state = State::Running;
        Ok(())
    }

    fn ask_text(&mut self, command: &str) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(&self.ask(command)?).into())
    }

    fn ask(&mut self, command: &str) -> Result<Vec<u8>, Fault> {
        self.state = State::Unknown;
        self.link.send(command)?;
        let deadline = self.deadline();
        loop {
            // Stubs announce the first pause, or one for each vCPU, whenever they like.
            let packet = self.packet(deadline)?;
            if stop_signal(&packet).is_none() {
                self.state = State::Paused;
                return Ok(packet);
            }
        }
    }

    /// The next packet that is not console output.
    fn packet(&mut self, deadline: Instant) -> Result<Vec<u8>, Fault> {
        loop {
            let packet = self.link.receive(deadline)?;
            match &packet[..] {
                _ if is_exit(&packet) => {
                    self.state = State::NotOurs;
                    return Err(Fault::Exited);
                }
                [b'O', text @ ..] if hex_byte(text).is_some() => {}
                _ => return Ok(packet),
            }
        }
    }
}

impl Drop for Stub {
    /// Resumes without relying on any answer. A stub that hangs finds this when it wakes.
    fn drop(&mut self) {
        if matches!(self.state, State::Running | State::NotOurs) {
            return;
        }
        // QEMU takes any byte as an interrupt while the guest runs, and would then miss the
        // packet. An interrupt first, which a paused stub ignores, suits both cases.
        if self
            .link
            .write(&[b"+", INTERRUPT, b"+", &frame("c")].concat())
            .is_ok()
        {
            self.link.drain(Instant::now() + Duration::from_millis(100));
        }
    }
}

fn stop_signal(packet: &[u8]) -> Option<u8> {
    match packet {
        [b'S' | b'T', rest @ ..] => hex_byte(rest),
        _ => None,
    }
}

/// Data has an even length, so it is never taken for `E14` or `E.why`.
fn is_error(reply: &[u8]) -> bool {
    matches!(reply, [] | [b'E', _, _] | [b'E', b'.' | b' ', ..])
}
