//! Lays documents over each other by property, and not by path. `mq.host` replaces `mq/host`, and a list is replaced
//! whole.

use std::collections::BTreeMap;

use super::name::{Element, elements};
use crate::config::report::{Report, quoted};
use crate::config::tree::collector::{Collector, Giver, Leaf, given_again};

/// The segments of a file's folder as they are, and then the elements of a property's name.
type Identity = Vec<String>;

const FIRST_INDEX: &str = "0";

#[derive(Default)]
pub struct Overlay {
    /// One document may spell a property in several ways, as keys of a map. Spring then gets them all.
    properties: BTreeMap<Identity, Vec<Property>>,
    /// The lists that the current document has replaced, each with the name and the place of the item that did.
    replaced_lists: Vec<(Identity, String, usize)>,
}

struct Property {
    /// The key's path from the prefix.
    name: String,
    giver: Giver,
    is_array: bool,
    /// The positions in its identity that were written as `[0]`.
    bracketed: Vec<usize>,
}

impl Overlay {
    /// Adds a leaf of a document that counts. The leaf's name starts with `folder`.
    pub fn add(&mut self, folder: &str, leaf: Leaf<'_>, collector: &mut Collector<'_>, report: &mut Report<'_>) {
        let segments = folder.split('/').filter(|segment| !segment.is_empty());
        let mut parts: Vec<Element> =
            segments.map(|segment| Element { text: segment.to_owned(), is_in_brackets: false }).collect();
        let folder_length = parts.len();
        parts.extend(elements(&leaf.name[folder.len()..]));
        let identity: Identity = parts.iter().map(|part| part.text.clone()).collect();
        let giver = collector.giver();

        for (position, part) in parts.iter().enumerate().skip(folder_length).filter(|(_, part)| part.is_index()) {
            let list = &identity[..position];
            if self.is_earlier_list(list, part, giver) {
                self.remove_items(list, collector);
                self.remove_earlier(list, collector);
                self.replaced_lists.push((list.to_vec(), leaf.name.to_owned(), leaf.at));
            }
        }
        let first_item = self.first_item(&identity).filter(|item| giver.replaces(item.giver));
        if first_item.is_some_and(|item| leaf.is_array || item.bracketed.contains(&identity.len())) {
            self.remove_items(&identity, collector);
        }

        // The key stays where it was if only dots and slashes differ, so every profile gives the same paths.
        let mut spellings = self.properties.get(&identity).into_iter().flatten();
        let twin = spellings.find(|other| other.name.replace('/', ".") == leaf.name.replace('/', "."));
        let name = twin.map_or(leaf.name, |twin| &twin.name).to_owned();
        if twin.is_some_and(|twin| twin.giver == giver) {
            report.add_at(leaf.at, given_again(leaf.name));
            collector.withdraw(&name);
        }
        self.remove_earlier(&identity, collector);
        collector.add_leaf(&name, leaf.value, leaf.at, report);
        if name != leaf.name {
            collector.note_unused(leaf.name);
        }

        let bracketed = (0..parts.len()).filter(|position| parts[*position].is_in_brackets).collect();
        let spellings = self.properties.entry(identity).or_default();
        spellings.retain(|other| other.name != name);
        spellings.push(Property { name, giver, is_array: leaf.is_array, bracketed });
    }

    /// Spring takes a list from one document alone, and fails if that has no first item.
    pub fn end_document(&mut self, report: &mut Report<'_>) {
        for (list, name, at) in std::mem::take(&mut self.replaced_lists) {
            if self.first_item(&list).is_none() {
                let summary = format!(
                    "{} replaces an earlier list whole, and this document has no item [0]; give every item",
                    quoted(&name)
                );
                report.invalid(at, summary);
            }
        }
    }

    /// Whether `index` is into a list of an earlier document. A map may have numbers as names, too.
    fn is_earlier_list(&self, list: &[String], index: &Element, giver: Giver) -> bool {
        let is_list_item = |item: &Property| index.is_in_brackets || item.bracketed.contains(&list.len());
        // A text such as `a,b` binds to a list as well.
        let is_whole_list = |whole: &Property| whole.is_array || (index.is_in_brackets && index.text == FIRST_INDEX);
        let mut whole = self.properties.get(list).into_iter().flatten();
        self.first_item(list).is_some_and(|item| giver.replaces(item.giver) && is_list_item(item))
            || whole.any(|whole| giver.replaces(whole.giver) && is_whole_list(whole))
    }

    fn first_item(&self, list: &[String]) -> Option<&Property> {
        let start = [list, &[FIRST_INDEX.to_owned()]].concat();
        let (identity, spellings) = self.properties.range(start.clone()..).next()?;
        if identity.starts_with(&start) { spellings.first() } else { None }
    }

    fn remove_items(&mut self, list: &[String], collector: &mut Collector<'_>) {
        let inside = self.properties.range(list.to_vec()..).map(|(identity, _)| identity);
        let is_item = |identity: &&Identity| identity.get(list.len()).is_some_and(|next| next.parse::<u64>().is_ok());
        let items: Vec<Identity> =
            inside.take_while(|identity| identity.starts_with(list)).filter(is_item).cloned().collect();
        items.iter().for_each(|item| self.remove_earlier(item, collector));
    }

    fn remove_earlier(&mut self, identity: &[String], collector: &mut Collector<'_>) {
        let Some(spellings) = self.properties.get_mut(identity) else { return };
        let giver = collector.giver();
        for earlier in spellings.extract_if(.., |property| giver.replaces(property.giver)) {
            collector.withdraw(&earlier.name);
        }
        if spellings.is_empty() {
            self.properties.remove(identity);
        }
    }
}
