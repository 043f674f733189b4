//! Changes the text of a graph's file so that it describes another graph. The comments, the order and the
//! layout of all that stays are kept.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use toml_edit::{Array, Decor, DocumentMut, InlineTable, Item, RawString, Table, TableLike};

use super::ConfigTable;
use super::compare_and_merge::is_same;

/// Ends each line that is to be left out. A key or table that goes is written with this mark and then cut
/// from the text, so that the comments before it stay in place. No TOML file has this character.
const REMOVED: &str = "\0";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Returns `text`, which must be valid TOML, with the fewest changes that make it describe `graph`.
pub fn rewrite(text: &str, graph: &ConfigTable) -> Result<String> {
    let body = text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n");
    let old: ConfigTable = toml::from_str(&body).ok().context("the file is not valid TOML")?;
    let mut document: DocumentMut = body.parse().ok().context("the file is not valid TOML")?;
    update_table(document.as_table_mut(), &old, graph, 0);
    let written = document.to_string();
    let kept: String = written.split_inclusive('\n').filter(|line| !line.contains(REMOVED)).collect();
    let is_right = toml::from_str(&kept).is_ok_and(|read: Value| is_same(&read, &graph.clone().into()));
    ensure!(is_right, "the graph has a value that TOML cannot hold");
    let kept = if text.contains("\r\n") { kept.replace('\n', "\r\n") } else { kept };
    Ok(if text.starts_with(BYTE_ORDER_MARK) { format!("{BYTE_ORDER_MARK}{kept}") } else { kept })
}

/// Updates a table that is written as lines. `depth` is 0 for the whole file, and 2 for an actor.
fn update_table(table: &mut Table, old: &ConfigTable, new: &ConfigTable, depth: usize) {
    for key in old.keys().filter(|key| !new.contains_key(*key)) {
        remove_lines(table, key);
    }
    for (key, value) in new {
        match table.get_mut(key).zip(old.get(key)) {
            Some((item, before)) => update_item(item, before, value, depth + 1),
            None => drop(table.insert(key, new_item(value, depth + 1))),
        }
    }
    if has_other_order(old, new, depth) {
        table.sort_values_by(|a, _, b, _| position(new, a).cmp(&position(new, b)));
    }
}

/// Whether the keys of a table within a setting must be sorted. Their order can matter there: a column of
/// `define` may use those before it.
fn has_other_order(old: &ConfigTable, new: &ConfigTable, depth: usize) -> bool {
    let kept = old.keys().filter(|key| new.contains_key(*key));
    depth == 3 && kept.zip(new.keys()).any(|(before, now)| before != now)
}

fn position(table: &ConfigTable, key: &str) -> Option<usize> {
    table.keys().position(|other| other == key)
}

fn update_item(item: &mut Item, old: &Value, new: &Value, depth: usize) {
    match (item, old, new) {
        _ if is_same(old, new) => {}
        (Item::Value(value), ..) => update_value(value, old, new, depth),
        (Item::Table(table), Value::Object(old), Value::Object(new)) if !new.is_empty() => {
            update_table(table, old, new, depth);
        }
        (Item::ArrayOfTables(tables), Value::Array(old), Value::Array(new))
            if !new.is_empty() && new.iter().all(Value::is_object) =>
        {
            for step in align(old, new) {
                match step {
                    ListEdit::Update(index, Value::Object(old), Value::Object(new)) => {
                        tables.get_mut(index).into_iter().for_each(|table| update_table(table, old, new, 4));
                    }
                    ListEdit::Update(..) => {}
                    ListEdit::Remove(index) => tables.get_mut(index).into_iter().for_each(remove_table),
                    ListEdit::Insert(index, value) => {
                        tables.insert(index, new_item(value, 2).into_table().unwrap_or_default());
                    }
                }
            }
        }
        (item, ..) => *item = Item::Value(new_value(new)),
    }
}

fn update_value(value: &mut toml_edit::Value, old: &Value, new: &Value, depth: usize) {
    match (value, old, new) {
        _ if is_same(old, new) => {}
        (toml_edit::Value::InlineTable(table), Value::Object(old), Value::Object(new)) if !new.is_empty() => {
            update_inline_table(table, old, new, depth);
        }
        (toml_edit::Value::Array(array), Value::Array(old), Value::Array(new)) => {
            update_array(array, old, new)
        }
        (value, ..) => {
            let decor = value.decor().clone();
            *value = new_value(new);
            *value.decor_mut() = decor;
        }
    }
}

fn update_inline_table(table: &mut InlineTable, old: &ConfigTable, new: &ConfigTable, depth: usize) {
    let is_one_line = is_one_line(table.clone().into());
    table.retain(|key, _| new.contains_key(key));
    for (key, value) in new {
        match table.get_mut(key).zip(old.get(key)) {
            Some((written, before)) => update_value(written, before, value, depth + 1),
            None => drop(table.insert(key, new_value(value))),
        }
    }
    if has_other_order(old, new, depth) {
        table.sort_values_by(|a, _, b, _| position(new, a).cmp(&position(new, b)));
    }
    if is_one_line && !old.keys().eq(new.keys()) {
        table.fmt();
        table.set_trailing("");
    }
}

/// One step from a list to another. The steps go from the end to the start, so each index is still that of
/// the old list.
enum ListEdit<'a> {
    Update(usize, &'a Value, &'a Value),
    Remove(usize),
    Insert(usize, &'a Value),
}

/// Pairs the items of two lists, so that an item that stays keeps its comments.
fn align<'a>(mut old: &'a [Value], mut new: &'a [Value]) -> Vec<ListEdit<'a>> {
    let mut steps = Vec::new();
    while let (Some((last, earlier)), Some((wanted, others))) = (old.split_last(), new.split_last()) {
        let shared = likeness(last, wanted);
        if earlier.iter().any(|item| likeness(item, wanted) > shared) {
            steps.push(ListEdit::Remove(earlier.len()));
            old = earlier;
        } else if others.iter().any(|item| likeness(last, item) > shared) {
            steps.push(ListEdit::Insert(old.len(), wanted));
            new = others;
        } else {
            steps.push(ListEdit::Update(earlier.len(), last, wanted));
            old = earlier;
            new = others;
        }
    }
    steps.extend((0..old.len()).rev().map(ListEdit::Remove));
    steps.extend(new.iter().rev().map(|item| ListEdit::Insert(0, item)));
    steps
}

/// Counts the keys that two items have with equal values. Equal items have the highest count.
fn likeness(a: &Value, b: &Value) -> usize {
    let entries = a.as_object().into_iter().flatten();
    if is_same(a, b) { usize::MAX } else { entries.filter(|(key, value)| is_same(value, &b[key])).count() }
}

/// Updates a list. What follows an item on its line is stored before the next item, or as the list's trailing
/// text, and is moved so that it stays with its item.
fn update_array(array: &mut Array, old: &[Value], new: &[Value]) {
    let is_one_line = is_one_line(array.clone().into());
    if let Some(last) = array.iter_mut().last() {
        let suffix = text_of(last.decor().suffix()).to_owned();
        last.decor_mut().set_suffix("");
        array.set_trailing(suffix + text_of(Some(array.trailing())));
    }
    for step in align(old, new) {
        match step {
            ListEdit::Update(index, old, new) => {
                array.get_mut(index).into_iter().for_each(|item| update_value(item, old, new, 4));
            }
            ListEdit::Remove(index) => {
                let (line_end, _) = text_before(array, index);
                array.remove(index);
                let (_, own_lines) = text_before(array, index);
                set_text_before(array, index, line_end + &own_lines);
            }
            ListEdit::Insert(index, value) => {
                let (line_end, own_lines) = text_before(array, index);
                let (_, first_lines) = text_before(array, 0);
                let indent = first_lines.rsplit('\n').next().unwrap_or("");
                set_text_before(array, index, own_lines);
                array
                    .insert_formatted(index, new_value(value).decorated(format!("{line_end}\n{indent}"), ""));
            }
        }
    }
    if is_one_line {
        array.fmt();
    }
}

/// Returns the text before an item, or before the end of the list: the rest of the previous line, and all
/// from that line's break on.
fn text_before(array: &Array, index: usize) -> (String, String) {
    let text = text_of(array.get(index).map_or(Some(array.trailing()), |item| item.decor().prefix()));
    match text.find('\n') {
        Some(line_break) => (text[..line_break].to_owned(), text[line_break..].to_owned()),
        None => (String::new(), text.to_owned()),
    }
}

fn set_text_before(array: &mut Array, index: usize, mut text: String) {
    if text.rsplit('\n').next().is_some_and(|line| line.contains('#')) {
        text.push('\n');
    }
    match array.get_mut(index) {
        Some(item) => item.decor_mut().set_prefix(text),
        None => array.set_trailing(text),
    }
}

fn is_one_line(value: toml_edit::Value) -> bool {
    !value.decorated("", "").to_string().contains('\n')
}

fn text_of(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or("")
}

/// Marks the lines of a key for removal.
fn remove_lines(table: &mut Table, key: &str) {
    let Some((mut key, item)) = TableLike::get_key_value_mut(table, key) else { return };
    match item {
        Item::Value(value) => {
            remove_own_comment(key.leaf_decor_mut());
            *value = toml_edit::Value::from(0).decorated("", REMOVED);
        }
        Item::Table(table) => remove_table(table),
        Item::ArrayOfTables(tables) => tables.iter_mut().for_each(remove_table),
        Item::None => {}
    }
}

fn remove_table(table: &mut Table) {
    remove_own_comment(table.decor_mut());
    let earlier_comments = text_of(table.decor().prefix()).trim_end().to_owned();
    let line_break = if earlier_comments.is_empty() { "" } else { "\n" };
    *table.decor_mut() = Decor::new(earlier_comments + line_break, REMOVED);
    for key in Vec::from_iter(table.iter().map(|(key, _)| key.to_owned())) {
        remove_lines(table, &key);
    }
}

/// Removes the comment directly above a key or a table, which describes it. A comment that a blank line sets
/// apart stays.
fn remove_own_comment(decor: &mut Decor) {
    let mut lines: Vec<_> = text_of(decor.prefix()).split_inclusive('\n').collect();
    while lines.pop_if(|line| !line.trim().is_empty() || !line.ends_with('\n')).is_some() {}
    decor.set_prefix(lines.concat());
}

/// Returns a new key's value. An actor, or a table above it, gets a heading of its own.
fn new_item(value: &Value, depth: usize) -> Item {
    match value {
        Value::Object(entries) if depth <= 2 => {
            let mut table =
                Table::from_iter(entries.iter().map(|(key, value)| (key, new_item(value, depth + 1))));
            table.set_implicit(depth == 1 && !entries.is_empty());
            Item::Table(table)
        }
        _ => Item::Value(new_value(value)),
    }
}

fn new_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Into::into)
        }
        Value::String(text) => text.into(),
        Value::Array(items) => Array::from_iter(items.iter().map(new_value)).into(),
        Value::Object(table) => {
            InlineTable::from_iter(table.iter().map(|(key, value)| (key, new_value(value)))).into()
        }
        // TOML has no null, and a `nan` is read as one.
        Value::Null => f64::NAN.into(),
    }
}

#[cfg(test)]
mod tests;
