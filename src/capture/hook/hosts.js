// Installing the recorder in a page, a worker, Node or Deno, each with its own way out for the stream.

/** What one message to the browser or one post carries at most. */
const MESSAGE_BYTES = 1 << 20;
/** Holds a function that gives the status of the recorders here. It also shows that the hook is in place. */
const STATUS = Symbol.for("gpumem");

/** @type {any} */
const scope = globalThis;

/**
 * Gathers small pieces until the program next yields.
 * @param {Send} send
 * @returns {Send}
 */
function buffered(send) {
  const buffer = new Uint8Array(MESSAGE_BYTES);
  let filled = 0;
  const flush = () => {
    if (filled) send(buffer.subarray(0, filled));
    filled = 0;
  };
  return (bytes) => {
    if (!filled) Promise.resolve().then(flush);
    for (let start = 0; start < bytes.length;) {
      const piece = bytes.subarray(start, start + MESSAGE_BYTES - filled);
      buffer.set(piece, filled);
      filled += piece.length;
      start += piece.length;
      if (filled === MESSAGE_BYTES) flush();
    }
  };
}

/**
 * The status of the recorders of this scope and of the frames that share its process.
 * @param {Recorder | undefined} recorder
 * @param {boolean} shouldClose
 */
function statusWithFrames(recorder, shouldClose) {
  const all = [recorder?.status(shouldClose)];
  for (let index = 0; index < (scope.frames?.length ?? 0); index++) {
    try {
      all.push(scope.frames[index][STATUS]?.(shouldClose));
    } catch {
      // It has another origin, and is asked by itself if it has another process.
    }
  }
  const any = (/** @type {"isCopying" | "isWaiting" | "hasNews"} */ name) => all.some((status) => status?.[name]);
  return { isCopying: any("isCopying"), isWaiting: any("isWaiting"), hasNews: any("hasNews") };
}

/**
 * @param {Settings} selection
 * @param {Send} send
 */
function recordInBrowser(selection, send) {
  if (scope[STATUS] || scope.isSecureContext === false) return;
  /** @type {Recorder | undefined} */
  let recorder;
  Object.defineProperty(scope, STATUS, { value: (shouldClose = false) => statusWithFrames(recorder, shouldClose) });
  const install = () => {
    if (scope.GPUDevice) recorder = new Recorder(scope, selection, buffered(send));
  };
  if (scope.GPUDevice || !scope.navigator) return install();
  // A worker that waits to start has no WebGPU yet.
  Object.defineProperty(scope.navigator, "gpu", {
    configurable: true,
    get() {
      delete scope.navigator.gpu;
      install();
      return scope.navigator.gpu;
    },
  });
}

/**
 * Under `gpumem capture URL`.
 * @param {Settings} selection
 * @param {string} binding The name of a global function that passes a string on.
 */
function recordPage(selection, binding) {
  recordInBrowser(selection, (bytes) => scope[binding](bytes.toBase64()));
}

/**
 * Under `gpumem capture --listen`.
 * @param {Settings} selection
 * @param {string} address
 */
function recordIncluded(selection, address) {
  const stream = address + Math.random().toString(36).slice(2);
  const post = scope.fetch.bind(scope);
  /** @type {Uint8Array<ArrayBuffer>[]} */
  const queue = [];
  let isPosting = false;
  let hasFailed = false;
  const postAll = async () => {
    isPosting = true;
    // One at a time, so that they arrive in order.
    while (queue.length && !hasFailed) {
      const body = new Blob(queue.splice(0, queue.length));
      hasFailed = !(await post(stream, { method: "POST", body }).catch(() => null))?.ok;
    }
    isPosting = false;
  };
  recordInBrowser(selection, (bytes) => {
    if (!hasFailed) queue.push(bytes.slice());
    if (!isPosting) postAll();
  });
}

/**
 * Under `gpumem capture -- COMMAND`, in every Node and Deno that the command starts.
 * @param {Settings} selection
 * @param {string} folder
 */
function recordProcess(selection, folder) {
  const { Deno, process } = scope;
  // Without it, Deno is left to the Vulkan layer.
  if (Deno && Deno.permissions.querySync({ name: "write", path: folder }).state !== "granted") return;
  const fs = process.getBuiltinModule("node:fs");
  const install = (/** @type {WebGpu} */ api) => {
    const path = `${folder}/${Date.now()}-${process.pid}-${Math.random().toString(36).slice(2)}.stream`;
    /** @type {number | undefined} */
    let file;
    let hasFailed = false;
    new Recorder(api, selection, (bytes) => {
      try {
        file ??= fs.openSync(path, "wx");
        for (let start = 0; start < bytes.length && !hasFailed;) start += fs.writeSync(file, bytes, start);
      } catch (error) {
        if (!hasFailed) console.error(`gpumem: the capture stops here: ${error}`);
        hasFailed = true;
      }
    });
    // The layer leaves a device alone if this file exists when it is made.
    const mark = `${folder}/${process.pid}.hooked`;
    let requests = 0;
    wrap(api.GPUAdapter.prototype, "requestDevice", (request, adapter, args) => {
      if (requests++ === 0) fs.writeFileSync(mark, "");
      return Promise.resolve(request.apply(adapter, args)).finally(() => --requests === 0 && fs.unlinkSync(mark));
    });
  };
  if (Deno && scope.GPUDevice) install(scope);
  wrap(process, "dlopen", (dlopen, self, args) => {
    const result = dlopen.apply(self, args);
    const api = args[0]?.exports?.globals;
    if (api?.GPUDevice) install(api);
    return result;
  });
}
