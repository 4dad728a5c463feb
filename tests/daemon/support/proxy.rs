use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    time::{Duration, Instant},
};

use super::pause;

#[derive(Default)]
struct Rules {
    round_trip: Duration,
    /// Replies that contain this text are held back until it is cleared.
    hold: Mutex<Option<&'static str>>,
    /// The same for requests.
    hold_requests: Mutex<Option<&'static str>>,
    is_holding: AtomicBool,
    /// Replies that contain this text are discarded.
    swallow: Mutex<Option<&'static str>>,
    swallows_commits_of_clicks: AtomicBool,
    /// For each connection: whether it has subscribed, has been cut, and has sent clicks.
    connections: Mutex<Vec<Arc<[AtomicBool; 3]>>>,
}

/// A TCP proxy on loopback that fails in the ways that a network does.
pub struct Proxy {
    pub port: u16,
    rules: Arc<Rules>,
}

impl Proxy {
    pub fn to(upstream: u16) -> Self {
        Self::far_from(upstream, 0)
    }

    /// Delays by a round trip of this many milliseconds and up to a tenth more. One read in fifty is
    /// delayed by another round trip, as a lost packet would be.
    pub fn far_from(upstream: u16, round_trip: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let rules = Rules { round_trip: Duration::from_millis(round_trip), ..Rules::default() };
        let proxy = Self { port: listener.local_addr().unwrap().port(), rules: rules.into() };
        let rules = Arc::clone(&proxy.rules);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", upstream)) else { continue };
                let flags = Arc::<[AtomicBool; 3]>::default();
                rules.connections.lock().unwrap().push(Arc::clone(&flags));
                for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let (rules, flags) = (Arc::clone(&rules), Arc::clone(&flags));
                    std::thread::spawn(move || rules.pump(from, to, is_reply, &flags));
                }
            }
        });
        proxy
    }

    /// Discards all further traffic on connections that have sent `LISTEN` or `SUBSCRIBE`, but
    /// leaves them open.
    pub fn cut_subscriptions_silently(&self) {
        for [has_subscribed, is_cut, _] in
            self.rules.connections.lock().unwrap().iter().map(|it| &**it)
        {
            is_cut.fetch_or(has_subscribed.load(SeqCst), SeqCst);
        }
    }

    pub fn cut_all_silently(&self) {
        self.rules
            .connections
            .lock()
            .unwrap()
            .iter()
            .for_each(|flags| flags[1].store(true, SeqCst));
    }

    pub fn hold(&self, text: Option<&'static str>) {
        *self.rules.hold.lock().unwrap() = text;
    }

    pub fn hold_requests(&self, text: Option<&'static str>) {
        *self.rules.hold_requests.lock().unwrap() = text;
    }

    pub fn is_holding(&self) -> bool {
        self.rules.is_holding.load(SeqCst)
    }

    /// Discards PostgreSQL's reply to `COMMIT` on connections that store clicks.
    pub fn swallow_commits_of_clicks(&self, swallows: bool) {
        self.rules.swallows_commits_of_clicks.store(swallows, SeqCst);
    }

    pub fn swallow(&self, text: Option<&'static str>) {
        *self.rules.swallow.lock().unwrap() = text;
    }
}

impl Rules {
    fn pump(
        &self,
        mut from: TcpStream,
        to: TcpStream,
        is_reply: bool,
        [has_subscribed, is_cut, has_sent_clicks]: &[AtomicBool; 3],
    ) {
        _ = to.set_nodelay(true);
        let (wire, in_flight) = mpsc::channel();
        let delivery = std::thread::spawn(move || deliver(in_flight, to));
        let mut random = fastrand::Rng::with_seed(is_reply.into());
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let holds =
                |text: &str| memchr::memmem::find(&buffer[..len], text.as_bytes()).is_some();
            has_subscribed.fetch_or(holds("LISTEN ") || holds("SUBSCRIBE"), SeqCst);
            has_sent_clicks.fetch_or(holds("COPY "), SeqCst);
            let commits_clicks = is_reply && has_sent_clicks.load(SeqCst) && holds("COMMIT");
            let hold = if is_reply { &self.hold } else { &self.hold_requests };
            while hold.lock().unwrap().is_some_and(holds) {
                self.is_holding.store(true, SeqCst);
                pause(2);
            }
            let vanishes = is_cut.load(SeqCst)
                || (commits_clicks && self.swallows_commits_of_clicks.load(SeqCst))
                || (is_reply && self.swallow.lock().unwrap().is_some_and(holds));
            let share = 0.5 + random.f64() / 20.0 + f64::from(random.u8(..50) == 0);
            let due = Instant::now() + self.round_trip.mul_f64(share);
            if !vanishes && wire.send((due, buffer[..len].to_vec())).is_err() {
                break;
            }
        }
        drop(wire);
        let to = delivery.join().unwrap();
        if !is_cut.load(SeqCst) {
            _ = to.shutdown(Shutdown::Both);
        }
    }
}

fn deliver(in_flight: mpsc::Receiver<(Instant, Vec<u8>)>, mut to: TcpStream) -> TcpStream {
    for (due, bytes) in in_flight {
        std::thread::sleep(due - Instant::now());
        if to.write_all(&bytes).is_err() {
            break;
        }
    }
    to
}
