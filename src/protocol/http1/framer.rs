use super::{
    Body, Persistence,
    head::{check_partial, parse_head},
};
use crate::http::{Limits, Request, RequestError};

/// Cuts a connection's bytes into requests.
///
/// It remembers how far it got, so a request that arrives byte by byte is not parsed again for
/// every byte.
#[derive(Debug, Default)]
pub struct Framer {
    waiting: Option<Waiting>,
}

#[derive(Debug)]
enum Waiting {
    Head { seen: usize },
    Body { head_len: usize, body: Body },
}

#[derive(Debug)]
pub enum Framed<'a> {
    Whole {
        request: Request<'a>,
        persistence: Persistence,
        /// The request's length on the wire.
        len: usize,
    },
    Partial,
    /// The client waits for `100 Continue` before it sends the body.
    WantsContinue,
}

impl Framer {
    /// Looks for a request at the start of `bytes`. Until it finds one, each call must pass the
    /// same bytes again, with any that have arrived since. A chunked body is decoded into `chunks`.
    #[inline(always)]
    pub fn next<'a>(
        &mut self,
        bytes: &'a [u8],
        limits: &Limits,
        chunks: &'a mut Vec<u8>,
    ) -> Result<Framed<'a>, RequestError> {
        if self.still_waiting(bytes, limits)? {
            return Ok(Framed::Partial);
        }
        let Some(mut head) = parse_head(bytes, limits)? else {
            self.waiting = Some(Waiting::Head { seen: bytes.len() });
            return Ok(Framed::Partial);
        };
        if let Some(body_len) = head.body.end(&bytes[head.len..], limits)? {
            self.waiting = None;
            head.request.body = head.body.decode(&bytes[head.len..][..body_len], chunks);
            return Ok(Framed::Whole {
                request: head.request,
                persistence: head.persistence,
                len: head.len + body_len,
            });
        }
        self.waiting = Some(Waiting::Body { head_len: head.len, body: head.body });
        Ok(if head.expects_continue { Framed::WantsContinue } else { Framed::Partial })
    }

    fn still_waiting(&mut self, bytes: &[u8], limits: &Limits) -> Result<bool, RequestError> {
        match &mut self.waiting {
            Some(Waiting::Head { seen }) if !bytes[*seen..].contains(&b'\n') => {
                *seen = bytes.len();
                check_partial(bytes, limits).map(|()| true)
            }
            Some(Waiting::Body { head_len, body }) => {
                Ok(body.end(&bytes[*head_len..], limits)?.is_none())
            }
            _ => Ok(false),
        }
    }
}
