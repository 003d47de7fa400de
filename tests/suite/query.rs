use gpumem::query::{Support, query};

use crate::support::{Folder, assert_says, gpu};

#[test]
fn the_query_agrees_with_an_open_device() {
    let gpu = gpu();
    let first = query(Some("0")).unwrap().adapters.remove(0);
    let limit = |cuda: &str| first.limits.iter().find(|limit| limit.cuda.as_deref() == Some(cuda)).unwrap().value;
    assert_eq!(&first.adapter, gpu.info());
    assert_eq!(limit("sharedMemPerBlock"), Some(gpu.limits().max_compute_workgroup_storage_size.into()));
    assert_eq!((limit("totalGlobalMem"), limit("l2CacheSize")), (gpu.memory_bytes(), None));
    let pinned = first.cuda.iter().find(|feature| feature.name == "Pinned memory").unwrap();
    assert_eq!(pinned.support == Support::Native, gpu.imports_host_memory());
}

#[test]
fn the_command_prints_text_json_and_csv() {
    let folder = Folder::new();
    let text = folder.run("query --json q.json --csv q.csv").ok().out;
    assert_says(&text, &["maxThreadsPerBlock", "unknown", "Several streams", "impossible"]);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    let json: serde_json::Value = serde_json::from_slice(&folder.read("q.json")).unwrap();
    assert_eq!(json["adapters"].as_array().unwrap().len(), gpumem::adapters().len());
    let rows: Vec<_> = csv::Reader::from_path(folder.path("q.csv")).unwrap().records().map(Result::unwrap).collect();
    assert!(rows.iter().any(|row| &row[5] == "l2CacheSize" && row[6].is_empty() && &row[7] == "unknown"));
}
