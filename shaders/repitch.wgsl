// Copies rows of bytes from one pitch to another, as textures are copied only at certain pitches.

struct Rows {
    bytes: u32,
    count: u32,
    source_pitch: u32,
    goal_pitch: u32,
}

@group(0) @binding(0) var<uniform> rows: Rows;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> goal: array<u32>;

// The byte that belongs at an offset of `goal`. Padding is zero.
fn byte_for(offset: u32) -> u32 {
    let row = offset / rows.goal_pitch;
    let column = offset % rows.goal_pitch;
    if row >= rows.count || column >= rows.bytes {
        return 0u;
    }
    let at = row * rows.source_pitch + column;
    return extractBits(source[at / 4u], at % 4u * 8u, 8u);
}

@compute @workgroup_size(128)
fn repitch(@builtin(global_invocation_id) id: vec3<u32>) {
    let offset = id.x * 4u;
    if offset >= rows.count * rows.goal_pitch {
        return;
    }
    if rows.bytes % 4u == 0u {
        let column = offset % rows.goal_pitch;
        if column < rows.bytes {
            goal[id.x] = source[(offset / rows.goal_pitch * rows.source_pitch + column) / 4u];
        }
        return;
    }
    goal[id.x] = byte_for(offset) | (byte_for(offset + 1u) << 8u) | (byte_for(offset + 2u) << 16u) | (byte_for(offset + 3u) << 24u);
}
