// Adds a constant to an element of MEMBERS 8-byte numbers.
override MEMBERS: u32;
@group(0) @binding(0) var<storage> source: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> out: array<vec2f>;

@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {
    var members: array<vec2f, 3>;
    for (var i = 0u; i < MEMBERS; i++) { members[i] = source[MEMBERS * id.x + i]; }
    for (var i = 0u; i < MEMBERS; i++) { out[MEMBERS * id.x + i] = members[i] + 10.0; }
}
