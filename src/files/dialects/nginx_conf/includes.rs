//! Compiles a large include once, however many servers name it.
//!
//! Its statements, locations and access list are shared. Its other directives, such as `add_header`,
//! are copied to where it stands, since they belong to the block around it.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use super::{
    Config,
    locations::{Nested, Scope},
    statements,
    syntax::Directive,
};
use crate::{
    files::dialects::rules::{MAX_REPEATED_BYTES, TOO_MANY_REPEATS},
    rewrite::{AccessList, Block},
};

#[derive(Debug)]
pub(super) struct Shared {
    pub directives: Vec<Directive>,
    pub has_conditional_headers: bool,
    has_locations: bool,
    /// The size of its text.
    bytes: usize,
    /// How many shared includes it stands for, itself among them.
    count: usize,
}

pub(super) type SharedId = *const Shared;
/// The id of a [`Scope`], and whether its `if`s switch the headers.
type Inherited = (usize, bool);

/// What has been compiled. A key has the id of a [`Scope`] if the result depends on what it inherits.
#[derive(Default)]
pub(super) struct Compiled {
    statements: HashMap<(SharedId, Option<Inherited>), Arc<Block>>,
    locations: HashMap<(SharedId, usize), Nested>,
    access: HashMap<SharedId, Vec<AccessList>>,
    /// How many times each has had its statements or its locations compiled.
    compilations: HashMap<SharedId, usize>,
    repeated_bytes: usize,
}

/// Returns the directives that stand for `include`, whose files have `directives` and `bytes` of text.
pub(super) fn share(
    include: Directive,
    directives: Vec<Directive>,
    bytes: usize,
) -> Vec<Directive> {
    let (directives, mut copied): (Vec<_>, Vec<_>) = directives.into_iter().partition(|it| {
        it.shared.is_some()
            || statements::is_statement(it.name())
            || matches!(it.name(), "location" | "allow" | "deny")
    });
    let shared = Shared {
        has_conditional_headers: statements::has_conditional_headers(&directives),
        has_locations: directives.iter().any(|it| {
            it.name() == "location" || it.shared.as_ref().is_some_and(|it| it.has_locations)
        }),
        count: 1 + directives.iter().flat_map(|it| &it.shared).map(|it| it.count).sum::<usize>(),
        directives,
        bytes,
    };
    copied.push(Directive { shared: Some(shared.into()), ..include });
    copied
}

/// What one more use of these directives counts as, towards the limit on repeated text.
pub(super) fn copied_bytes(directives: &[Directive]) -> usize {
    let bytes = |it: &Directive| {
        let text: usize = it.words.iter().map(|it| it.len() + 1).sum();
        text + copied_bytes(it.children()) + it.shared.as_ref().map_or(0, |it| 64 * it.count)
    };
    directives.iter().map(bytes).sum()
}

impl Config<'_, '_> {
    pub fn shared_statements(
        &mut self,
        (at, shared): (&Directive, &Rc<Shared>),
        scope: &Scope,
        switches_headers: bool,
    ) -> Arc<Block> {
        let (id, inherited) = (Rc::as_ptr(shared), Some((scope.id, switches_headers)));
        if let Some(known) = self.compiled.statements.get(&(id, None)).filter(|_| !switches_headers)
        {
            return Arc::clone(known);
        }
        if let Some(known) = self.compiled.statements.get(&(id, inherited)) {
            self.header_uses += 1;
            return Arc::clone(known);
        }
        let header_uses = self.header_uses;
        let directives = self.count_compilation(at, shared);
        let rules = self.statements_with(directives, &scope.unnamed(), switches_headers);
        let is_independent = self.header_uses == header_uses && !switches_headers;
        let key = (id, inherited.filter(|_| !is_independent));
        Arc::clone(
            self.compiled.statements.entry(key).or_insert(Block::of_statements(rules).into()),
        )
    }

    pub fn shared_locations(
        &mut self,
        (at, shared): (&Directive, &Rc<Shared>),
        scope: &Scope,
    ) -> Nested {
        if !shared.has_locations {
            return Nested::default();
        }
        let key = (Rc::as_ptr(shared), scope.id);
        if let Some(known) = self.compiled.locations.get(&key) {
            return known.clone();
        }
        let directives = self.count_compilation(at, shared);
        let nested = self.nested(directives, &scope.unnamed());
        self.compiled.locations.entry(key).or_insert(nested).clone()
    }

    pub fn shared_access(&mut self, shared: &Rc<Shared>) -> Vec<AccessList> {
        let id = Rc::as_ptr(shared);
        if let Some(known) = self.compiled.access.get(&id) {
            return known.clone();
        }
        let lists = self.access_lists(&shared.directives);
        self.compiled.access.entry(id).or_insert(lists).clone()
    }

    /// An include that depends on what it inherits is compiled again where that differs. Returns the
    /// directives to compile, which are none once such repeats have reached their limit.
    fn count_compilation<'d>(&mut self, at: &Directive, shared: &'d Rc<Shared>) -> &'d [Directive] {
        let Compiled { compilations, repeated_bytes, .. } = &mut self.compiled;
        let count = compilations.entry(Rc::as_ptr(shared)).or_default();
        *count += 1;
        *repeated_bytes += if *count > 2 { shared.bytes } else { 0 };
        if *repeated_bytes <= MAX_REPEATED_BYTES {
            return &shared.directives;
        }
        self.error(at, TOO_MANY_REPEATS);
        &[]
    }
}
