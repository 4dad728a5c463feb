//! The daemon in front of an HTTP origin: real nginx, or one that follows a script.

pub mod caching;
pub mod faults;
mod nginx;
pub mod privacy;
mod replicas;

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, mpsc},
};

use crate::support::{Client, Daemon, Hopd, Response};

const TOKEN: &str = "0123456789abcdef";

/// An HTTP origin on loopback whose responses come from a closure.
pub struct Scripted {
    pub url: String,
    /// The head of each request received, in order.
    heard: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    /// Answers every request with `response`, but not until the sender has been dropped.
    pub fn held(response: String) -> (Self, mpsc::Sender<()>) {
        let (release, released) = mpsc::channel();
        let released = Mutex::new(released);
        let origin = Self::new(move |_, _, _| {
            _ = released.lock().unwrap().recv();
            response.clone()
        });
        (origin, release)
    }

    /// `script` gets the request target, the number of requests for that target including this one,
    /// and the stream. It returns the bytes to send, or an empty string to close the connection.
    pub fn new(
        script: impl Fn(&str, usize, &mut TcpStream) -> String + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            heard: Arc::default(),
        };
        let (heard, script) = (Arc::clone(&origin.heard), Arc::new(script));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (heard, script) = (Arc::clone(&heard), Arc::clone(&script));
                let mut lines =
                    BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
                std::thread::spawn(move || {
                    loop {
                        let head: String = lines
                            .by_ref()
                            .take_while(|it| !it.is_empty())
                            .map(|it| it + "\n")
                            .collect();
                        let Some(target) = head.split(' ').nth(1) else { return };
                        let count = heard
                            .lock()
                            .map(|mut heard| {
                                heard.push(head.clone());
                                times(&heard, target)
                            })
                            .unwrap();
                        let answer = script(target, count, &mut stream);
                        if answer.is_empty() || stream.write_all(answer.as_bytes()).is_err() {
                            return;
                        }
                    }
                });
            }
        });
        origin
    }

    fn times(&self, target: &str) -> usize {
        times(&self.heard.lock().unwrap(), target)
    }

    fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

fn times(heard: &[String], target: &str) -> usize {
    heard.iter().filter(|head| head.split(' ').nth(1) == Some(target)).count()
}

/// Builds a raw response. Each line of `headers` must end with CRLF.
pub fn answer(status: u16, headers: &str, body: impl ToString) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

/// Gives `hopd` a config file with one `[[origin]]` table for `url`, followed by the TOML in
/// `rest`.
pub fn configured(hopd: Hopd, url: &str, rest: &str) -> Hopd {
    let config = format!("[[origin]]\nurl = '{url}'\n{rest}");
    hopd.file("hopd.toml", config).args(["--config", "hopd.toml"]).env("HOPD_ADMIN_TOKEN", TOKEN)
}

fn in_front_of(url: &str, rest: &str) -> Hopd {
    configured(Hopd::new().workers(4), url, rest)
}

fn purge(daemon: &Daemon, query: &str) -> u16 {
    let token = format!("Authorization: Bearer {TOKEN}");
    Client::connect(daemon.admin)
        .request("DELETE", &format!("/api/v1/cache{query}"), &[&token], "")
        .status
}

/// Requests `url` on `count` connections, and sends every request before reading any response.
fn crowd(daemon: &Daemon, url: &str, count: usize) -> Vec<Response> {
    let mut clients: Vec<_> = (0..count).map(|_| daemon.connect()).collect();
    for it in clients.iter_mut() {
        it.send(format!("GET {url} HTTP/1.1\r\nHost: s.example\r\n\r\n"));
    }
    clients.iter_mut().map(Client::response).collect()
}
