// Following buffers, textures, samplers, bind groups and pipelines as a program makes them.

/** @typedef {Pick<typeof globalThis, "GPUAdapter" | "GPUBuffer" | "GPUCommandEncoder" | "GPUComputePassEncoder" | "GPUDevice" | "GPUQueue" | "GPURenderBundleEncoder" | "GPURenderPassEncoder" | "GPUTexture"> & Partial<Pick<typeof globalThis, "GPUCanvasContext">>} WebGpu */
/** @typedef {{id: number, isCopyable: boolean, isStorage: boolean, isRead: boolean, uses: Set<string>}} Resource */
/** @typedef {{format: string, size: [number, number, number], first_level: number, levels: number, first_layer: number}} View */
/** @typedef {{resource?: Resource, buffer: GPUBuffer, offset: number, size: number}} BoundBuffer */
/** @typedef {{resource?: Resource, texture: GPUTexture, view: View}} BoundTexture */
/** @typedef {BoundBuffer | BoundTexture | {resource?: undefined, sampler: object}} Bound */
/** @typedef {{entries: {binding: number, bound: Bound}[], dynamicBindings: number[], isRead: boolean}} BindGroup */

/**
 * @param {readonly [number, number, number]} size
 * @param {number} level
 * @param {GPUTexture} texture
 * @returns {[number, number, number]}
 */
function levelSize([width, height, depth], level, texture) {
  const halved = (/** @type {number} */ extent) => Math.max(1, extent >> level);
  return [halved(width), halved(height), texture.dimension === "3d" ? halved(depth) : depth];
}

/**
 * @param {GPUTexture} texture
 * @param {GPUTextureViewDescriptor} descriptor
 * @returns {View}
 */
function viewOf(
  texture,
  { format, dimension, baseMipLevel = 0, mipLevelCount, baseArrayLayer = 0, arrayLayerCount } = {},
) {
  const fixedLayers = dimension === "2d" ? 1 : dimension === "cube" ? 6 : undefined;
  // WebGPU drops the fraction of a count, such as that of `Math.log2(width)`.
  const first_level = Math.trunc(baseMipLevel);
  const first_layer = Math.trunc(baseArrayLayer);
  const layers = Math.trunc(arrayLayerCount ?? fixedLayers ?? texture.depthOrArrayLayers - first_layer);
  const depth = texture.dimension === "3d" ? texture.depthOrArrayLayers : layers;
  return {
    // One aspect of a texture that has two cannot be copied as if it were all.
    format: texture.format.includes("stencil") ? texture.format : (format ?? texture.format),
    size: levelSize([texture.width, texture.height, depth], first_level, texture),
    first_level,
    levels: Math.trunc(mipLevelCount ?? texture.mipLevelCount - first_level),
    first_layer,
  };
}

/** @param {GPUSamplerDescriptor} descriptor */
function samplerState(descriptor = {}) {
  const { addressModeU, addressModeV, addressModeW } = descriptor;
  return {
    address: [addressModeU, addressModeV, addressModeW].map((mode) => mode ?? "clamp-to-edge"),
    mag_filter: descriptor.magFilter ?? "nearest",
    min_filter: descriptor.minFilter ?? "nearest",
    mipmap_filter: descriptor.mipmapFilter ?? "nearest",
    lod_clamp: [descriptor.lodMinClamp ?? 0, descriptor.lodMaxClamp ?? 32],
    compare: descriptor.compare ?? null,
  };
}

class Resources {
  /**
   * @param {WebGpu} api
   * @param {Selector} selector
   */
  constructor(api, selector) {
    this.selector = selector;
    this.stream = selector.stream;
    const { copyBufferToBuffer, copyTextureToBuffer } = api.GPUCommandEncoder.prototype;
    const { createBuffer } = api.GPUDevice.prototype;
    const { mapAsync } = api.GPUBuffer.prototype;
    /** @type {Record<"copyBufferToBuffer" | "copyTextureToBuffer" | "createBuffer" | "mapAsync", Function>} */
    this.original = { copyBufferToBuffer, copyTextureToBuffer, createBuffer, mapAsync };
    /** @type {WeakMap<object, Resource>} */
    this.memories = new WeakMap();
    /** @type {WeakMap<object, Bound>} Views and samplers. */
    this.bindables = new WeakMap();
    /** @type {WeakMap<object, number[]>} By layout, in ascending order. */
    this.dynamicBindings = new WeakMap();
    /** @type {WeakMap<object, BindGroup>} */
    this.bindGroups = new WeakMap();
    /** @type {WeakMap<object, string>} */
    this.codes = new WeakMap();
    /** @type {WeakMap<object, Kernel>} By pipeline. */
    this.kernels = new WeakMap();
    /** @type {WeakMap<object, GPUBuffer>} By device. */
    this.nonZeroWords = new WeakMap();
    this.followMemories(api);
    this.followBindings(api);
    this.followReads(api);
  }

  /** @param {GPUDevice} device */
  nonZeroWord(device) {
    let word = this.nonZeroWords.get(device);
    if (!word) {
      const descriptor = { label: "gpumem", size: WORD_BYTES, usage: BUFFER.COPY_SRC, mappedAtCreation: true };
      word = /** @type {GPUBuffer} */ (this.original.createBuffer.call(device, descriptor));
      new Uint8Array(word.getMappedRange()).fill(1);
      word.unmap();
      this.nonZeroWords.set(device, word);
    }
    return word;
  }

  /**
   * Makes a buffer or a texture that can also be copied from, and hides that from the program.
   * @param {(descriptor: any) => object} create
   * @param {{usage: number, sampleCount?: number}} descriptor
   * @param {{bindable: number, storage: number, read: number, copy: number}} flags
   */
  createCopyable(create, descriptor, flags) {
    const usage = descriptor?.usage;
    if (!(usage & flags.bindable)) return create(descriptor);
    const isCopyable = (descriptor.sampleCount ?? 1) === 1;
    const mustAdd = isCopyable && !(usage & flags.copy);
    const memory = create(mustAdd ? { ...descriptor, usage: usage | flags.copy } : descriptor);
    if (mustAdd) Object.defineProperty(memory, "usage", { value: usage, configurable: true });
    const isStorage = Boolean(usage & flags.storage);
    this.memories.set(memory, { id: this.stream.newId(), isCopyable, isStorage, isRead: false, uses: new Set() });
    if (usage & flags.read) this.noteRead(this.memories.get(memory));
    return memory;
  }

  /** @param {WebGpu} api */
  followMemories({ GPUDevice, GPUCanvasContext }) {
    const bindable = BUFFER.STORAGE | BUFFER.UNIFORM | BUFFER.INDIRECT;
    const read = BUFFER.MAP_READ | BUFFER.VERTEX | BUFFER.INDEX | BUFFER.INDIRECT;
    const ofBuffers = { bindable, storage: BUFFER.STORAGE, read, copy: BUFFER.COPY_SRC };
    const ofTextures = {
      bindable: TEXTURE.TEXTURE_BINDING | TEXTURE.STORAGE_BINDING,
      storage: TEXTURE.STORAGE_BINDING,
      read: TEXTURE.RENDER_ATTACHMENT,
      copy: TEXTURE.COPY_SRC,
    };
    wrap(GPUDevice.prototype, "createBuffer", (create, device, [descriptor]) =>
      this.createCopyable(create.bind(device), descriptor, ofBuffers),
    );
    wrap(GPUDevice.prototype, "createTexture", (create, device, [descriptor]) =>
      this.createCopyable(create.bind(device), descriptor, ofTextures),
    );
    if (!GPUCanvasContext) return;
    /** @type {WeakMap<object, number>} */
    const canvasUsages = new WeakMap();
    /** @type {WeakSet<object>} */
    const shown = new WeakSet();
    wrap(GPUCanvasContext.prototype, "configure", (configure, context, [configuration]) => {
      const usage = configuration?.usage;
      canvasUsages.set(context, usage);
      const isBindable = usage & ofTextures.bindable;
      return configure.call(
        context,
        isBindable ? { ...configuration, usage: usage | TEXTURE.COPY_SRC } : configuration,
      );
    });
    observe(GPUCanvasContext.prototype, "getCurrentTexture", (context, _, texture) => {
      if (shown.has(texture)) return;
      shown.add(texture);
      this.stream.emit({ event: "frame" });
      this.createCopyable(() => texture, { usage: canvasUsages.get(context) ?? 0 }, { ...ofTextures, read: ~0 });
    });
  }

  /**
   * @param {any} given What an entry of a bind group takes.
   * @returns {Bound | undefined}
   */
  boundOf(given) {
    const known = this.bindables.get(given);
    if (known) return known;
    if (given.createView) return { resource: this.memories.get(given), texture: given, view: viewOf(given) };
    const { buffer, offset = 0, size } = given.buffer ? given : { buffer: given, offset: 0, size: undefined };
    if (typeof buffer.size !== "number") return undefined;
    return { resource: this.memories.get(buffer), buffer, offset, size: size ?? buffer.size - offset };
  }

  /** @param {WebGpu} api */
  followBindings({ GPUDevice: { prototype: device }, GPUTexture }) {
    observe(GPUTexture.prototype, "createView", (texture, [descriptor], view) => {
      this.bindables.set(view, {
        resource: this.memories.get(texture),
        texture,
        view: viewOf(texture, descriptor ?? {}),
      });
    });
    observe(device, "createSampler", (_, [descriptor], sampler) => {
      this.bindables.set(sampler, { sampler: samplerState(descriptor ?? {}) });
    });
    observe(device, "createBindGroupLayout", (_, [descriptor], layout) => {
      /** @type {GPUBindGroupLayoutEntry[]} */
      const entries = [...descriptor.entries];
      const dynamic = entries.filter((entry) => entry.buffer?.hasDynamicOffset).map((entry) => entry.binding);
      this.dynamicBindings.set(
        layout,
        dynamic.sort((a, b) => a - b),
      );
    });
    observe(device, "createBindGroup", (_, [descriptor], group) => {
      const entries = [];
      for (const { binding, resource } of descriptor.entries) {
        const bound = this.boundOf(resource);
        if (bound) entries.push({ binding: Number(binding), bound });
      }
      const dynamicBindings = this.dynamicBindings.get(descriptor.layout) ?? [];
      this.bindGroups.set(group, { entries, dynamicBindings, isRead: false });
    });
    observe(device, "createShaderModule", (_, [descriptor], module) => this.codes.set(module, String(descriptor.code)));
    observe(device, "createComputePipeline", (_, [descriptor], pipeline) => {
      this.kernels.set(pipeline, this.kernelOf(descriptor));
    });
    wrap(device, "createComputePipelineAsync", (create, self, [descriptor]) => {
      const pending = create.call(self, descriptor);
      if (!descriptor?.compute?.module) return pending;
      const kernel = this.kernelOf(descriptor);
      return pending.then((/** @type {object} */ pipeline) => {
        this.kernels.set(pipeline, kernel);
        return pipeline;
      });
    });
  }

  /** @param {GPUComputePipelineDescriptor} descriptor */
  kernelOf(descriptor) {
    return this.selector.kernelOf(this.codes.get(descriptor.compute.module) ?? "", descriptor);
  }

  /** @param {Resource | undefined} resource */
  noteRead(resource) {
    if (!resource?.isStorage || resource.isRead) return;
    resource.isRead = true;
    this.stream.emit({ event: "read", resource: resource.id });
  }

  /** @param {WebGpu} api */
  followReads({ GPUCommandEncoder: { prototype: encoder }, GPURenderPassEncoder, GPURenderBundleEncoder }) {
    observe(encoder, "copyBufferToBuffer", (_, [buffer]) => this.noteRead(this.memories.get(buffer)));
    observe(encoder, "copyBufferToTexture", (_, [source]) => this.noteRead(this.memories.get(source.buffer)));
    observe(encoder, "copyTextureToBuffer", (_, [source]) => this.noteRead(this.memories.get(source.texture)));
    observe(encoder, "copyTextureToTexture", (_, [source]) => this.noteRead(this.memories.get(source.texture)));
    for (const { prototype } of [GPURenderPassEncoder, GPURenderBundleEncoder]) {
      observe(prototype, "setBindGroup", (_, args) => {
        const group = this.bindGroups.get(args[1]);
        if (!group || group.isRead) return;
        group.isRead = true;
        for (const { bound } of group.entries) this.noteRead(bound.resource);
      });
    }
  }
}
