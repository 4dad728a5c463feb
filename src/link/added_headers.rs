//! The headers that one decision adds to its answer.

use std::cell::{Cell, Ref, RefCell, RefMut};

/// A longer `Vary` becomes `*`. That also bounds the work of adding a name to it.
const MAX_VARY_BYTES: usize = 1024;

/// Where a decision leaves the headers that it adds to its answer. Each worker reuses one.
#[derive(Debug, Default)]
pub struct AddedHeaders {
    is_used: Cell<bool>,
    own: RefCell<Vec<u8>>,
    is_verbatim: Cell<bool>,
    /// The value of `Vary`.
    vary: RefCell<Vec<u8>>,
    /// The value of a `Set-Cookie` of hopd's own, which displaces none of the operator's.
    cookie: RefCell<Vec<u8>>,
}

impl AddedHeaders {
    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.is_used.get()
    }

    #[inline(always)]
    pub fn clear(&self) {
        if self.is_used.replace(false) {
            self.own.borrow_mut().clear();
            self.vary.borrow_mut().clear();
            self.cookie.borrow_mut().clear();
        }
    }

    /// Replaces the headers of the entry that answers.
    pub fn set_own(&self, lines: &[u8]) {
        self.is_used.set(true);
        self.is_verbatim.set(false);
        lines.clone_into(&mut self.own.borrow_mut());
    }

    /// The same for headers that another server's rules add. It sends `Strict-Transport-Security` over
    /// any scheme, and the rules may rely on that behind a balancer.
    pub fn set_verbatim(&self, lines: &[u8]) {
        self.set_own(lines);
        self.is_verbatim.set(true);
    }

    pub fn is_verbatim(&self) -> bool {
        self.is_verbatim.get()
    }

    /// Notes that the answer depends on this header of the request.
    pub fn vary_by(&self, name: &str) {
        self.is_used.set(true);
        let mut vary = self.vary.borrow_mut();
        if vary.len() > MAX_VARY_BYTES || *vary == b"*" {
            b"*"[..].clone_into(&mut vary);
        } else if !vary
            .split(|&byte| byte == b',')
            .any(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        {
            let separator = if vary.is_empty() { "" } else { ", " };
            vary.extend(separator.bytes().chain(name.bytes()));
        }
    }

    pub fn cookie_mut(&self) -> RefMut<'_, Vec<u8>> {
        self.is_used.set(true);
        self.cookie.borrow_mut()
    }

    pub fn cookie(&self) -> Ref<'_, Vec<u8>> {
        self.cookie.borrow()
    }

    pub fn own(&self) -> Ref<'_, Vec<u8>> {
        self.own.borrow()
    }

    pub fn vary(&self) -> Ref<'_, Vec<u8>> {
        self.vary.borrow()
    }
}
