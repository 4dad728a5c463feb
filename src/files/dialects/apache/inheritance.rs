//! A compiled layer, and how it adds to what a directory inherits.

use std::sync::Arc;

use crate::rewrite::{
    Block, Header, Place, Rule,
    apache::{Directory, Ranked, RewriteOptions, Rewrites, SectionRewrites},
};

/// What one `.htaccess`, `<Directory>` or server says itself. Its fields are those of [`Directory`].
#[derive(Default)]
pub(super) struct Layer {
    pub place: Place,
    pub refusal: Option<Arc<Rule>>,
    pub access: [Ranked; 2],
    pub environment: Option<Arc<Block>>,
    /// It has these if it has any `Rewrite` directive, after which the inherited rules no longer apply.
    pub rewrites: Option<Arc<Rewrites>>,
    pub section_rewrites: Vec<Arc<SectionRewrites>>,
    pub redirects: [Ranked; 2],
    pub has_refusing_redirect: bool,
    pub is_engine_on: Option<bool>,
    pub options: Option<RewriteOptions>,
    pub adds_no_slash: Option<bool>,
    pub index_names: Option<Arc<[String]>>,
    pub headers: Vec<Header>,
    pub error_rules: Vec<(u16, Arc<Rule>)>,
}

impl Layer {
    pub fn over(&self, parent: &Directory) -> Directory {
        let options = self.options.unwrap_or(parent.options);
        let rewrites = self.rewrites.as_ref().map(|own| with_inherited(own, options, parent));
        let mut section_rewrites = [&self.section_rewrites[..], &parent.section_rewrites].concat();
        section_rewrites.sort_by_key(|it| it.precedence);
        Directory {
            place: self.place.clone(),
            refusal: parent.refusal.clone().or(self.refusal.clone()),
            access: [0, 1].map(|at| ranked(&self.access[at], &parent.access[at])),
            environment: parent.environment.iter().chain(&self.environment).cloned().collect(),
            rewrites: rewrites.or(parent.rewrites.clone()),
            section_rewrites,
            redirects: [0, 1].map(|at| ranked(&self.redirects[at], &parent.redirects[at])),
            has_refusing_redirect: self.has_refusing_redirect || parent.has_refusing_redirect,
            is_engine_on: self.is_engine_on.unwrap_or(parent.is_engine_on),
            options,
            adds_no_slash: self.adds_no_slash.unwrap_or(parent.adds_no_slash),
            index_names: self.index_names.clone().or(parent.index_names.clone()),
            headers: match &self.headers[..] {
                [] => Arc::clone(&parent.headers),
                own => [&parent.headers, own].concat().into(),
            },
            error_rules: [&parent.error_rules[..], &self.error_rules].concat(),
        }
    }
}

/// Adds the parent's rules to a layer's, if the `RewriteOptions` of either ask for that.
fn with_inherited(
    own: &Arc<Rewrites>,
    options: RewriteOptions,
    parent: &Directory,
) -> Arc<Rewrites> {
    let passed_down_at = parent.options.passed_down_at.filter(|_| !options.ignores_passed_down);
    let inherited = options.inherited_at.or(passed_down_at).zip(parent.rewrites.as_ref());
    let allows_no_slash = own.allows_no_slash || options.allows_no_slash;
    if inherited.is_none() && allows_no_slash == own.allows_no_slash {
        return Arc::clone(own);
    }
    let mut all = Rewrites { allows_no_slash, ..Rewrites::clone(own) };
    if let Some((at, inherited)) = inherited {
        let at = at.min(all.blocks.len());
        all.blocks.splice(at..at, inherited.blocks.iter().cloned());
    }
    all.into()
}

/// A layer's own blocks come before the inherited ones that they override.
fn ranked(own: &Ranked, inherited: &Ranked) -> Ranked {
    let mut all = [&own[..], inherited].concat();
    all.sort_by_key(|it| it.0);
    all
}
