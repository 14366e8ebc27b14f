//! A property's name, in the form in which Spring compares names.

/// One part of a name. `db.hosts[0]` has three.
pub struct Element {
    pub text: String,
    pub is_in_brackets: bool,
}

impl Element {
    pub fn is_index(&self) -> bool {
        self.text.bytes().all(|byte| byte.is_ascii_digit())
    }
}

/// Dots part the elements, and so do slashes, which Spring Cloud Consul reads as dots. Outside brackets only letters
/// and digits count, in any case.
pub fn elements(name: &str) -> Vec<Element> {
    let mut elements = Vec::new();
    let mut text = String::new();
    let mut open_brackets = 0;
    let mut end_element = |text: &mut String, is_in_brackets| {
        if !text.is_empty() {
            elements.push(Element { text: std::mem::take(text), is_in_brackets });
        }
    };
    for character in name.chars() {
        match (character, open_brackets) {
            ('.' | '/' | '[', 0) => end_element(&mut text, false),
            (']', 1) => end_element(&mut text, true),
            (_, 0) if character.is_alphanumeric() => text.extend(character.to_lowercase()),
            (_, 0) => {}
            _ => text.push(character),
        }
        match character {
            '[' => open_brackets += 1,
            ']' if open_brackets > 0 => open_brackets -= 1,
            _ => {}
        }
    }
    end_element(&mut text, false);
    elements
}
