// What a timed pass runs when it has no work. Metal drops an empty dispatch, and gives a pass without one no timestamps.

@compute @workgroup_size(1)
fn nothing() {}
