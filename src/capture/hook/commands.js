// Following compute passes and submissions. Copies cannot be made within a pass, so it is split around them.

/** @typedef {{id: number, device: GPUDevice, kinds: number[], snapshots: Map<number, Snapshot>}} Recording */
/** @typedef {{slot: [number, number], bound: Bound, offset: number, canWrite: boolean}} Slot */
/**
 * @typedef {object} Pass
 * @property {GPUComputePassEncoder} current The part that is open.
 * @property {GPUCommandEncoder} encoder
 * @property {Recording} recording
 * @property {GPUComputePassDescriptor} continuation
 * @property {GPUComputePipeline} [pipeline]
 * @property {({group: GPUBindGroup, offsets: number[]} | undefined)[]} groups
 * @property {number[]} immediates
 * @property {string[]} debugGroups
 */

/** The methods of a pass that need only reach its open part. */
const PASS_METHODS = /** @type {const} */ ([
  "end",
  "insertDebugMarker",
  "setPipeline",
  "setBindGroup",
  "setImmediates",
  "pushDebugGroup",
  "popDebugGroup",
]);

/** What each of those leaves for a later part to restore. */
const PASS_STATE = {
  /** @type {(pass: Pass, args: any[]) => void} */
  setPipeline(pass, [pipeline]) {
    pass.pipeline = pipeline;
  },
  /** @type {(pass: Pass, args: any[]) => void} */
  setBindGroup(pass, [index, group, given = [], start = 0, count]) {
    const offsets = count === undefined ? Array.from(given) : Array.from(given.subarray(start, start + count));
    pass.groups[index] = group ? { group, offsets } : undefined;
  },
  /** @type {(pass: Pass, args: any[]) => void} */
  setImmediates(pass, [offset, data, start = 0, count]) {
    const unit = data.BYTES_PER_ELEMENT ?? 1;
    const all = new Uint8Array(data.buffer ?? data, data.byteOffset ?? 0, data.byteLength);
    const bytes = all.subarray(start * unit, count === undefined ? undefined : (start + count) * unit);
    for (const [index, byte] of bytes.entries()) pass.immediates[offset + index] = byte;
  },
  /** @type {(pass: Pass, args: any[]) => void} */
  pushDebugGroup(pass, [label]) {
    pass.debugGroups.push(label);
  },
  /** @type {(pass: Pass) => void} */
  popDebugGroup(pass) {
    pass.debugGroups.pop();
  },
  end() {},
  insertDebugMarker() {},
};

class Recorder {
  /**
   * @param {WebGpu} api
   * @param {Settings} selection
   * @param {Send} send
   */
  constructor(api, selection, send) {
    this.stream = new Stream(send);
    this.selector = new Selector(selection, this.stream);
    this.resources = new Resources(api, this.selector);
    /** @type {WeakMap<object, Recording>} By encoder, and then by command buffer. */
    this.recordings = new WeakMap();
    /** @type {WeakMap<object, Pass>} */
    this.passes = new WeakMap();
    /** @type {Set<Promise<void>>} */
    this.copies = new Set();
    /** What the program itself awaits of the GPU. */
    this.waits = 0;
    this.submitted = 0;
    this.isClosed = false;
    /** @type {Record<string, any>} */
    this.original = {};
    this.followPasses(api);
    this.followSubmissions(api);
    this.followWaits(api);
  }

  /** @param {WebGpu} api */
  followPasses({ GPUDevice, GPUCommandEncoder, GPUComputePassEncoder: { prototype } }) {
    observe(GPUDevice.prototype, "createCommandEncoder", (device, _, encoder) => {
      this.recordings.set(encoder, { id: this.stream.newId(), device, kinds: [], snapshots: new Map() });
    });
    this.original.beginComputePass = GPUCommandEncoder.prototype.beginComputePass;
    observe(GPUCommandEncoder.prototype, "beginComputePass", (encoder, [descriptor], current) => {
      const recording = this.recordings.get(encoder);
      if (!recording) return;
      const { querySet, endOfPassWriteIndex } = descriptor?.timestampWrites ?? {};
      const continuation =
        endOfPassWriteIndex === undefined ? {} : { timestampWrites: { querySet, endOfPassWriteIndex } };
      this.passes.set(current, {
        current,
        encoder,
        recording,
        continuation,
        groups: [],
        immediates: [],
        debugGroups: [],
      });
    });
    for (const name of PASS_METHODS) {
      this.original[name] = wrap(/** @type {Record<string, any>} */ (prototype), name, (original, self, args) => {
        const pass = this.passes.get(self);
        const result = original.apply(pass?.current ?? self, args);
        if (pass) PASS_STATE[name](pass, args);
        return result;
      });
    }
    wrap(prototype, "dispatchWorkgroups", (original, self, args) => {
      const [x, y = 1, z = 1] = args;
      const grid = [x, y, z].map((count) => Math.trunc(count));
      this.dispatch(self, grid, (pass) => original.apply(pass, args));
    });
    wrap(prototype, "dispatchWorkgroupsIndirect", (original, self, args) => {
      this.dispatch(self, { buffer: args[0], offset: Number(args[1]) }, (pass) => original.apply(pass, args));
    });
  }

  /**
   * What `kernel` has bound in `pass`, or `null` if a bind group is older than the recorder.
   * @param {Pass} pass
   * @param {Kernel} kernel
   */
  slotsOf(pass, kernel) {
    /** @type {Slot[]} */
    const slots = [];
    for (const [index, set] of pass.groups.entries()) {
      if (!set) continue;
      const group = this.resources.bindGroups.get(set.group);
      if (!group) return null;
      for (const { binding, bound } of group.entries) {
        const canWrite = kernel.shader.slots ? kernel.shader.slots.get(`${index},${binding}`) : true;
        if (canWrite === undefined) continue;
        const dynamicOffset = set.offsets[group.dynamicBindings.indexOf(binding)] ?? 0;
        slots.push({
          slot: [index, binding],
          bound,
          offset: "buffer" in bound ? bound.offset + dynamicOffset : 0,
          canWrite,
        });
      }
    }
    return slots;
  }

  /**
   * @param {Kernel} kernel
   * @param {Slot} slot
   */
  noteUse(kernel, { slot, bound: { resource } }) {
    if (!resource?.isStorage) return;
    const use = `${kernel.id},${slot}`;
    if (!resource.uses.has(use)) this.stream.emit({ event: "use", kernel: kernel.id, slot, resource: resource.id });
    resource.uses.add(use);
  }

  /**
   * @param {GPUComputePassEncoder} handle
   * @param {number[] | {buffer: GPUBuffer, offset: number}} grid
   * @param {(pass: GPUComputePassEncoder) => void} record
   */
  dispatch(handle, grid, record) {
    const pass = this.passes.get(handle);
    const isCount = (/** @type {number} */ count) => count >>> 0 === count;
    const isSound = Array.isArray(grid) ? grid.every(isCount) : grid.buffer && isCount(grid.offset);
    if (!pass?.pipeline || !isSound || this.isClosed) return record(pass?.current ?? handle);
    const unknown = { compute: { module: /** @type {GPUShaderModule} */ ({}) }, layout: /** @type {const} */ ("auto") };
    const kernel = this.resources.kernels.get(pass.pipeline) ?? this.selector.kernelOf("", unknown);
    const slots = this.slotsOf(pass, kernel);
    const sizes = slots?.map(({ bound }) =>
      "buffer" in bound ? bound.size : "texture" in bound ? bound.view.size : 0,
    );
    const isIndirect = !Array.isArray(grid);
    const kind = this.selector.kindOf(kernel, `${isIndirect ? "indirect" : grid};${sizes}`, isIndirect);
    for (const slot of slots ?? []) this.noteUse(kernel, slot);
    const snapshot = this.selector.wants(kind, pass.recording.id) && this.plan(pass, kind, slots, grid);
    if (snapshot) {
      pass.recording.snapshots.set(pass.recording.kinds.length, snapshot);
      this.split(pass, () => snapshot.record(pass.encoder, snapshot.before));
    }
    record(pass.current);
    pass.recording.kinds.push(kind.id);
    if (snapshot) this.split(pass, () => snapshot.record(pass.encoder, snapshot.after));
  }

  /**
   * @param {Pass} pass
   * @param {Kind} kind
   * @param {Slot[] | null} slots
   * @param {number[] | {buffer: GPUBuffer, offset: number}} grid
   * @returns {Snapshot | false}
   */
  plan(pass, kind, slots, grid) {
    const isGridKnown = Array.isArray(grid) || this.resources.memories.has(grid.buffer);
    if (!slots || !isGridKnown || !kind.kernel.shader.code) return this.selector.omit(kind, "untracked");
    const snapshot = new Snapshot(this.resources, kind, pass.recording.device);
    if (!snapshot.plan(slots, grid, pass.immediates)) return this.selector.omit(kind, "refused");
    return this.selector.affords(kind, snapshot.bytes) && snapshot;
  }

  /**
   * Ends the open part of `pass`, calls `between`, and opens another in the same state.
   * @param {Pass} pass
   * @param {() => void} between
   */
  split(pass, between) {
    const { original } = this;
    for (const _ of pass.debugGroups) original.popDebugGroup.call(pass.current);
    original.end.call(pass.current);
    between();
    pass.current = original.beginComputePass.call(pass.encoder, pass.continuation);
    for (const label of pass.debugGroups) original.pushDebugGroup.call(pass.current, label);
    original.setPipeline.call(pass.current, pass.pipeline);
    for (const [index, set] of pass.groups.entries()) {
      if (set) original.setBindGroup.call(pass.current, index, set.group, set.offsets);
    }
    if (pass.immediates.length) original.setImmediates.call(pass.current, 0, Uint8Array.from(pass.immediates));
  }

  /** @param {WebGpu} api */
  followSubmissions({ GPUAdapter, GPUCommandEncoder, GPUQueue }) {
    observe(GPUAdapter.prototype, "requestDevice", ({ info }) => {
      const adapter = info?.description || [info?.vendor, info?.architecture].filter(Boolean).join(" ");
      this.stream.emit({ event: "device", adapter: adapter || "a WebGPU adapter" });
    });
    observe(GPUCommandEncoder.prototype, "finish", (encoder, _, commands) => {
      const recording = this.recordings.get(encoder);
      if (recording?.kinds.length) this.recordings.set(commands, recording);
    });
    wrap(GPUQueue.prototype, "submit", (submit, queue, args) => {
      // It may be an iterator, which can be read only once.
      const all = args[0]?.[Symbol.iterator] ? [...args[0]] : args[0];
      const result = submit.call(queue, all);
      for (const commands of this.isClosed ? [] : all) {
        const recording = this.recordings.get(commands);
        this.recordings.delete(commands);
        if (recording) this.noteSubmission(recording);
      }
      return result;
    });
  }

  /** @param {Recording} recording */
  noteSubmission({ kinds, snapshots }) {
    this.stream.emit({ event: "submit", kinds });
    for (const [index, snapshot] of snapshots) {
      const copy = snapshot.emit(this.selector, this.submitted + index).finally(() => this.copies.delete(copy));
      this.copies.add(copy);
    }
    this.submitted += kinds.length;
  }

  /**
   * A program often exits as soon as it has its results, so those wait for our copies.
   * @param {WebGpu} api
   */
  followWaits({ GPUBuffer, GPUDevice, GPUQueue }) {
    /** @type {(original: Function, self: object, args: any[]) => Promise<unknown>} */
    const wait = (original, self, args) => {
      const copies = [...this.copies];
      const pending = original.apply(self, args);
      this.waits += 1;
      return pending.finally(() => {
        this.waits -= 1;
        return copies.length && Promise.all(copies);
      });
    };
    wrap(GPUBuffer.prototype, "mapAsync", wait);
    wrap(GPUQueue.prototype, "onSubmittedWorkDone", wait);
    wrap(GPUDevice.prototype, "createComputePipelineAsync", wait);
    wrap(GPUDevice.prototype, "createRenderPipelineAsync", wait);
    wrap(GPUDevice.prototype, "destroy", (destroy, device) => {
      if (this.copies.size) Promise.all(this.copies).then(() => destroy.call(device));
      else destroy.call(device);
    });
  }

  /**
   * For whoever decides when a page has finished.
   * @param {boolean} shouldClose Whether to record nothing more.
   */
  status(shouldClose) {
    const status = { isCopying: this.copies.size > 0, isWaiting: this.waits > 0, hasNews: this.selector.hasNews };
    this.selector.hasNews = false;
    this.isClosed ||= shouldClose;
    return status;
  }
}
