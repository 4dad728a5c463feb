//! Parses libpq's two forms of connection string: a URL, and `key=value` pairs. No error quotes a
//! value, since that may be a secret.
//!
//! tokio-postgres parses them too, but it supports neither `verify-full` nor `sslrootcert`, and
//! cannot move on to the next host when one accepts the connection and then stays silent.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;

pub(super) type Conninfo = BTreeMap<String, String>;

pub(super) fn parse(text: &str) -> anyhow::Result<Conninfo> {
    let text = text.trim();
    match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
        Some(rest) => parse_url(rest),
        None => parse_pairs(text),
    }
}

fn parse_url(rest: &str) -> anyhow::Result<Conninfo> {
    const ENCODE: &str = "percent-encode any / ? or @ in the password";
    let (front, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, dbname) = front.split_once('/').unwrap_or((front, ""));
    ensure!(authority.contains('@') || !dbname.contains('@'), ENCODE);
    let (userinfo, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses
        .split(',')
        .map(|address| match address.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port),
            _ => (address, ""),
        })
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    ensure!(
        ports.iter().all(|port| port.is_empty() || port.parse::<u16>().is_ok()),
        "a port is not a number; {ENCODE}"
    );
    let (host, port) = (hosts.join(","), ports.join(","));
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &host),
        ("port", &port),
        ("dbname", dbname),
    ];
    for piece in query.split('&').filter(|piece| !piece.is_empty()) {
        pairs.push(
            piece.split_once('=').with_context(|| format!("a parameter has no value; {ENCODE}"))?,
        );
    }
    let filled = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    filled
        .map(|(key, value)| {
            Ok((key.to_owned(), percent_decode_str(value).decode_utf8()?.into_owned()))
        })
        .collect()
}

fn parse_pairs(mut rest: &str) -> anyhow::Result<Conninfo> {
    let mut conninfo = Conninfo::new();
    while !rest.is_empty() {
        let is_key = |key: &str| key.trim().chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let Some((key, after)) = rest.split_once('=').filter(|(key, _)| is_key(key)) else {
            bail!("write it as postgres://user:password@host/database");
        };
        let mut chars = after.trim_start().chars();
        let is_quoted = chars.as_str().starts_with('\'') && chars.next().is_some();
        let mut value = String::new();
        loop {
            match chars.next() {
                Some('\\') => value.extend(chars.next()),
                Some('\'') if is_quoted => break,
                Some(c) if is_quoted || !c.is_whitespace() => value.push(c),
                None if is_quoted => bail!("a quote is never closed"),
                _ => break,
            }
        }
        conninfo.insert(key.trim().to_owned(), value);
        rest = chars.as_str().trim_start();
    }
    Ok(conninfo)
}

pub(super) fn write(conninfo: &Conninfo) -> String {
    let quoted = |value: &str| value.replace('\\', "\\\\").replace('\'', "\\'");
    conninfo.iter().map(|(key, value)| format!("{key}='{}' ", quoted(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_agree() {
        let url = parse("postgres://me:p%40ss'%20w@a:1,[::1]/db?sslmode=verify-full").unwrap();
        let pairs =
            r"user=me password = 'p@ss\' w' host=a,::1 port=1, dbname=db sslmode=verify-full";
        assert_eq!(url, parse(pairs).unwrap());
        assert_eq!(url, parse(&write(&url)).unwrap());
        assert_eq!(
            parse("postgresql:///db?host=/run/pg").unwrap(),
            parse("postgres://%2Frun%2Fpg/db").unwrap()
        );
    }

    #[test]
    fn an_error_never_repeats_the_password() {
        for text in [
            "postgres://me:sec/ret@h/db",
            "postgres://me:sec?ret@h/db",
            "mysql://me:secret@h?a=b",
            "password='secret",
        ] {
            assert!(!format!("{:#}", parse(text).unwrap_err()).contains("sec"), "{text}");
        }
    }
}
