//! One run: the daemon, its model, and the calls that are made to both.

use std::fmt::Debug;

use serde_json::Value;

use super::{
    state::{KeyId, Model, Place, Refusal, Role},
    steps::Memory,
};
use crate::{
    database::api::{TOKEN, with_api},
    support::{Client, Daemon, Postgres, Response},
};

pub struct Run {
    seed: u64,
    pub random: fastrand::Rng,
    pub model: Model,
    pub memory: Memory,
    /// The place that the last call was about. Steps often return to it, so that they interact.
    pub focus: Place,
    pub replica: Daemon,
    postgres: Postgres,
}

#[derive(Clone)]
pub struct Request {
    pub key: KeyId,
    /// A method and a path below `/api/v1`.
    pub line: String,
    pub body: Value,
    /// Every POST has one, so that it can be repeated.
    idempotency_key: Option<usize>,
}

impl Run {
    pub fn start(seed: u64) -> Self {
        let postgres = Postgres::migrated();
        Self {
            seed,
            random: fastrand::Rng::with_seed(seed),
            model: Model::new(TOKEN),
            memory: Memory::default(),
            focus: Place::FIRST,
            replica: with_api(&postgres, &["--not-found-limit", "0"]),
            postgres,
        }
    }

    /// Adds a line to what a failure shows.
    pub fn note(&self, line: &str) {
        println!("{:>5}  {line}", self.model.step);
    }

    #[track_caller]
    pub fn expect<T: PartialEq + Debug>(&self, what: &str, got: T, right: T) {
        assert!(
            got == right,
            "MODEL_SEED={}, step {}: {what}\n  got: {got:?}\nright: {right:?}",
            self.seed,
            self.model.step
        );
    }

    /// Makes a call that needs `role`. It must be refused if the key is not good for that, or if
    /// `foreseen` is a refusal. Otherwise it must succeed, and what was foreseen is returned with
    /// the response's body.
    #[track_caller]
    pub fn call<T>(
        &mut self,
        (key, role): (KeyId, Role),
        line: &str,
        body: Value,
        foreseen: Result<T, Refusal>,
    ) -> Option<(T, Value)> {
        let idempotency_key = line.starts_with("POST").then(|| self.model.unique());
        let request = Request { key, line: line.into(), body, idempotency_key };
        let response = self.send(&request);
        let foreseen = self.model.keys[key].admits(role).and(foreseen);
        let what = format!("the status of {line}, with the body {:.300}", response.body);
        self.expect(&what, Refusal::of(response.status), foreseen.as_ref().err().copied());
        let foreseen = foreseen.ok()?;
        let body = serde_json::from_str(&response.body).unwrap_or_default();
        if idempotency_key.is_some() {
            self.memory.remember_post(request, response);
        }
        Some((foreseen, body))
    }

    pub fn send(&self, Request { key, line, body, idempotency_key }: &Request) -> Response {
        let (key, (method, path)) = (&self.model.keys[*key], line.split_once(' ').unwrap());
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut headers = vec![
            format!("Authorization: Bearer {}", key.secret),
            "Content-Type: application/json".into(),
        ];
        headers.extend(idempotency_key.map(|it| format!("Idempotency-Key: {it}")));
        let response = Client::connect(self.replica.admin).request(
            method,
            &format!("/api/v1{path}"),
            &Vec::from_iter(headers.iter().map(String::as_str)),
            &body,
        );
        self.note(&format!("{}: {line} {body} -> {}", key.name, response.status));
        response
    }

    /// Runs a command, and returns its output if it succeeded. Its edits are served by then.
    pub fn command(&mut self, args: &[&str], input: &str) -> Result<String, String> {
        let output = self.postgres.call(args).input(input).run();
        self.note(&format!("hopd {} {input:?} -> {}", args.join(" "), output.code));
        // A purge travels behind the command's edits, and is answered once it has arrived.
        let purge = "DELETE /cache?url=/no-link-is-here";
        self.call((Model::TOKEN, Role::Editor), purge, Value::Null, Ok(()));
        if output.code == 0 { Ok(output.stdout) } else { Err(output.stderr) }
    }
}
