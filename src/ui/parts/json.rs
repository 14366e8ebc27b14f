//! JSON as people read and edit it.

/// Lays JSON out on lines. It works on the text, since parsing would change numbers and the order of names.
pub fn indent(json: &str) -> String {
    let mut out = String::new();
    let mut depth = 0_usize;
    let mut characters = json.chars().peekable();
    let new_line = |out: &mut String, depth: usize| out.extend(["\n", &"  ".repeat(depth.min(16))]);
    while let Some(character) = characters.next() {
        match character {
            '"' => {
                out.push('"');
                while let Some(inner) = characters.next() {
                    out.push(inner);
                    match inner {
                        '\\' => out.extend(characters.next()),
                        '"' => break,
                        _ => {}
                    }
                }
            }
            '{' | '[' if matches!(characters.peek(), Some('}' | ']')) => {
                out.extend([character].into_iter().chain(characters.next()))
            }
            '{' | '[' | ',' => {
                depth += usize::from(character != ',');
                out.push(character);
                new_line(&mut out, depth);
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                new_line(&mut out, depth);
                out.push(character);
            }
            ':' => out.push_str(": "),
            _ => out.extend(Some(character).filter(|character| !character.is_ascii_whitespace())),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_keeps_every_token() {
        let indented = indent(r#"{"z":1.50,"a":["x\",{ ",{}]}"#);
        assert_eq!(indented, "{\n  \"z\": 1.50,\n  \"a\": [\n    \"x\\\",{ \",\n    {}\n  ]\n}");
    }
}
