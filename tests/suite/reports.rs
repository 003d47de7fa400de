//! Saved results, and each form that they can take.

use gpumem::report::{FORMAT, Saved};
use serde_json::{Value, json};

use crate::support::{Folder, KINDS, Ran, SAXPY, assert_says, edited, fixture};

/// Whether `later` still has all that `earlier` has.
fn holds(later: &Value, earlier: &Value) -> bool {
    match (later, earlier) {
        (Value::Object(later), Value::Object(earlier)) => {
            earlier.iter().all(|(key, value)| later.get(key).is_some_and(|kept| holds(kept, value)))
        }
        (Value::Array(later), Value::Array(earlier)) => {
            later.len() == earlier.len() && later.iter().zip(earlier).all(|(a, b)| holds(a, b))
        }
        _ => later == earlier,
    }
}

#[test]
fn every_result_of_format_1_opens_whole_and_fits_the_schema() {
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("schema.json", Folder::new().run("schema").json()).unwrap();
    let schema = compiler.compile("schema.json", &mut schemas).unwrap();
    for kind in KINDS {
        let saved = Saved::from_json(&fixture(kind)).unwrap();
        let mut original = serde_json::from_str::<Value>(&fixture(kind)).unwrap();
        let again: Value = serde_json::from_str(&saved.json()).unwrap();
        assert!(holds(&again, &original) && again["kind"] == kind, "{kind}");
        assert!(schemas.validate(&again, schema).is_ok(), "{kind}");
        original["kind"] = json!(if kind == "run" { "probe" } else { "run" });
        assert!(schemas.validate(&original, schema).is_err(), "{kind}");

        let rows = csv::Reader::from_reader(saved.csv().as_bytes()).records().map(Result::unwrap).count();
        assert!(rows > 0 && saved.markdown().contains("|\n") && saved.html().contains("<table"), "{kind}");
        let text = anstream::adapter::strip_str(&saved.text()).to_string();
        // A line of source is shown as it is.
        assert!(text.lines().all(|line| line.chars().count() <= 80 || line.contains(" | ")), "{text}");
    }
}

#[test]
fn a_result_from_a_windows_editor_opens_and_a_newer_one_is_refused() {
    let windows = format!("\u{feff}{}", fixture("run").replace('\n', "\r\n"));
    let folder = Folder::new()
        .with("a.json", fixture("run"))
        .with("b.json", windows)
        .with("new.json", edited("run", |run| *run = json!({"format": FORMAT + 1})));
    assert_eq!(folder.run("report a.json").ok().out, folder.run("report b.json").ok().out);
    folder.run("report new.json").refused(&["format 2", "install a newer one"]);
    folder.with("cut.json", &fixture("run")[..300]).run("report cut.json").refused(&["cut.json", "not a result"]);
}

#[test]
fn names_and_source_stay_text() {
    const NASTY: &str = "=1|</style></script><img src=x>\u{1b}[31m*`";
    let saved = Saved::from_json(&edited("profile", |profile| {
        profile["adapter"]["name"] = json!(NASTY);
        profile["sites"][0]["variable"] = json!(NASTY);
        profile["findings"][0]["message"] = json!(NASTY);
        profile["timeline"][0] =
            json!({"kind": "kernel", "name": NASTY, "start_seconds": 0, "seconds": 1, "bytes": 1, "clock": "gpu"});
        profile["source"].as_array_mut().unwrap().iter_mut().for_each(|line| line["text"] = json!(NASTY));
    }))
    .unwrap();
    let html = saved.html();
    let markdown = saved.markdown();
    let csv = saved.csv();
    assert!(
        !html.contains("<img")
            && !html.contains("</script")
            && html.matches("</style").count() == 1
            && html.contains("&lt;/script&gt;")
    );
    assert!(
        markdown
            .lines()
            .filter(|line| !line.starts_with("    "))
            .all(|line| !line.contains("1|") && !line.contains("><")),
        "{markdown}"
    );
    assert!(
        csv.contains(",'=1|") && [saved.text(), html, markdown, csv].iter().all(|form| !form.contains("\u{1b}[31m*"))
    );
}

#[test]
fn a_result_names_no_home_folder() {
    let folder = Folder::new().with("work/k.wgsl", SAXPY).with("data/a.json", "2");
    let [kernel, value] = ["work/k.wgsl", "data/a.json"].map(|name| folder.path(name).canonicalize().unwrap());
    let home = folder.path("").canonicalize().unwrap();
    let mut command = folder.command("profile --threads 64 --fill rand --json - --bind");
    command
        .arg(format!("a={}", value.display()))
        .arg(&kernel)
        .current_dir(kernel.parent().unwrap())
        .env("HOME", &home)
        .env("USERPROFILE", &home);
    let json = Ran::from(command.output().unwrap()).json();
    assert!(!json.to_string().contains(home.file_name().unwrap().to_str().unwrap()), "{json}");
    assert!(json["sites"][0]["file"] == "k.wgsl" && json["command"][1] == "profile" && json["os"].is_string());
}

#[test]
fn sarif_and_benchmark_json_have_the_shapes_that_their_readers_want() {
    let folder = Folder::new().with("profile.json", fixture("profile")).with("probe.json", fixture("probe"));
    let sarif = folder.run("report profile.json --sarif -").json();
    let result = &sarif["runs"][0]["results"][0];
    assert!(sarif["version"] == "2.1.0" && result["ruleId"] == "bank-conflict" && result["level"] == "warning");
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["startLine"], 31);
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["endLine"], 31);
    let rule = &sarif["runs"][0]["tool"]["driver"]["rules"][0];
    for part in ["shortDescription", "fullDescription", "help"] {
        assert_says(rule[part]["text"].as_str().unwrap(), &["bank"]);
    }
    let entries = folder.run("report probe.json --benchmark-json -").json();
    let entry = |name: &str| entries.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap();
    let map: serde_json::Value = serde_json::from_str(&fixture("probe")).unwrap();
    let measured = |id: &str| {
        let measurement = map["measurements"].as_array().unwrap().iter().find(|measurement| measurement["id"] == id);
        measurement.unwrap()["value"].as_f64().unwrap()
    };
    assert!(entry("global.copy")["unit"] == "GB/s" && entry("global.copy")["value"] == measured("global.copy"));
    assert!(entry("shared.latency")["unit"] == "1/ns");
    assert!(entry("shared.latency")["value"] == 1.0 / measured("shared.latency"));
    folder.run("--sarif map.sarif").refused(&["only a profile"]);
}

#[test]
fn a_known_gpu_is_set_beside_its_rating() {
    let text = |name: &str, rate: f64| {
        let saved = Saved::from_json(&edited("probe", |map| {
            map["adapter"]["name"] = json!(name);
            map["measurements"][0]["value"] = json!(rate);
        }));
        saved.unwrap().markdown()
    };
    assert_says(&text("NVIDIA H100 80GB HBM3", 3050.0), &["91% of rated", "rated 50 MiB"]);
    assert_says(&text("AMD Radeon RX 6900 XT (RADV NAVI21)", 900.0), &["Impossible"]);
    assert!(!text("NVIDIA GeForce RTX 4090 Laptop GPU", 500.0).contains("of rated"));
}

#[test]
fn completions_help_colour_and_a_closed_pipe() {
    let folder = Folder::new().with("probe.json", fixture("probe"));
    assert_says(&folder.run("completions bash").ok().out, &["--fail-on-regression"]);
    assert_says(&folder.run("profile --help").ok().out, &["Examples:"]);
    let is_coloured = |no_colour: &str| {
        let output =
            folder.command("report probe.json").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_colour).output().unwrap();
        output.stdout.contains(&0x1b)
    };
    assert_eq!(["", "1"].map(is_coloured), [true, false]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::from(folder.command("report probe.json").stdout(writer).output().unwrap());
    assert_eq!((ran.code, ran.err.as_str()), (0, ""));
}

#[test]
#[ignore = "needs Chromium"]
fn the_pages_open_in_a_browser_with_plots_and_no_errors_or_requests() {
    let folder = Folder::new();
    // The page's own policy turns any request into an error on the console.
    let open = |html: String| {
        std::fs::write(folder.path("page.html"), html).unwrap();
        let mut browser = std::process::Command::new("chromium");
        browser.args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--dump-dom",
            "--enable-logging=stderr",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]);
        let ran = Ran::from(
            browser
                .arg(format!("--user-data-dir={}", folder.path("browser").display()))
                .arg(folder.path("page.html"))
                .output()
                .unwrap(),
        )
        .ok();
        (ran.out.matches("<svg").count(), ran.err.matches(":CONSOLE").count())
    };
    let page = |kind| Saved::from_json(&fixture(kind)).unwrap().html();
    for (kind, least_plots) in [("probe", 20), ("levels", 1), ("run", 1), ("profile", 2), ("compare", 3)] {
        let (plots, complaints) = open(page(kind));
        assert!(plots >= least_plots && complaints == 0, "{kind}: {plots} plots, {complaints} complaints");
    }
    assert!(open(page("run").replace("<footer>", "<img src=\"missing.png\"><footer>")).1 > 0);
}
