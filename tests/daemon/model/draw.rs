//! The random arguments of calls. Each comes from a small set, so that calls meet.

use serde_json::{Value, json};

use super::{
    run::Run,
    state::{FUTURE, HOSTS, Host, KeyId, LANGUAGES, Model, PAST, Patch, Place},
};

const PATHS_ON_A_HOST: u8 = 5;

impl Run {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.pick_any(choices).unwrap()
    }

    pub fn pick_any<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        self.random.choice(choices).cloned()
    }

    /// Like [`pick_any`](Self::pick_any), among the last few.
    pub fn pick_recent(&mut self, len: usize) -> Option<usize> {
        self.random.choice(len.saturating_sub(8)..len)
    }

    pub fn one_in(&mut self, times: u8) -> bool {
        self.random.u8(..times) == 0
    }

    /// One or more of the choices, in any order.
    pub fn some_of<T: Clone>(&mut self, choices: &[T]) -> Vec<T> {
        let mut chosen = choices.to_vec();
        self.random.shuffle(&mut chosen);
        chosen.truncate(self.random.usize(1..=choices.len()));
        chosen
    }

    pub fn host(&mut self) -> Host {
        self.pick(&HOSTS)
    }

    pub fn any_place(&mut self) -> Place {
        Place { host: self.host(), number: self.random.u8(..PATHS_ON_A_HOST) }
    }

    /// Mostly a place that has a link. It becomes the focus.
    pub fn place(&mut self) -> Place {
        let taken = Vec::from_iter(self.model.live().map(|(_, version)| version.place));
        self.focus = match self.random.u8(..10) {
            0..5 => self.focus,
            5..9 => self.pick_any(&taken).unwrap_or(self.focus),
            _ => self.any_place(),
        };
        self.focus
    }

    /// Mostly a key that is valid.
    pub fn key(&mut self) -> KeyId {
        let all = 0..self.model.keys.len();
        let valid = Vec::from_iter(all.clone().filter(|&it| !self.model.keys[it].is_revoked));
        match self.random.u8(..30) {
            0 => self.random.usize(all),
            1..10 => Model::TOKEN,
            _ => self.pick(&valid),
        }
    }

    /// Mostly a key that has this host.
    pub fn key_for(&mut self, host: Host) -> KeyId {
        let first = self.key();
        if self.model.keys[first].sees(host) { first } else { self.key() }
    }

    pub fn tag(&mut self) -> &'static str {
        self.pick(&["spring", "Spring", "SPRING", "été", "Été", "mail"])
    }

    /// A target that no other link has had.
    pub fn target(&mut self) -> String {
        format!("https://target.example/{}", self.model.unique())
    }

    pub fn title(&mut self) -> String {
        format!("title {}", self.model.unique())
    }

    pub fn new_link(&mut self) -> Patch {
        let mut fields = self.patch();
        fields.extend(self.patch());
        fields.retain(|_, value| !value.is_null());
        fields.insert("target".into(), self.target().into());
        fields.insert("title".into(), self.title().into());
        fields
    }

    pub fn patch(&mut self) -> Patch {
        Patch::from_iter((0..self.random.u8(1..=2)).map(|_| {
            let (name, value) = self.field();
            // A null resets the field.
            let resets = name != "target" && self.one_in(3);
            (name.into(), if resets { Value::Null } else { value })
        }))
    }

    fn field(&mut self) -> (&'static str, Value) {
        match self.random.u8(..15) {
            0 => ("target", self.target().into()),
            1 => ("status", self.pick(&[301, 307, 410]).into()),
            2 => ("state", self.pick(&["active", "disabled", "archived"]).into()),
            3 => ("expires_at", self.pick(&[PAST, FUTURE]).into()),
            4 => ("expired_target", self.target().into()),
            5 => ("bots", "block".into()),
            6..9 => ("max_clicks", self.random.u8(1..=6).into()),
            9..12 => {
                let tags = [self.pick(&["spring", "Spring"]), self.pick(&["été", "Été"]), "mail"];
                ("tags", self.some_of(&tags).into())
            }
            12..14 => {
                let version = self.random.u8(..3);
                let rule = |language| {
                    let target = format!("https://rule.example/{language}/{version}");
                    json!({ "when": { "language": [language] }, "target": target })
                };
                ("rules", self.some_of(&LANGUAGES).into_iter().map(rule).collect())
            }
            _ => {
                let arm = |name| json!({ "target": format!("https://arm.example/{name}") });
                let arms = Value::from_iter(self.some_of(&["x", "y", "z"]).into_iter().map(arm));
                ("split", json!({ "kind": "sequential", "arms": arms }))
            }
        }
    }
}
