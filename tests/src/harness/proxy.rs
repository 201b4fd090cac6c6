//! A TCP proxy on loopback, whose connections can be cut.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, Weak};

use super::free_port;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// Connections stay open and carry nothing. What was sent arrives when it heals, as in TCP.
    BlackHole,
    /// Connections are closed, and new ones too.
    Reset,
}

pub struct Proxy {
    pub port: u16,
    traffic: Arc<Mutex<Traffic>>,
}

#[derive(Default)]
struct Traffic {
    links: Vec<Weak<Link>>,
    /// What is in force, and the process that it is for, if not for all.
    cut: Option<(Cut, Option<u32>)>,
    is_over: bool,
}

struct Link {
    near: TcpStream,
    cut: Mutex<Option<Cut>>,
    changed: Condvar,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let (port, traffic) = (free_port(), Arc::<Mutex<Traffic>>::default());
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), traffic.clone());
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let link = Arc::new(Link { near, cut: Mutex::new(None), changed: Condvar::new() });
                let mut traffic = shared.lock().unwrap();
                if traffic.is_over {
                    return;
                }
                traffic.links.retain(|link| link.strong_count() > 0);
                traffic.links.push(Arc::downgrade(&link));
                traffic.enforce(port, std::slice::from_ref(&link));
                std::thread::spawn(move || link.carry(target));
            }
        });
        Self { port, traffic }
    }

    /// Cuts the connections of one process, or of all, until [`heal`](Self::heal).
    pub fn cut(&self, how: Cut, caller: Option<u32>) {
        let mut traffic = self.traffic.lock().unwrap();
        traffic.cut = Some((how, caller));
        traffic.enforce(self.port, &traffic.open_links());
    }

    pub fn heal(&self) {
        let mut traffic = self.traffic.lock().unwrap();
        traffic.cut = None;
        for link in traffic.open_links() {
            link.cut.lock().unwrap().take_if(|cut| *cut == Cut::BlackHole);
            link.changed.notify_all();
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut(Cut::Reset, None);
        self.traffic.lock().unwrap().is_over = true;
        // This ends the listener's wait.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Traffic {
    fn open_links(&self) -> Vec<Arc<Link>> {
        self.links.iter().filter_map(Weak::upgrade).collect()
    }

    fn enforce(&self, port: u16, links: &[Arc<Link>]) {
        let Some((how, caller)) = self.cut else { return };
        let ports = caller.map(|process| ports_calling(port, process));
        for link in links {
            let from = link.near.peer_addr().map_or(0, |address| address.port());
            if ports.as_ref().is_none_or(|ports| ports.contains(&from)) {
                *link.cut.lock().unwrap() = Some(how);
                link.changed.notify_all();
                if how == Cut::Reset {
                    let _ = link.near.shutdown(Shutdown::Both);
                }
            }
        }
    }
}

impl Link {
    /// Waits out a black hole. False if the connection has been reset.
    fn is_open(&self) -> bool {
        let cut = self.cut.lock().unwrap();
        self.changed.wait_while(cut, |cut| *cut == Some(Cut::BlackHole)).unwrap().is_none()
    }

    fn carry(&self, target: u16) {
        let Some(Ok(far)) = self.is_open().then(|| TcpStream::connect(("127.0.0.1", target)))
        else {
            return;
        };
        std::thread::scope(|scope| {
            scope.spawn(|| self.pump(&far, &self.near));
            self.pump(&self.near, &far);
        });
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 << 10];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            if !self.is_open() || to.write_all(&buffer[..count]).is_err() {
                let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                return;
            }
            if count == 0 {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}

/// The ports from which a process has connections to `port`. All callers have one address, so only
/// Linux's `/proc` tells them apart: elsewhere, there are none.
fn ports_calling(port: u16, process: u32) -> HashSet<u16> {
    let files = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let sockets: HashSet<_> = files
        .filter_map(|file| std::fs::read_link(file.path()).ok())
        .map(|target| target.display().to_string())
        .collect();
    let port_of = |address: &str| u16::from_str_radix(address.rsplit(':').next()?, 16).ok();
    let calling = |line: &str| {
        // Among a socket's fields are its own address, the other end's, and its inode.
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_its = sockets.contains(&format!("socket:[{}]", fields.get(9)?));
        port_of(fields[1]).filter(|_| is_its && port_of(fields[2]) == Some(port))
    };
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap_or_default();
    table.lines().filter_map(calling).collect()
}

#[test]
fn a_black_hole_delays_and_a_reset_closes_the_connections_of_one_process() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::to(server.local_addr().unwrap().port());
    let mut near = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
    let (mut far, mut byte) = (server.accept().unwrap().0, [0]);

    proxy.cut(Cut::BlackHole, None);
    near.write_all(b"a").unwrap();
    far.set_read_timeout(Some(std::time::Duration::from_millis(100))).unwrap();
    assert!(far.peek(&mut byte).is_err());
    far.set_read_timeout(Some(super::PATIENCE)).unwrap();
    proxy.heal();
    assert_eq!((far.read(&mut byte).unwrap(), &byte), (1, b"a"));

    proxy.cut(Cut::Reset, Some(u32::MAX));
    near.write_all(b"b").unwrap();
    assert_eq!((far.read(&mut byte).unwrap(), &byte), (1, b"b"));
    proxy.cut(Cut::Reset, cfg!(target_os = "linux").then(std::process::id));
    assert_eq!(far.read(&mut byte).unwrap(), 0);
}
