//! A statement's parameters, each with the SQL type that follows from its Rust type.

use jiff::Timestamp;
use tokio_postgres::types::{Json, ToSql, Type};
use uuid::Uuid;

/// An array of references to the values, with their types.
macro_rules! params {
    ($($value:expr),+ $(,)?) => { [$($crate::database::postgres::typed(&$value)),+] };
}
pub(crate) use params;

pub fn typed<T: SqlType + ToSql + Sync>(value: &T) -> (&(dyn ToSql + Sync), Type) {
    (value, T::TYPE)
}

pub trait SqlType {
    const TYPE: Type;
    /// The type of an array of these.
    const ARRAY: Type;
}

macro_rules! sql_types {
    ($($(<$item:ident $(: ?$sized:ident)?>)? for $rust:ty => $own:expr, $array:expr;)+) => {$(
        impl$(<$item: SqlType $(+ ?$sized)?>)? SqlType for $rust {
            const TYPE: Type = $own;
            const ARRAY: Type = $array;
        }
    )+};
}

sql_types! {
    for bool => Type::BOOL, Type::BOOL_ARRAY;
    for i16 => Type::INT2, Type::INT2_ARRAY;
    for i32 => Type::INT4, Type::INT4_ARRAY;
    for i64 => Type::INT8, Type::INT8_ARRAY;
    for str => Type::TEXT, Type::TEXT_ARRAY;
    for String => Type::TEXT, Type::TEXT_ARRAY;
    for [u8] => Type::BYTEA, Type::BYTEA_ARRAY;
    for Vec<u8> => Type::BYTEA, Type::BYTEA_ARRAY;
    for Uuid => Type::UUID, Type::UUID_ARRAY;
    for Timestamp => Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY;
    <T: ?Sized> for &T => T::TYPE, T::ARRAY;
    <T> for Option<T> => T::TYPE, T::ARRAY;
    <T> for [T] => T::ARRAY, T::ARRAY;
    <T> for Vec<T> => T::ARRAY, T::ARRAY;
}

impl<T> SqlType for Json<T> {
    const TYPE: Type = Type::JSON;
    const ARRAY: Type = Type::JSON_ARRAY;
}
