/// On failure, paste the printed table into the page.
#[test]
fn the_manual_lists_every_tunable_as_it_is() {
    let row = |tunable: &ulnet::Tunable| {
        let (name, default, help) = (tunable.name, tunable.format(tunable.default), tunable.help);
        let (low, high) = (tunable.range.start(), tunable.range.end());
        let values = match tunable.choices {
            [] => format!("{low} to {high}"),
            choices => choices.join(", "),
        };
        format!("| `{name}` | {default} | {values} | {help} |\n")
    };
    let table: String = ulnet::tunables().map(row).collect();
    let page = include_str!("../../../docs/tunables.md");
    assert!(page.contains(&format!("|---|\n{table}\n")), "\n{table}");
}
