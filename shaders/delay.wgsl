// A software driver wraps each load in so many instructions that a CPU hides an L2 hit among them.
// Two dozen dependent steps that change nothing outlast those instructions, so the load's whole latency shows.

override DELAYED: bool = false;

fn nudged(word: u32, zero: u32) -> u32 {
    return (((((word + zero) ^ zero) + zero) ^ zero) + zero) ^ zero;
}

// The compiler must not know that `zero` is 0.
fn delayed(word: u32, zero: u32) -> u32 {
    if !DELAYED {
        return word;
    }
    return nudged(nudged(nudged(nudged(word, zero), zero), zero), zero);
}
