@id(3) override SCALE: u32;
override WIDTH: u32 = 64u;
const BIAS = 0u;

@group(0) @binding(0) var<storage, read_write> counts: array<u32, 4>;
@group(0) @binding(2) var<storage, read> input: array<u32>;
@group(0) @binding(4) var<storage, read_write> output: array<u32>;
@group(0) @binding(5) var<storage, read_write> spare: array<vec3u>;
@group(0) @binding(7) var<uniform> step: vec4u;
@group(0) @binding(8) var picture: texture_2d<f32>;
@group(0) @binding(9) var wrapping: sampler;
@group(0) @binding(10) var shrunk: texture_storage_2d<rgba8unorm, write>;

@compute @workgroup_size(WIDTH)
fn accumulate(@builtin(global_invocation_id) id: vec3u) {
    output[id.x] += SCALE * input[id.x] + step.x + BIAS;
}

@compute @workgroup_size(1)
fn plan() {
    counts = array(0u, 2u, 1u, 1u);
}

@compute @workgroup_size(64)
fn overrun(@builtin(global_invocation_id) id: vec3u) {
    spare[id.x] = vec3(output[id.x + 1u] * u32(id.x < 127u)); // Drivers differ in what lies past the end.
}

@compute @workgroup_size(8, 8)
fn shrink(@builtin(local_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    let level = id.y % textureNumLevels(picture);
    let texel = textureLoad(picture, id.xy % textureDimensions(picture, level), level);
    output[index] += u32(round(255.0 * texel.b));
    let place = vec2f(id.xy) / vec2(4.0, 8.0) + 0.03;
    textureStore(shrunk, id.xy, textureSampleLevel(picture, wrapping, place, f32(level)));
}
