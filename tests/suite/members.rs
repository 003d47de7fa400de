//! Rust structs held against WGSL's, member by member.

use bytemuck::{Pod, Zeroable};

use crate::support::{assert_says, gpu, message};

const LIGHTS: &str = "
struct Cone { innerAngle: f32, steps: u32 }
struct Light { position: vec3f, colour: vec3f, @align(16) cones: array<Cone, 2> }
@group(0) @binding(0) var<storage, read_write> lights: array<Light>;
@compute @workgroup_size(1) fn main() { lights[0].colour = lights[0].position; }";

macro_rules! listed {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        struct $name { $($field: $type),* }
        gpumem::members!($name { $($field),* });
    };
}
listed!(Cone { inner_angle: f32, steps: u32 });
listed!(FloatCone { inner_angle: f32, steps: f32 });
listed!(Right { position: [f32; 3], _after: [u8; 4], colour: [f32; 4], cones: [Cone; 2] });
listed!(Packed { position: [f32; 3], colour: [f32; 3], _pad: [f32; 2], cones: [Cone; 2] });
listed!(Swapped { colour: [f32; 4], position: [f32; 4], cones: [Cone; 2] });
listed!(Inner { position: [f32; 4], colour: [f32; 4], cones: [FloatCone; 2] });
listed!(Renamed { position: [f32; 4], color: [f32; 4], cones: [Cone; 2] });

fn checked<T: Pod + gpumem::Members>() -> gpumem::Result<gpumem::Event> {
    let gpu = gpu();
    gpu.kernel(LIGHTS)?.launch().bind("lights", &mut gpu.alloc::<T>(1)?).check::<T>("lights").groups(1).run()
}

#[test]
fn a_struct_of_the_right_size_is_refused_for_any_member_that_differs() {
    checked::<Right>().unwrap();
    assert_says(&message(checked::<Packed>()), &["`colour` is at byte 12 in Rust, but at byte 16 in WGSL"]);
    assert_says(&message(checked::<Swapped>()), &["`position` is at byte 16 in Rust"]);
    assert_says(&message(checked::<Inner>()), &["in `Cone`, `steps` is `f32` of 4 bytes in Rust, but `u32`"]);
    assert_says(&message(checked::<Renamed>()), &["a field `color`, which WGSL's `Light` lacks"]);
}

#[test]
fn every_layout_error_prints_offsets_and_a_struct_that_matches() {
    let gpu = gpu();
    let mut short = gpu.alloc::<[f32; 10]>(1).unwrap();
    let by_size = message(
        gpu.kernel(LIGHTS)
            .unwrap()
            .launch()
            .groups(1)
            .bind("lights", gpumem::Argument::from(&mut short).untyped())
            .run(),
    );
    let mut short = gpu.alloc::<[f32; 10]>(1).unwrap();
    let by_element = message(gpu.kernel(LIGHTS).unwrap().launch().groups(1).bind("lights", &mut short).run());
    for text in [by_size, by_element, message(checked::<Packed>())] {
        assert_says(
            &text,
            &[
                "`colour: vec3<f32>` at byte 16",
                "struct Cone {",
                "_after_position: [u8; 4],",
                "cones: [Cone; 2], // byte 32",
            ],
        );
    }
}
