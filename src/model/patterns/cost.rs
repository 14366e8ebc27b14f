//! What a regular expression can cost. Neither compiling nor searching can be stopped midway, so this is asked first.

use std::convert::Infallible;

use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{self, Ast, ClassSetBinaryOp, ClassSetItem, Flag, RepetitionKind, RepetitionRange, Visitor};

/// Of one search, which the time limit cannot interrupt. They take a few seconds.
pub const MOST_SEARCH_STEPS: usize = 500_000_000;
/// A search keeps the positions of all groups for each state of the program. Up to this many cost little.
const FEW_GROUPS: usize = 8;
/// Copying the positions of this many groups takes about as long as a step.
const GROUPS_IN_A_STEP: usize = 32;
/// In characters.
const WIDE_RANGE: u32 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegexCost {
    /// How many characters the expression has once its repetitions are written out: 1,001 for `a{1000}b`.
    pub width: usize,
    /// How many large classes have their case ignored. Each can take 10 ms to compile, however small the program is.
    pub folded_classes: usize,
    groups: usize,
}

#[derive(Default)]
struct Census {
    groups: usize,
    large_classes: usize,
    ignores_case: bool,
}

impl RegexCost {
    pub fn of(expression: &str) -> Self {
        let Ok(ast) = Parser::new().parse(expression) else {
            return Self { width: expression.len(), ..Self::default() };
        };
        let Ok(Census { groups, large_classes, ignores_case }) = ast::visit(&ast, Census::default());
        Self { width: width(&ast).max(1), folded_classes: if ignores_case { large_classes } else { 0 }, groups }
    }

    /// The most steps that one search takes in a text of this many bytes.
    pub fn steps(self, bytes: usize) -> usize {
        self.width.saturating_mul(1 + self.groups / GROUPS_IN_A_STEP).saturating_mul(bytes)
    }

    /// How many times the usual memory a search takes, for the same size of program.
    pub fn memory_factor(self) -> usize {
        self.groups.div_ceil(FEW_GROUPS).max(1)
    }
}

impl Visitor for Census {
    type Output = Self;
    type Err = Infallible;

    fn finish(self) -> Result<Self, Infallible> {
        Ok(self)
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Infallible> {
        let flags = match ast {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        self.ignores_case |= flags.is_some_and(|flags| flags.flag_state(Flag::CaseInsensitive) == Some(true));
        self.groups += usize::from(matches!(ast, Ast::Group(group) if group.is_capturing()));
        self.large_classes += usize::from(matches!(ast, Ast::ClassUnicode(_)));
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        self.large_classes += usize::from(match item {
            ClassSetItem::Unicode(_) | ClassSetItem::Perl(_) | ClassSetItem::Bracketed(_) => true,
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Range(range) => u32::from(range.end.c) - u32::from(range.start.c) >= WIDE_RANGE,
            _ => false,
        });
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ClassSetBinaryOp) -> Result<(), Infallible> {
        self.large_classes += 1;
        Ok(())
    }
}

fn width(ast: &Ast) -> usize {
    let total = |parts: &[Ast]| parts.iter().map(width).fold(0, usize::saturating_add);
    match ast {
        Ast::Concat(parts) => total(&parts.asts),
        Ast::Alternation(choices) => total(&choices.asts),
        Ast::Group(group) => width(&group.ast),
        Ast::Repetition(repetition) => {
            let times = match repetition.op.kind {
                RepetitionKind::Range(
                    RepetitionRange::Exactly(most) | RepetitionRange::AtLeast(most) | RepetitionRange::Bounded(_, most),
                ) => most.max(1),
                _ => 1,
            };
            width(&repetition.ast).saturating_mul(times as usize)
        }
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repetitions_are_written_out() {
        for (expression, expected) in
            [("", 1), ("[a-z]+", 1), ("a{1000}b", 1001), ("(ab|c){2,10}", 30), ("(a{9}){9,}", 81)]
        {
            assert_eq!(RegexCost::of(expression).width, expected, "{expression}");
        }
    }

    #[test]
    fn a_large_class_is_slow_only_where_case_is_ignored() {
        for (expression, expected) in [
            (r"\p{Any}[\s\S]", 0),
            (r"(?i)[a-z0-9]+\w[^/]", 0),
            (r"(?-i)\pL", 0),
            (r"(?i)\p{Any}\pL", 2),
            (r"(?si:[\x00-\x{10FFFF}][[:^alpha:]])", 2),
            (r"(?i)[a[b[\S]]]", 3),
        ] {
            assert_eq!(RegexCost::of(expression).folded_classes, expected, "{expression}");
        }
    }
}
