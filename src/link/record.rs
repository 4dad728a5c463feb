use std::sync::LazyLock;

use serde::Serialize;
use uuid::Uuid;

use super::{
    Controls, Gates, Invalid, LinkBots, Moment, Reach, Snapshot, Source, Status, Target,
    fields::{Cause, Field, Remark},
    forward,
    routing::Program,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Active,
    Disabled,
    Archived,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Disabled => "disabled",
            Self::Archived => "archived",
        }
    }
}

/// A link as its owner wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub source: Source,
    /// May be absent if the status is 410, or if a split or a fallback serves every visitor.
    pub target: Option<Target>,
    pub status: Status,
    pub state: State,
    pub starts_at: Option<Moment>,
    pub expires_at: Option<Moment>,
    pub expired_target: Option<Target>,
    pub forward_query: bool,
    pub forward_path: bool,
    pub title: Option<String>,
    pub tags: Vec<String>,
    pub created_at: Option<Moment>,
    pub exported_id: ExportedId,
    /// Boxed, since most links have none.
    pub controls: Option<Box<Controls>>,
}

/// The id that a link had in the database that it was exported from. Its clicks are stored under
/// that id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct ExportedId(pub Option<Uuid>);

impl Default for Record {
    /// A link with every default, which still needs its source and its target.
    fn default() -> Self {
        Self {
            source: Source::default(),
            target: None,
            status: Status::FOUND,
            state: State::Active,
            starts_at: None,
            expires_at: None,
            expired_target: None,
            forward_query: true,
            forward_path: false,
            title: None,
            tags: Vec::new(),
            created_at: None,
            exported_id: ExportedId(None),
            controls: None,
        }
    }
}

impl Record {
    pub fn new(source: Source, status: Status) -> Self {
        Self { source, status, ..Self::default() }
    }

    pub fn controls_or_default(&self) -> &Controls {
        static NONE: LazyLock<Controls> = LazyLock::new(Controls::default);
        self.controls.as_deref().unwrap_or_else(|| &NONE)
    }

    /// Checks the constraints that span several fields, and compiles the routing.
    pub fn complete(&mut self) -> Result<(), Remark> {
        if let Some(controls) = &mut self.controls {
            controls.compile();
        }
        let Snapshot { target, program, is_wildcard, .. } = self.snapshot();
        for target in program.targets().chain([target]).filter(|_| is_wildcard) {
            if let Some(why) = forward::why_unfillable(target) {
                return Err(Remark::at(
                    Field::Target,
                    Invalid::new(&String::from_utf8_lossy(target), why),
                ));
            }
        }
        Err(match (self.status, &self.target, self.starts_at.zip(self.expires_at)) {
            (Status::Redirect(_), None, _) if !program.serves_everyone() => {
                Remark::at(Field::Target, Cause::Missing)
            }
            (.., Some((start, end))) if start >= end => {
                Remark::at(Field::StartsAt, Cause::NotBefore(Field::ExpiresAt))
            }
            _ if self.forward_path && matches!(self.source.reach, Reach::Query(_)) => {
                Cause::QueryWithForwardPath.into()
            }
            _ => return Ok(()),
        })
    }

    /// Every link becomes a snapshot here, whether it comes from a file or from the database.
    pub fn snapshot(&self) -> Snapshot<'_> {
        let controls = self.controls.as_deref();
        Snapshot {
            target: self.target.as_ref().map_or(&[], Target::as_bytes),
            status: self.status,
            active: self.state == State::Active,
            starts_at: self.starts_at,
            expires_at: self.expires_at,
            expired_target: self.expired_target.as_ref().map(Target::as_bytes),
            forward_query: self.forward_query,
            forward_path: self.forward_path,
            is_wildcard: self.source.reach == Reach::Wildcard,
            headers: controls.map_or(&[], |it| it.headers.lines(true)),
            bots: controls.map_or(LinkBots::Inherit, |it| it.bots),
            gates: controls.map_or(Gates::default(), Controls::gates),
            program: Program(controls.map_or(&[], |it| &it.program)),
        }
    }
}
