//! The commands in the docs print what the docs show. Their Rust examples are doctests.

use crate::support::{Folder, Ran, assert_says};

#[test]
fn commands_print_what_the_docs_show() {
    let root = env!("CARGO_MANIFEST_DIR");
    let mut commands = 0;
    let pages = std::fs::read_dir(format!("{root}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([format!("{root}/README.md").into()]);
    for page in pages.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        for block in std::fs::read_to_string(page).unwrap().split("$ gpumem ").skip(1) {
            let mut lines = block.lines().take_while(|line| *line != "```");
            let ran = Ran::from(Folder::new().command(lines.next().unwrap()).current_dir(root).output().unwrap());
            assert_says(&ran.ok().out, &lines.filter(|line| *line != "…").collect::<Vec<_>>());
            commands += 1;
        }
    }
    assert!(commands >= 15);
}
