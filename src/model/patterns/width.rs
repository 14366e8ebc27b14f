//! What a search with a regular expression can cost. A search cannot be stopped midway, so this is asked before it starts.

use regex_syntax::ast::{Ast, RepetitionKind, RepetitionRange, parse::Parser};

/// How many characters the expression has once its repetitions are written out: 1,001 for `a{1000}b`.
/// At worst, a search takes this many steps at each byte of the text.
pub fn regex_width(expression: &str) -> usize {
    Parser::new().parse(expression).map_or(expression.len(), |ast| width(&ast)).max(1)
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
            assert_eq!(regex_width(expression), expected, "{expression}");
        }
    }
}
