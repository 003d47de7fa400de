// Copying what one dispatch uses, before and after it, and emitting that once the GPU is done.

/** @typedef {{start_bytes: number, count: number, row_bytes: number, pitch_bytes: number}} Rows */
/** @typedef {{bytes: number, record: (encoder: GPUCommandEncoder, target: GPUBuffer) => void}} Copy */

/** WebGPU's flags. Node has no globals for them. */
const BUFFER = {
  MAP_READ: 1,
  COPY_SRC: 4,
  COPY_DST: 8,
  INDEX: 16,
  VERTEX: 32,
  UNIFORM: 64,
  STORAGE: 128,
  INDIRECT: 256,
};
const TEXTURE = { COPY_SRC: 1, TEXTURE_BINDING: 4, STORAGE_BINDING: 8, RENDER_ATTACHMENT: 16 };
const MAP_MODE_READ = 1;
const WORD_BYTES = 4;
const ROW_ALIGNMENT_BYTES = 256;
const INDIRECT_BYTES = 12;

/**
 * 0 for formats that cannot be copied texel by texel.
 * @param {string} format
 */
function texelBytes(format) {
  if (/^(rgb10a2|rg11b10|rgb9e5)/.test(format)) return WORD_BYTES;
  const match = /^(r|rg|rgba|bgra|depth)(8|16|32)[a-z]+(-srgb)?$/.exec(format);
  if (!match) return 0;
  const [, channelNames = "", channelBits] = match;
  const channels = channelNames === "depth" ? 1 : channelNames.length;
  return (channels * Number(channelBits)) / 8;
}

class Snapshot {
  /**
   * @param {Resources} resources
   * @param {Kind} kind
   * @param {GPUDevice} device
   */
  constructor(resources, kind, device) {
    this.resources = resources;
    this.kind = kind;
    this.device = device;
    this.bytes = 0;
    /** @type {Copy[]} */
    this.before = [];
    /** @type {Copy[]} */
    this.after = [];
    /** @type {GPUBuffer[]} In the order of the record's data. */
    this.targets = [];
    /** @type {{grid: object, immediates: number[], bindings: object[]}} */
    this.description = { grid: {}, immediates: [], bindings: [] };
    // Commands that the device refuses leave zeros, which must not pass for the program's data.
    this.planBuffer(this.before, resources.nonZeroWord(device), 0, WORD_BYTES);
  }

  /**
   * @param {Copy[]} copies
   * @param {GPUBuffer} buffer
   * @param {number} offset
   * @param {number} size
   * @returns {Rows[]}
   */
  planBuffer(copies, buffer, offset, size) {
    const bytes = Math.min(Math.ceil(size / WORD_BYTES), Math.floor((buffer.size - offset) / WORD_BYTES)) * WORD_BYTES;
    const { copyBufferToBuffer } = this.resources.original;
    copies.push({
      bytes,
      record: (encoder, target) => copyBufferToBuffer.call(encoder, buffer, offset, target, 0, bytes),
    });
    this.bytes += bytes;
    return [{ start_bytes: this.bytes - bytes, count: 1, row_bytes: bytes, pitch_bytes: bytes }];
  }

  /**
   * @param {Copy[]} copies
   * @param {BoundTexture} bound
   * @returns {Rows[]}
   */
  planTexture(copies, { texture, view }) {
    const { copyTextureToBuffer } = this.resources.original;
    return Array.from({ length: view.levels }, (_, level) => {
      const [width, height, depth] = levelSize(view.size, level, texture);
      const row_bytes = width * texelBytes(view.format);
      const bytesPerRow = Math.ceil(row_bytes / ROW_ALIGNMENT_BYTES) * ROW_ALIGNMENT_BYTES;
      const bytes = bytesPerRow * height * depth;
      const source = { texture, mipLevel: view.first_level + level, origin: [0, 0, view.first_layer] };
      copies.push({
        bytes,
        record: (encoder, buffer) =>
          copyTextureToBuffer.call(encoder, source, { buffer, bytesPerRow, rowsPerImage: height }, [
            width,
            height,
            depth,
          ]),
      });
      this.bytes += bytes;
      return { start_bytes: this.bytes - bytes, count: height * depth, row_bytes, pitch_bytes: bytesPerRow };
    });
  }

  /**
   * @param {Copy[]} copies
   * @param {Bound} bound
   * @param {number} offset
   */
  planBinding(copies, bound, offset) {
    if (!bound.resource?.isCopyable) return null;
    if ("buffer" in bound) return this.planBuffer(copies, bound.buffer, offset, bound.size);
    return "texture" in bound && texelBytes(bound.view.format) ? this.planTexture(copies, bound) : null;
  }

  /**
   * Tells whether the device can hold every copy.
   * @param {Slot[]} slots
   * @param {number[] | {buffer: GPUBuffer, offset: number}} grid
   * @param {number[]} immediates
   */
  plan(slots, grid, immediates) {
    const { description } = this;
    description.immediates = Array.from(immediates, (byte) => byte ?? 0);
    description.grid = Array.isArray(grid)
      ? { direct: grid }
      : { indirect: this.planBuffer(this.before, grid.buffer, grid.offset, INDIRECT_BYTES)[0]?.start_bytes };
    const before = slots.map(({ bound, offset }) => this.planBinding(this.before, bound, offset));
    description.bindings = slots.map(({ slot, bound, offset, canWrite }, index) => ({
      slot,
      resource: bound.resource?.id ?? 0,
      view:
        "buffer" in bound
          ? { buffer: { offset_bytes: offset } }
          : "texture" in bound
            ? { texture: bound.view }
            : { sampler: bound.sampler },
      before: before[index],
      after: canWrite && bound.resource?.isStorage ? this.planBinding(this.after, bound, offset) : null,
    }));
    return [...this.before, ...this.after].every(({ bytes }) => bytes <= this.device.limits.maxBufferSize);
  }

  /**
   * @param {GPUCommandEncoder} encoder
   * @param {Copy[]} copies
   */
  record(encoder, copies) {
    for (const { bytes, record } of copies) {
      const descriptor = { label: "gpumem", size: bytes, usage: BUFFER.MAP_READ | BUFFER.COPY_DST };
      const target = this.resources.original.createBuffer.call(this.device, descriptor);
      record(encoder, target);
      this.targets.push(target);
    }
  }

  /**
   * @param {Selector} selector
   * @param {number} number How many dispatches were submitted before it.
   */
  async emit(selector, number) {
    try {
      if (!selector.confirms(this.kind, this.bytes)) return;
      await Promise.all(this.targets.map((target) => this.resources.original.mapAsync.call(target, MAP_MODE_READ)));
      const data = this.targets.map((target) => new Uint8Array(target.getMappedRange()));
      if (data[0]?.[0])
        selector.stream.emit({ event: "snapshot", kind: this.kind.id, number, ...this.description }, data);
      else selector.omit(this.kind, "refused");
    } catch {
      selector.omit(this.kind, "refused");
    } finally {
      for (const target of this.targets) target.destroy();
    }
  }
}
