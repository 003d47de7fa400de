//! The Vulkan layer through which `gpumem capture` records native programs.
//!
//! `cargo install` delivers only binaries, so this is one that `build.rs` has linked as a shared library.

#[cfg(vulkan_layer)]
#[path = "../../job/capture/binding.rs"]
mod binding;
#[cfg(vulkan_layer)]
mod commands;
#[cfg(vulkan_layer)]
mod device;
#[cfg(vulkan_layer)]
#[path = "../event.rs"]
mod event;
#[cfg(vulkan_layer)]
mod formats;
#[cfg(vulkan_layer)]
mod loader;
#[cfg(vulkan_layer)]
mod objects;
#[cfg(vulkan_layer)]
#[path = "../reflect.rs"]
#[expect(dead_code, reason = "gpumem reads the other fields")]
mod reflect;
#[cfg(vulkan_layer)]
mod select;
#[cfg(vulkan_layer)]
mod snapshot;
#[cfg(vulkan_layer)]
mod staging;
#[cfg(vulkan_layer)]
mod stream;
#[cfg(vulkan_layer)]
mod submit;

fn main() -> Result<(), &'static str> {
    Err("this is a part of `gpumem capture`, and does nothing by itself")
}
