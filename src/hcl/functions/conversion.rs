//! Functions that change a value's type or its mark.

use super::definition::{Arguments, Function, Marks, function};
use crate::hcl::{Mark, Result, Type, Value};

pub const FUNCTIONS: &[Function] = &[
    conversion("tobool", |a| a.converted(0, &Type::Bool)),
    conversion("tolist", |a| a.converted(0, &Type::list(Type::Any))),
    conversion("tomap", |a| a.converted(0, &Type::map(Type::Any))),
    conversion("tonumber", |a| a.converted(0, &Type::Number)),
    conversion("toset", |a| a.converted(0, &Type::set(Type::Any))),
    conversion("tostring", |a| a.converted(0, &Type::String)),
    conversion("sensitive", |a| Ok(a.context.secret(a[0].clone(), Mark::Sensitive))),
    conversion("nonsensitive", |a| Ok(a[0].data.clone().into())),
    conversion("issensitive", |a| Ok((a[0].mark >= Mark::Sensitive).into())),
    // Nothing is ephemeral here.
    conversion("ephemeralasnull", |a| Ok(a[0].clone())),
];

const fn conversion(name: &'static str, run: fn(&Arguments<'_>) -> Result<Value>) -> Function {
    function(name, 1..=1, run).nullable_from(0).marks(Marks::Untouched)
}
