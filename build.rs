//! Links `gpumem-layer` as a shared library, as `cargo install` delivers only binaries.

fn main() {
    let target = |name: &str| std::env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(vulkan_layer)");
    if target("OS") != "linux" || target("ENV") != "gnu" || target("FEATURE").contains("crt-static") {
        return;
    }
    println!("cargo::rustc-cfg=vulkan_layer");
    let flags = [
        "-shared",
        "-Wl,-Bsymbolic",
        "-Wl,--exclude-libs,ALL",
        // The loader unloads a layer with each instance, which would lose what has been counted.
        "-Wl,-z,nodelete",
        "-Wl,--undefined=vkNegotiateLoaderLayerInterfaceVersion",
        "-Wl,--export-dynamic-symbol=vkNegotiateLoaderLayerInterfaceVersion",
    ];
    for flag in flags {
        println!("cargo::rustc-link-arg-bin=gpumem-layer={flag}");
    }
}
