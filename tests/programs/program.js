// A WebGPU program that uses all that a dispatch can. `native.rs` does the same on wgpu.

const BUFFER = { MAP_READ: 1, COPY_SRC: 4, COPY_DST: 8, UNIFORM: 64, STORAGE: 128, INDIRECT: 256 };
const TEXTURE = { COPY_DST: 2, TEXTURE_BINDING: 4, STORAGE_BINDING: 8, RENDER_ATTACHMENT: 16 };
const COMPUTE = 4;

/** Gives the sum of its results, and what it sees of its own buffer. */
export async function run(gpu, code) {
  const device = await (await gpu.requestAdapter()).requestDevice();
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ label: "kernels.wgsl", code });
  const buffer = (usage, words) => {
    const made = device.createBuffer({ size: 4 * words.length, usage, mappedAtCreation: true });
    new Uint32Array(made.getMappedRange()).set(words);
    made.unmap();
    return made;
  };
  const words = (count, word) => Array.from({ length: count }, (_, index) => word(index));
  const input = buffer(
    BUFFER.STORAGE,
    words(256, (index) => index),
  );
  const steps = buffer(
    BUFFER.UNIFORM,
    words(256, (index) => index / 64 + 1),
  );
  const output = buffer(
    BUFFER.STORAGE | BUFFER.COPY_SRC,
    words(128, () => 0),
  );
  const counts = buffer(
    BUFFER.STORAGE | BUFFER.INDIRECT,
    words(4, () => 0),
  );
  const spare = device.createBuffer({ size: 4 << 20, usage: BUFFER.STORAGE });
  const usage = TEXTURE.TEXTURE_BINDING | TEXTURE.RENDER_ATTACHMENT | TEXTURE.COPY_DST;
  const picture = device.createTexture({ size: [10, 6], format: "rgba8unorm", mipLevelCount: 2, usage });
  const shrunk = device.createTexture({ size: [8, 8], format: "rgba8unorm", usage: TEXTURE.STORAGE_BINDING });
  const texels = Uint8Array.from(words(240, (index) => index));
  device.queue.writeTexture({ texture: picture }, texels, { bytesPerRow: 40 }, [10, 6]);

  const layout = device.createBindGroupLayout({
    entries: [
      { binding: 7, visibility: COMPUTE, buffer: { type: "uniform", hasDynamicOffset: true } },
      { binding: 2, visibility: COMPUTE, buffer: { type: "read-only-storage" } },
      { binding: 4, visibility: COMPUTE, buffer: { type: "storage" } },
    ],
  });
  const pipeline = (entryPoint) => device.createComputePipeline({ layout: "auto", compute: { module, entryPoint } });
  const accumulate = await device.createComputePipelineAsync({
    label: "accumulate rows",
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: { module, entryPoint: "accumulate", constants: { 3: 5, WIDTH: 32 } },
  });
  const bind = (layout, resources) => {
    const entries = Object.entries(resources).map(([binding, resource]) => ({ binding: Number(binding), resource }));
    return device.createBindGroup({ layout, entries });
  };
  const rows = bind(layout, {
    2: { buffer: input, offset: 256, size: 512 },
    4: { buffer: output },
    7: { buffer: steps, size: 16 },
  });
  const sampler = device.createSampler({ magFilter: "linear", addressModeU: "repeat" });

  const encoder = device.createCommandEncoder();
  const view = picture.createView({ baseMipLevel: 1 });
  encoder
    .beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "store", clearValue: [1, 0, 0.2, 1] }] })
    .end();
  const pass = encoder.beginComputePass();
  const use = (entry, resources) => {
    const made = pipeline(entry);
    pass.setPipeline(made);
    pass.setBindGroup(0, bind(made.getBindGroupLayout(0), resources));
  };
  pass.pushDebugGroup("rows");
  pass.setPipeline(accumulate);
  pass.setBindGroup(0, rows, [256]);
  for (let call = 0; call < 40; call++) pass.dispatchWorkgroups(4);
  pass.setBindGroup(0, rows, Uint32Array.of(0, 512), 1, 1);
  pass.dispatchWorkgroups(2);
  pass.popDebugGroup();
  use("plan", { 0: { buffer: counts } });
  pass.dispatchWorkgroups(1);
  use("overrun", { 4: { buffer: output }, 5: { buffer: spare } });
  pass.dispatchWorkgroupsIndirect(counts, 4);
  use("shrink", {
    4: { buffer: output },
    8: picture.createView({ mipLevelCount: 2.5 }),
    9: sampler,
    10: shrunk.createView(),
  });
  pass.dispatchWorkgroups(1);
  pass.end();
  const results = device.createBuffer({ size: output.size, usage: BUFFER.MAP_READ | BUFFER.COPY_DST });
  encoder.copyBufferToBuffer(output, 0, results, 0, output.size);
  device.queue.submit([encoder.finish()]);

  await results.mapAsync(1);
  const sum = new Uint32Array(results.getMappedRange()).reduce((sum, word) => sum + word);
  const error = await device.popErrorScope();
  device.destroy();
  return error ? error.message : `sum ${sum}, usage ${input.usage}`;
}
