//! The syntax tree. Large nodes are boxed, since a big map is mostly literals.

use std::sync::Arc;

use crate::hcl::{Data, Name, Span, Type};

#[derive(Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

pub struct Attribute {
    pub name: Name,
    pub name_span: Span,
    pub value: Expr,
}

pub struct Block {
    pub kind: Name,
    pub labels: Vec<Name>,
    /// The kind and the labels.
    pub span: Span,
    pub body: Body,
}

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

pub enum ExprKind {
    Literal(Data),
    Variable(Name),
    Parentheses(Box<Expr>),
    Template(Box<[Part]>),
    Tuple(Box<[Expr]>),
    /// A bare name as a key is a literal here.
    Object(Box<[(Expr, Expr)]>),
    Traversal(Box<Traversal>),
    Call(Box<Call>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Operation(Box<Operation>),
    Conditional(Box<Conditional>),
    For(Box<For>),
}

pub enum Part {
    Text(Box<str>),
    Value(Expr),
    If { condition: Expr, then: Box<[Part]>, otherwise: Box<[Part]> },
    For { head: Box<Loop>, body: Box<[Part]> },
}

pub struct Traversal {
    pub start: Expr,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub kind: StepKind,
    pub span: Span,
}

pub enum StepKind {
    Attribute(Name),
    Index(Expr),
    /// The steps to take from each element.
    Splat(Vec<Step>),
}

pub struct Call {
    pub name: Name,
    pub name_span: Span,
    pub arguments: Vec<Expr>,
    /// The last argument is followed by `...`.
    pub spread: bool,
}

/// Operators applied from left to right. It is flat, so that a long sum is not a deep tree.
pub struct Operation {
    pub first: Expr,
    pub rest: Vec<(Operator, Expr)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub struct Conditional {
    pub condition: Expr,
    pub then: Expr,
    pub otherwise: Expr,
}

/// `for key_name, value_name in collection`.
pub struct Loop {
    pub key_name: Option<Name>,
    pub value_name: Name,
    pub collection: Expr,
}

pub struct For {
    pub head: Loop,
    /// Set if it builds an object.
    pub key: Option<Expr>,
    pub value: Expr,
    pub grouped: bool,
    pub condition: Option<Expr>,
}

impl Body {
    pub fn get(&self, name: &str) -> Option<&Expr> {
        self.attributes.iter().find(|attribute| &*attribute.name == name).map(|attribute| &attribute.value)
    }

    pub fn take(&mut self, name: &str) -> Option<Expr> {
        let position = self.attributes.iter().position(|attribute| &*attribute.name == name)?;
        Some(self.attributes.remove(position).value)
    }

    pub fn take_blocks(&mut self, kind: &str) -> Vec<Block> {
        self.blocks.extract_if(.., |block| &*block.kind == kind).collect()
    }
}

impl Expr {
    pub fn string(text: &str, span: Span) -> Self {
        Self { kind: ExprKind::Literal(crate::hcl::Value::string(text).data), span }
    }

    pub fn as_string(&self) -> Option<&Arc<str>> {
        if let ExprKind::Literal(Data::String(text)) = &self.kind { Some(text) } else { None }
    }

    /// The first name and the steps of `a.b[c]`.
    pub fn as_reference(&self) -> Option<(&Name, &[Step])> {
        match &self.kind {
            ExprKind::Variable(name) => Some((name, &[])),
            ExprKind::Traversal(traversal) => match &traversal.start.kind {
                ExprKind::Variable(name) => Some((name, &traversal.steps)),
                _ => None,
            },
            _ => None,
        }
    }

    /// The type that its form alone gives it, even if it fails.
    pub fn evident_type(&self) -> Type {
        match &self.kind {
            ExprKind::Template(_) => Type::String,
            ExprKind::Parentheses(inner) => inner.evident_type(),
            _ => Type::Any,
        }
    }
}

impl Step {
    pub fn is_constant(&self) -> bool {
        matches!(self.kind, StepKind::Attribute(_) | StepKind::Index(Expr { kind: ExprKind::Literal(_), .. }))
    }

    /// The name in `.name` or `["name"]`.
    pub fn name(&self) -> Option<&Name> {
        match &self.kind {
            StepKind::Attribute(name) => Some(name),
            StepKind::Index(key) => key.as_string(),
            StepKind::Splat(_) => None,
        }
    }
}

impl Operator {
    /// A higher one binds more tightly.
    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Or => 0,
            Self::And => 1,
            Self::Equal | Self::NotEqual => 2,
            Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual => 3,
            Self::Add | Self::Subtract => 4,
            Self::Multiply | Self::Divide | Self::Remainder => 5,
        }
    }
}
