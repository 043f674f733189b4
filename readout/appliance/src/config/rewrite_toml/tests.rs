use serde_json::json;

use super::*;

const FILE: &str = r#"# The hall's graph.

# The finder.
[actors.beam]
engine = 'acwec'     # the usual one
# Tuned in May.
min_hits = 4         # no fewer
scale = 1_500.0
# window_ns = 16

# Classes.
[actors.kinds]
classes = [
  { state = "a", min_x = 1 },  # first
  # About b.
  { state = "b" },  # second
]
columns.p = "1"  # p
columns.q = "p"  # q

# The line.
[[actors.trigger.lines]]
name = "one"

# The other line.
[[actors.trigger.lines]]
name = "two"
# The end.
"#;

fn edited(text: &str, edit: impl FnOnce(&mut Value)) -> String {
    let mut graph: Value = toml::from_str(text).unwrap();
    edit(&mut graph["actors"]);
    rewrite(text, graph.as_object().unwrap()).unwrap()
}

fn remove(table: &mut Value, key: &str) {
    table.as_object_mut().unwrap().shift_remove(key);
}

#[test]
fn a_new_value_changes_nothing_else() {
    for text in [FILE.to_owned(), format!("{BYTE_ORDER_MARK}{}", FILE.replace('\n', "\r\n"))] {
        let written = edited(&text, |actors| {
            actors["beam"]["min_hits"] = 6.into();
            actors["beam"]["scale"] = 1500.into();
            actors["kinds"]["classes"][0]["min_x"] = 2.5.into();
            actors["trigger"]["lines"][1]["name"] = "three".into();
        });
        let expected = text.replace("= 4", "= 6").replace("min_x = 1", "min_x = 2.5").replace("two", "three");
        assert_eq!(written, expected);
    }
}

#[test]
fn what_is_removed_takes_only_its_own_comments() {
    let without_key = edited(FILE, |actors| remove(&mut actors["beam"], "min_hits"));
    assert_eq!(without_key, FILE.replace("# Tuned in May.\nmin_hits = 4         # no fewer\n", ""));

    let without_actor = edited(FILE, |actors| remove(actors, "beam"));
    assert_eq!(without_actor, format!("# The hall's graph.\n{}", &FILE[FILE.find("# window_ns").unwrap()..]));

    let without_items = edited(FILE, |actors| {
        actors["kinds"]["classes"].as_array_mut().unwrap().remove(1);
        actors["trigger"]["lines"].as_array_mut().unwrap().remove(0);
    });
    let expected = FILE.replace("  # About b.\n  { state = \"b\" },  # second\n", "");
    assert_eq!(
        without_items,
        expected.replace("\n# The line.\n[[actors.trigger.lines]]\nname = \"one\"\n", "")
    );
}

#[test]
fn what_is_added_follows_the_layout_of_the_file() {
    let written = edited(FILE, |actors| {
        actors["kinds"]["classes"].as_array_mut().unwrap().push(json!({ "state": "c" }));
        actors["kinds"]["classes"][1]["max_x"] = 3.into();
        actors["kinds"]["columns"] = json!({ "r": "2", "p": "r", "q": "p" });
        actors["new"] = json!({ "engine": "define", "inputs": ["beam"] });
    });
    for part in [
        "{ state = \"b\", max_x = 3 },  # second\n  { state = \"c\" },\n]",
        "columns.r = \"2\"\ncolumns.p = \"r\"  # p\ncolumns.q",
        "\n\n[actors.new]\nengine = \"define\"\ninputs = [\"beam\"]\n",
    ] {
        assert!(written.contains(part), "no {part} in:\n{written}");
    }
}

#[test]
fn any_layout_of_a_graph_can_be_changed_into_any_graph() {
    let layouts = [
        "",
        FILE,
        "actors.beam = { engine = 'x', inputs = ['a', 'b'], params.n = 1 }\nactors.kinds.columns.p = 'z'",
        "actors = { beam = { inputs = 'a', params = {} }, trigger.lines = [] }",
        "[actors.beam.params]\nn = 2\nm = \"\"\"a\nb\"\"\"\n[runs]\n\
         [actors.beam]\ninputs = [ # x\n'b' # y\n]",
        "[actors]\ntrigger.lines = [{ name = 'two' }, { name = 'new' }, { name = 'one' }]\n\
         kinds = {\n a = 1,\n}",
        "[actors.beam]\ninputs = ['c', # c\n 'b', 'a']\nparams = {}\n[actors.kinds]\ncolumns = {}",
    ];
    for text in layouts {
        for other in layouts {
            let graph = toml::from_str(other).unwrap();
            let written = rewrite(text, &graph).unwrap_or_else(|error| panic!("{error}:\n{text}\n\n{other}"));
            assert_eq!(toml::from_str::<ConfigTable>(&written).unwrap(), graph);
        }
    }
}
