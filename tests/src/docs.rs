//! Runs the manual's examples in psql. An `sql` block's output is the `text` block right after it.

use std::process::Command;

use crate::harness::{Weir, files, free_port, project, succeed};

#[test]
fn examples_give_the_output_that_is_shown() {
    let tidy = |text: &str| {
        text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n").trim_end().to_owned()
    };
    for page in files("docs", "md").into_iter().chain([project().join("README.md")]) {
        let (text, weir) = (std::fs::read_to_string(&page).unwrap(), Weir::embedded());
        for example in text.split("\n```sql\n").skip(1) {
            let (sql, rest) = example.split_once("\n```").unwrap();
            let script = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&script, sql).unwrap();
            let output = succeed(weir.psql().arg("-f").arg(script.path()));
            if let Some((shown, _)) =
                rest.strip_prefix("\n\n```text\n").and_then(|rest| rest.split_once("```"))
            {
                assert_eq!(tidy(&output), tidy(shown), "{}:\n{sql}", page.display());
            }
        }
    }
}

#[test]
fn the_demo_shows_a_view_changing() {
    assert_changes(Command::new(project().join("scripts/demo")).env("WEIR_BIN", Weir::binary()));
}

#[test]
fn the_demo_in_the_binary_needs_no_psql_and_leaves_nothing() {
    let (folder, mut demo) = (tempfile::TempDir::new().unwrap(), Command::new(Weir::binary()));
    demo.args(["demo", "--port", &free_port().to_string()]).current_dir(&folder);
    demo.env("PATH", "").env("TMPDIR", folder.path()).env("WEIR_DATA_DIR", "a-real-database");
    assert_changes(&mut demo);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

fn assert_changes(demo: &mut Command) {
    let output = succeed(demo);
    let rows: std::collections::HashSet<_> =
        output.lines().filter(|line| line.trim_start().starts_with("north")).collect();
    assert!(rows.len() > 1, "{output}");
}
