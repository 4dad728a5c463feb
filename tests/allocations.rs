//! Checks that a hit allocates nothing, by running a worker on real sockets under a counting
//! allocator.

#![expect(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use hopd::{
    files::{
        build_table,
        dialects::{Format, ReadOptions},
    },
    link::Matching,
    resolve::Shared,
    table::HostTable,
    worker::{self, Driver, WorkerConfig},
};

static WORKER_ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged. `realloc` comes through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        WORKER_ALLOCATIONS.fetch_add(IS_WORKER.get().into(), SeqCst);
        // SAFETY: the caller's contract is the system allocator's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const PATHS: [&str; 10] = [
    "/rewritten/a%20b?q",
    "/located/a?q",
    "/a",
    "/A/?utm=1",
    "/th%C3%A9",
    "/docs/x/y",
    "/old/7/z?k=v",
    "/blog/x",
    "/p?b=2&id=5",
    "/h",
];

fn table() -> HostTable {
    let files = [
        (Format::Csv, "source,target,forward_path\na,https://d.example/#f\nthé,/2\ndocs,/3,true"),
        (Format::Csv, "source,target,headers\n/blog/*,/4/*,\n/p?id=5,/5,\n/h,/6,X-Tag: a"),
        (
            Format::Apache,
            "RewriteEngine on\nRewriteRule ^rewritten/(.*) again/$1 [L,E=V:1,DPI]\nRewriteCond %{HTTP_ACCEPT} ^$\nRewriteRule ^again/(.*) /7/$1 [R,L]\nHeader always set X-Tag a",
        ),
        (
            Format::NginxConf,
            "map $uri $m { ~a 8; } server { location /located { rewrite ^/located/(.*) /$m/$1 redirect; } }",
        ),
        (Format::Netlify, "/old/:id/* /new/:id/:splat"),
    ];
    let build = |(format, text): (_, &str)| {
        build_table(text.as_bytes(), ReadOptions::new(format), Matching::Forgiving, &mut |_, _| {})
    };
    HostTable {
        files: files.map(|file| Arc::new(build(file).0.unwrap())).to_vec().into(),
        ..HostTable::default()
    }
}

fn exchange(stream: &mut TcpStream, path: &str, pipelined: usize) {
    let request = format!("GET {path} HTTP/1.1\r\nHost: s.example\r\n\r\n");
    stream.write_all(request.repeat(pipelined).as_bytes()).unwrap();
    let mut answers = String::new();
    while answers.matches("\r\n\r\n").count() < pipelined {
        let mut buffer = [0; 4096];
        let len = stream.read(&mut buffer).unwrap();
        assert!(len > 0);
        answers.push_str(std::str::from_utf8(&buffer[..len]).unwrap());
    }
    assert_eq!(answers.matches("Location: ").count(), pipelined, "{path}");
}

#[test]
fn a_hit_and_its_click_allocate_nothing() {
    for driver in [Driver::best(), Driver::Epoll] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let shared = Arc::new(Shared::standalone(table()));
        let (recorder, mut clicks) = hopd::clicks::queue();
        let health = Arc::clone(&shared.health);
        let worker = std::thread::spawn(move || {
            IS_WORKER.set(true);
            worker::run(
                shared,
                driver,
                WorkerConfig {
                    listeners: vec![hopd::worker::Listener {
                        socket: listener,
                        kind: Default::default(),
                        origin: hopd::worker::SocketOrigin::Bound,
                    }],
                    recorder: Some(recorder),
                    ..WorkerConfig::default()
                },
                || {},
            )
        });
        let mut allocations_in = |rounds| {
            let before = WORKER_ALLOCATIONS.load(SeqCst);
            for path in PATHS.iter().cycle().take(rounds) {
                for pipelined in [1, 64] {
                    exchange(&mut stream, path, pipelined);
                }
                assert_eq!(clicks.drain().count(), 65);
            }
            WORKER_ALLOCATIONS.load(SeqCst) - before
        };
        assert!(allocations_in(50) > 0, "warming up allocates, so the counter must move");
        assert_eq!(allocations_in(1000), 0, "on {}", driver.name());
        health.start_draining();
        drop(stream);
        worker.join().unwrap().unwrap();
    }
}
