// Telling kernels and kinds of dispatch apart, and choosing whose data is kept. `layer/select.rs` is its twin.

/**
 * @typedef {object} Settings
 * @property {boolean} all
 * @property {string} name
 * @property {number} skip
 * @property {number | null} count
 * @property {number} budget_bytes
 * @property {number} dispatch_bytes
 * @property {number} most_kinds
 * @property {number} most_tries
 * @property {number} indirect_budget_bytes
 */
/** @typedef {{code: string, slots: Map<string, boolean> | null, kernels: Map<string, Kernel>}} Shader */
/** @typedef {{id: number, shader: Shader, isWanted: boolean, kinds: Map<string, Kind>, kindsTried: number, announcement: object | null}} Kernel */
/** @typedef {{id: number, kernel: Kernel, isIndirect: boolean, calls: number, isKept: boolean, tries: number, lastTry: number, omission: string}} Kind */

const COMMENTS = /\/\/.*|\/\*[\s\S]*?\*\//g;
const BOUND_VARIABLE = /((?:@\w+\s*(?:\([^()]*\))?\s*)+)var\b([^;]*);/g;

/**
 * Whether each slot can be written, by `group,binding`, so that no more is copied than is needed. `null` if a
 * declaration is not plain, and then everything is copied.
 * @param {string} code
 */
function declaredSlots(code) {
  const text = code.replace(COMMENTS, " ");
  /** @type {Map<string, boolean>} */
  const slots = new Map();
  let declarations = 0;
  for (const [, attributes = "", declaration = ""] of text.matchAll(BOUND_VARIABLE)) {
    const group = /@group\s*\(\s*(\d+)[ui]?\s*\)/.exec(attributes);
    const binding = /@binding\s*\(\s*(\d+)[ui]?\s*\)/.exec(attributes);
    if (!group || !binding) return null;
    const slot = `${group[1]},${binding[1]}`;
    const isReadOnly = /^\s*<\s*(uniform|storage\s*(,\s*read\s*)?)\s*>/.test(declaration);
    slots.set(slot, slots.get(slot) || !isReadOnly);
    declarations += 1;
  }
  return declarations === text.split(/@\s*binding\b/).length - 1 ? slots : null;
}

class Selector {
  /**
   * @param {Settings} selection
   * @param {Stream} stream
   */
  constructor(selection, stream) {
    this.selection = selection;
    this.stream = stream;
    /** @type {Map<string, Shader>} */
    this.shaders = new Map();
    this.wantedDispatches = 0;
    this.spentBytes = 0;
    this.hasNews = false;
  }

  /** @param {string} code */
  shaderOf(code) {
    let shader = this.shaders.get(code);
    if (!shader) {
      shader = { code, slots: declaredSlots(code), kernels: new Map() };
      this.shaders.set(code, shader);
    }
    return shader;
  }

  /**
   * @param {string} code
   * @param {GPUComputePipelineDescriptor} descriptor
   */
  kernelOf(code, { label = "", compute }) {
    const shader = this.shaderOf(code);
    const entry = compute.entryPoint ?? /@compute\b[^{]*?\bfn\s+([^\s(]+)/.exec(code.replace(COMMENTS, " "))?.[1];
    const constants = Object.entries(compute.constants ?? {}).map(([name, value]) => [name, Number(value)]);
    const key = JSON.stringify([entry, constants.sort()]);
    const names = [String(label), compute.module.label ?? "", entry ?? ""].map((name) => name.toWellFormed());
    let kernel = shader.kernels.get(key);
    if (!kernel) {
      const id = this.stream.newId();
      const overrides = Object.fromEntries(constants);
      const announcement = {
        event: "kernel",
        id,
        label: names[0],
        module_label: names[1],
        is_spirv: false,
        entry,
        overrides,
      };
      kernel = { id, shader, isWanted: false, kinds: new Map(), kindsTried: 0, announcement };
      shader.kernels.set(key, kernel);
    }
    // Pipelines with different labels may be one kernel.
    kernel.isWanted ||= names.some((name) => name.toLowerCase().includes(this.selection.name));
    return kernel;
  }

  /**
   * @param {Kernel} kernel
   * @param {string} key Its grid, and the sizes of its bindings.
   * @param {boolean} isIndirect
   */
  kindOf(kernel, key, isIndirect) {
    let kind = kernel.kinds.get(key);
    if (!kind) {
      if (kernel.announcement) this.stream.emit(kernel.announcement, [this.stream.encoder.encode(kernel.shader.code)]);
      kernel.announcement = null;
      kind = {
        id: this.stream.newId(),
        kernel,
        isIndirect,
        calls: 0,
        isKept: false,
        tries: 0,
        lastTry: 0,
        omission: "",
      };
      kernel.kinds.set(key, kind);
      this.stream.emit({ event: "kind", id: kind.id, kernel: kernel.id });
      this.hasNews ||= kernel.kinds.size <= this.selection.most_kinds;
    }
    return kind;
  }

  /**
   * @param {Kind} kind
   * @param {string} why
   * @returns {false}
   */
  omit(kind, why) {
    if (kind.omission !== why) this.stream.emit({ event: "omitted", kind: kind.id, why });
    kind.omission = why;
    return false;
  }

  /**
   * Whether to copy the data of a dispatch.
   * @param {Kind} kind
   * @param {number} recording The id of its command encoder.
   */
  wants(kind, recording) {
    const { all, skip, count, most_kinds, most_tries, indirect_budget_bytes } = this.selection;
    if (!kind.kernel.isWanted) return this.omit(kind, "filter");
    const number = this.wantedDispatches++;
    if (number < skip || number - skip >= (count ?? Infinity)) return !kind.omission && this.omit(kind, "filter");
    if (all) return true;
    kind.calls += 1;
    const isPowerOfTwo = Number.isInteger(Math.log2(kind.calls));
    if (kind.isIndirect && kind.tries > 0 && isPowerOfTwo && this.spentBytes < indirect_budget_bytes) return true;
    if (kind.isKept || kind.lastTry === recording || kind.tries >= most_tries) return false;
    if (kind.tries === 0 && kind.kernel.kindsTried >= most_kinds) return this.omit(kind, "many_kinds");
    if (kind.tries === 0) kind.kernel.kindsTried += 1;
    kind.tries += 1;
    kind.lastTry = recording;
    return true;
  }

  /**
   * Takes `bytes` from the budget, if they are there.
   * @param {Kind} kind
   * @param {number} bytes
   */
  affords(kind, bytes) {
    const { budget_bytes, dispatch_bytes } = this.selection;
    if (bytes > Math.min(dispatch_bytes, budget_bytes - this.spentBytes)) return this.omit(kind, "budget");
    this.spentBytes += bytes;
    return true;
  }

  /**
   * Whether a copy that has been submitted is still needed.
   * @param {Kind} kind
   * @param {number} bytes
   */
  confirms(kind, bytes) {
    const isNeeded = this.selection.all || kind.isIndirect || !kind.isKept;
    if (!isNeeded) this.spentBytes -= bytes;
    kind.isKept = true;
    return isNeeded;
  }
}
