//! The daemon as systemd runs it: inherited sockets, readiness and the watchdog.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixDatagram,
    },
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use rustix::process::Signal;
use socket2::{Domain, SockRef, Socket, Type};

use crate::{
    lifecycle::stop_with_a_backlog,
    support::{Client, Hopd, end_with_this_thread, eventually},
};

/// Starts the daemon through a shell script. The shell knows the daemon's process id before `exec`,
/// and can move a socket to descriptor 3, both of which systemd's protocols need.
pub fn launched(script: &str) -> Hopd {
    let mut hopd = Hopd::new().file("l.csv", "a,/b");
    let directory = hopd.path("");
    hopd.command = Command::new("/bin/sh");
    end_with_this_thread(hopd.command.env_clear().current_dir(directory));
    hopd.args(["-c", script, "sh", env!("CARGO_BIN_EXE_hopd"), "serve", "--links", "l.csv"]).args([
        "--listen",
        "127.0.0.1:0",
        "--admin-listen",
        "127.0.0.1:0",
    ])
}

fn activating(socket: &TcpListener, driver: &str) -> Hopd {
    let mut hopd = launched(
        "LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=hopd.socket exec \"$@\" 3<&0 </dev/null",
    );
    hopd.command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
    hopd.args(["--driver", driver]).workers(2)
}

/// Runs `test` in a network namespace of its own, in which `net.ipv4.tcp_migrate_req` has this value.
fn with_migration(value: &str, test: impl FnOnce() + Send) {
    crate::support::in_own_network(|| {
        std::fs::write("/proc/sys/net/ipv4/tcp_migrate_req", value).unwrap();
        test();
    });
}

#[test]
#[ignore = "needs namespaces"]
fn twenty_restarts_under_load_fail_no_request_with_a_socket_for_each_worker() {
    with_migration("1", twenty_restarts_under_load_fail_no_request);
}

#[test]
fn twenty_restarts_under_load_fail_no_request() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, is_over) = (socket.local_addr().unwrap(), AtomicBool::new(false));
    let visit = |requests_each: usize| {
        let mut answers = 0;
        while !is_over.load(Relaxed) {
            let mut client = Client::connect(address);
            for _ in 0..requests_each {
                let response = client.get("/a");
                assert_eq!(response.summary(), "302 /b");
                answers += 1;
                if response.header("connection") == Some("close") {
                    break;
                }
            }
        }
        answers
    };
    let drivers = ["epoll", if crate::support::has_io_uring() { "io_uring" } else { "epoll" }];
    std::thread::scope(|scope| {
        let visitors = [1, 1, 1000].map(|requests_each| scope.spawn(move || visit(requests_each)));
        for restart in 0..20 {
            let daemon = activating(&socket, drivers[restart % 2]).start();
            assert_eq!(daemon.address, address);
            eventually("it has answered", || daemon.metric("answers_total") > 10.0);
            daemon.stop();
        }
        let _last = activating(&socket, drivers[1]).start();
        is_over.store(true, Relaxed);
        assert!(visitors.into_iter().all(|visitor| visitor.join().unwrap() > 20));
    });
}

#[test]
fn systemd_hears_of_readiness_health_and_the_stop() {
    let hopd =
        launched("WATCHDOG_PID=$$ WATCHDOG_USEC=400000 NOTIFY_SOCKET=$PWD/notify exec \"$@\"");
    let systemd = UnixDatagram::bind(hopd.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let daemon = hopd.start();
    let mut messages = std::iter::repeat_with(|| {
        let mut message = [0; 64];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).trim().to_owned()
    });
    assert_eq!(Vec::from_iter(messages.by_ref().take(3)), ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    daemon.signal(Signal::TERM);
    assert_eq!(messages.find(|it| it != "WATCHDOG=1").unwrap(), "STOPPING=1");
}

/// The unconnected sockets of this protocol on a port: the inode of each, and the length of its queue.
pub fn sockets_on(protocol: &str, port: u16) -> impl Iterator<Item = (u64, u64)> {
    let table = std::fs::read_to_string(format!("/proc/thread-self/net/{protocol}")).unwrap();
    let local = format!("0100007F:{port:04X}");
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let own = rows.filter(|row| row[1] == local && row[2] == "00000000:0000");
    // The table is not read at one instant, so a socket may be in it twice.
    let queued = |row: &[&str]| u64::from_str_radix(&row[4][9..], 16).unwrap();
    BTreeMap::from_iter(own.map(|row| (row[9].parse().unwrap(), queued(&row)))).into_iter()
}

#[test]
#[ignore = "needs namespaces"]
fn each_worker_accepts_on_a_socket_of_its_own_after_every_restart() {
    with_migration("1", || {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let sockets = || sockets_on("tcp", socket.local_addr().unwrap().port()).count();
        for driver in crate::support::drivers().chain(["epoll"]) {
            // Each of the two workers may keep 60, so neither can have taken all.
            let daemon = activating(&socket, driver).args(["--max-connections", "120"]).start();
            eventually("there are two sockets", || sockets() == 2);
            let mut clients = [(); 70].map(|()| daemon.connect());
            for client in &mut clients {
                assert_eq!(client.get("/a").summary(), "302 /b");
            }
            assert_eq!(daemon.metric("connections_cut_total"), 0.0);
            drop(clients);
            daemon.stop();
            eventually("only the inherited one is left", || sockets() == 1);
        }
    });
}

/// A connection whose handshake is under way on a worker's own socket would be reset when that closes.
#[test]
#[ignore = "needs namespaces"]
fn a_stop_sends_new_connections_to_the_inherited_socket_alone() {
    with_migration("1", || {
        for driver in crate::support::drivers() {
            let socket = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = socket.local_addr().unwrap();
            activating(&socket, driver).start().stop();
            // This stands for a worker's socket that has not closed yet.
            let closing = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            closing.set_reuse_address(true).and_then(|()| closing.set_reuse_port(true)).unwrap();
            closing.bind(&address.into()).and_then(|()| closing.listen(128)).unwrap();
            let mut clients = [(); 20].map(|()| Client::connect(address));
            drop(closing);
            let _next = activating(&socket, driver).start();
            for client in &mut clients {
                assert_eq!(client.get("/a").summary(), "302 /b");
            }
        }
    });
}

#[test]
#[ignore = "needs namespaces"]
fn connections_that_wait_for_a_frozen_process_are_answered_by_the_next() {
    for (migration, sockets) in [("1", 2), ("0", 1)] {
        with_migration(migration, || {
            let socket = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = socket.local_addr().unwrap();
            let mut daemon = activating(&socket, "epoll").start();
            assert_eq!(sockets_on("tcp", address.port()).count(), sockets);
            assert_eq!(daemon.log().contains("tcp_migrate_req is not 1"), sockets == 1);
            daemon.signal(Signal::STOP);
            let is_stopped = |name| {
                std::fs::read_to_string(daemon.thread(name).join("stat")).unwrap().contains(") T ")
            };
            eventually("it is frozen", || is_stopped("worker-0") && is_stopped("worker-1"));
            let mut clients = [(); 20].map(|()| Client::connect(address));
            daemon.signal(Signal::KILL);
            daemon.wait();
            let _next = activating(&socket, "epoll").start();
            for client in &mut clients {
                assert_eq!(client.get("/a").summary(), "302 /b");
            }
        });
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_restart_answers_a_backlog_that_exceeds_the_connection_limit() {
    with_migration("1", || {
        for driver in crate::support::drivers() {
            let socket = TcpListener::bind("127.0.0.1:0").unwrap();
            SockRef::from(&socket).listen(4096).unwrap();
            let mut daemon = activating(&socket, driver).args(["--max-connections", "128"]).start();
            let clients = stop_with_a_backlog(&daemon);
            assert!(daemon.wait().success());
            let _next = activating(&socket, driver).start();
            for mut client in clients {
                assert_eq!(client.response().summary(), "302 /b");
            }
        }
    });
}

#[expect(unsafe_code)]
fn defers_accepting(socket: &TcpListener) -> bool {
    let (mut seconds, mut size): (libc::c_int, libc::socklen_t) = (0, 4);
    let (level, name) = (libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT);
    // SAFETY: `size` is the size of `seconds`, and both outlive the call.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut seconds).cast(), &raw mut size)
    };
    assert_eq!(status, 0);
    seconds > 0
}

#[test]
fn connections_are_not_held_back_once_a_rush_is_over() {
    for driver in crate::support::drivers() {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        SockRef::from(&socket).listen(4096).unwrap();
        let daemon = activating(&socket, driver).start();
        // A slow machine may never count as busy, so the rush also has an end of its own.
        for _ in (0..20_000).take_while(|_| !defers_accepting(&socket)) {
            daemon.connect().send("GET /a HTTP/1.0\r\n\r\n");
        }
        eventually("it accepts at once again", || !defers_accepting(&socket));
    }
}
